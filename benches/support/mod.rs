//! Timing several ways of doing one thing, in interleaved rounds, beside a baseline.

use std::time::{Duration, Instant};

/// Short rounds, and many, so that a slow spell of the machine hits every contender alike.
pub(crate) const ROUNDS: usize = 30;

/// The times of one contender.
pub(crate) struct Samples {
    name: String,
    all: Vec<Duration>,
    round_medians: Vec<Duration>,
    pause: Option<Duration>,
}

impl Samples {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            all: Vec::new(),
            round_medians: Vec::new(),
            pause: None,
        }
    }

    /// Has the thread sleep for `pause` before each run, so that other threads go to sleep too.
    #[allow(dead_code, reason = "not every benchmark has a cold row")]
    pub(crate) fn pausing(self, pause: Option<Duration>) -> Self {
        Self { pause, ..self }
    }

    /// Times `count` runs of `work`, after a tenth as many to warm up.
    pub(crate) async fn round<E>(
        &mut self,
        count: usize,
        mut work: impl AsyncFnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        for _ in 0..count.div_ceil(10) {
            work().await?;
        }
        let mut times = Vec::with_capacity(count);
        for _ in 0..count {
            if let Some(pause) = self.pause {
                std::thread::sleep(pause);
            }
            let start = Instant::now();
            work().await?;
            times.push(start.elapsed());
        }
        self.round_medians.push(quantile(&times, 0.5));
        self.all.extend(times);
        Ok(())
    }
}

fn quantile(times: &[Duration], share: f64) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort_unstable();
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// Prints a table in which each row's speed is a ratio to the first's. A row whose median is
/// within the spread of the first's rounds is marked as level. Returns the ratios.
pub(crate) fn report(title: &str, rows: &[Samples]) -> Vec<f64> {
    let micros = |times: &[Duration], share| quantile(times, share).as_secs_f64() * 1e6;
    println!("\n{title}");
    println!(
        "{:<44}{:>12}{:>12}{:>26}{:>10}",
        "", "median µs", "p99 µs", "round medians µs", "speed"
    );
    let mut speeds = Vec::new();
    for row in rows {
        let median = micros(&row.all, 0.5);
        let spread = format!(
            "{:.2} to {:.2}",
            micros(&row.round_medians, 0.0),
            micros(&row.round_medians, 1.0)
        );
        let speed = micros(&rows[0].all, 0.5) / median;
        let (least, most) = (
            micros(&rows[0].round_medians, 0.0),
            micros(&rows[0].round_medians, 1.0),
        );
        let is_level = !std::ptr::eq(row, &rows[0]) && (least..=most).contains(&median);
        let verdict = if is_level { " (level)" } else { "" };
        println!(
            "{:<44}{median:>12.2}{:>12.2}{spread:>26}{speed:>9.2}x{verdict}",
            row.name,
            micros(&row.all, 0.99)
        );
        speeds.push(speed);
    }
    speeds
}
