//! Times with CPU use.

use std::time::{Duration, Instant};

use crate::Result;
use crate::client::Way;
use crate::support::{self, Samples};

/// Linux adds another thread's CPU time to the process's only at a tick or when that thread stops. A
/// pause this long lets a contender's threads go to sleep, so that the next one is not charged for them.
const SETTLING: Duration = Duration::from_millis(1);

/// The figures of one table: a row for each contender, with the baseline first.
pub(crate) struct Table {
    samples: Vec<Samples>,
    usage: Vec<Usage>,
}

/// Totals over all runs, those that warm up included.
struct Usage {
    way: Way,
    runs: usize,
    wall: Duration,
    cpu: Duration,
}

/// How a contender compares with its table's baseline.
pub(crate) struct Figures {
    /// Which of its row's tables this is from, if there are several.
    pub(crate) part: &'static str,
    pub(crate) way: Way,
    /// Its median time over the baseline's.
    pub(crate) time: f64,
    /// Its CPU time for a run over the baseline's.
    pub(crate) cpu: f64,
    pub(crate) percent_of_a_core: f64,
}

impl Table {
    pub(crate) fn new(ways: &[Way]) -> Self {
        let usage = |way: &Way| Usage {
            way: *way,
            runs: 0,
            wall: Duration::ZERO,
            cpu: Duration::ZERO,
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
        usage.wall += start.elapsed();
        std::thread::sleep(SETTLING);
        usage.cpu += cpu_time() - cpu;
        outcome.map_err(|error| format!("{}: {error}", usage.way.name()).into())
    }

    /// Prints the times, and then the rate and the CPU use if a run is `each` of `unit`.
    pub(crate) fn report(&self, title: &str, each: usize, unit: &str) -> Vec<Figures> {
        let speeds = support::report(title, &self.samples);
        let (rate, cost) = (format!("{unit}/s"), "CPU µs for each");
        println!(
            "{:<44}{rate:>12}{cost:>18}{:>14}{:>8}{:>8}",
            "", "% of a core", "time", "CPU"
        );
        let cost = |usage: &Usage| usage.cpu.as_secs_f64() * 1e6 / (usage.runs * each) as f64;
        let mut all = Vec::new();
        for (usage, speed) in self.usage.iter().zip(speeds) {
            let figures = Figures {
                part: "",
                way: usage.way,
                time: speed.recip(),
                cpu: cost(usage) / cost(&self.usage[0]),
                percent_of_a_core: 100.0 * usage.cpu.div_duration_f64(usage.wall),
            };
            println!(
                "{:<44}{:>12.1}{:>18.2}{:>14.1}{:>7.2}x{:>7.2}x",
                usage.way.name(),
                (usage.runs * each) as f64 / usage.wall.as_secs_f64(),
                cost(usage),
                figures.percent_of_a_core,
                figures.time,
                figures.cpu,
            );
            all.push(figures);
        }
        all
    }
}

/// Prints a line for each contender that is not plain cudarc, under the name of its row.
pub(crate) fn summarise(rows: &[(&str, Vec<Figures>)]) {
    println!(
        "\n{:<48}{:>8}{:>8}{:>14}",
        "Summary, as ratios to each row's baseline", "time", "CPU", "% of a core"
    );
    for (row, figures) in rows {
        if figures.is_empty() {
            println!("{row:<18}skipped");
        }
        for figures in figures.iter().filter(|figures| !figures.way.is_raw()) {
            println!(
                "{:<18}{:<30}{:>8.2}{:>8.2}{:>14.1}",
                format!("{row} {}", figures.part),
                figures.way.name(),
                figures.time,
                figures.cpu,
                figures.percent_of_a_core,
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
