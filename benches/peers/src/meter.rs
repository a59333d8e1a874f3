//! Times with CPU use.

use std::time::{Duration, Instant};

use crate::Result;
use crate::client::Way;
use crate::support::{self, Samples};

/// The figures of one table: a row for each contender, with the baseline first.
pub(crate) struct Table {
    samples: Vec<Samples>,
    usage: Vec<Usage>,
}

/// Totals over all runs, those that warm up included.
#[derive(Default)]
struct Usage {
    name: &'static str,
    runs: usize,
    wall: Duration,
    cpu: Duration,
}

impl Table {
    pub(crate) fn new(ways: &[Way]) -> Self {
        let usage = |way: &Way| Usage {
            name: way.name(),
            ..Usage::default()
        };
        Self {
            samples: Vec::from_iter(ways.iter().map(|way| Samples::new(way.name()))),
            usage: Vec::from_iter(ways.iter().map(usage)),
        }
    }

    /// Times `count` runs of `work` for one row.
    pub(crate) async fn round(
        &mut self,
        row: usize,
        count: usize,
        mut work: impl AsyncFnMut() -> Result,
    ) -> Result {
        let usage = &mut self.usage[row];
        let (start, cpu) = (Instant::now(), cpu_time());
        let counted = async || {
            usage.runs += 1;
            work().await
        };
        let outcome = self.samples[row].round(count, counted).await;
        usage.cpu += cpu_time() - cpu;
        usage.wall += start.elapsed();
        outcome.map_err(|error| format!("{}: {error}", usage.name).into())
    }

    /// Prints the times, and then the rate and the CPU use if a run is `each` of `unit`.
    pub(crate) fn report(&self, title: &str, each: usize, unit: &str) {
        support::report(title, &self.samples);
        let (rate, cost) = (format!("{unit}/s"), "CPU µs for each");
        println!(
            "{:<44}{rate:>12}{cost:>18}{:>20}{:>10}",
            "", "% of a core", "CPU"
        );
        let cost = |usage: &Usage| usage.cpu.as_secs_f64() * 1e6 / (usage.runs * each) as f64;
        for usage in &self.usage {
            println!(
                "{:<44}{:>12.1}{:>18.2}{:>20.1}{:>9.2}x",
                usage.name,
                (usage.runs * each) as f64 / usage.wall.as_secs_f64(),
                cost(usage),
                100.0 * usage.cpu.div_duration_f64(usage.wall),
                cost(usage) / cost(&self.usage[0]),
            );
        }
    }
}

/// The CPU time of all threads so far, the driver's among them.
fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for the write.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0, "there is no CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
