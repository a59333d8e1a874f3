//! How launches scale with devices: one Host device on one thread, then two devices on two threads.
//!
//! An inline stream needs one core, so two cores show whether its devices share anything. A default
//! stream needs a second core for its worker, so its rows scale only with four cores or more.

#[path = "support/fixture.rs"]
mod fixture;
mod support;

use fixture::AddOne;
use futures::executor::block_on;
use stream_executor::{Platform, Result, StreamConfig};
use support::{ROUNDS, Samples, report};

/// The launches of one run, which are divided among its devices.
const LAUNCHES: usize = 100_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let platform = Platform::host(2)?;
    for (mode, inline) in [("inline", true), ("default", false)] {
        let mut fixtures = Vec::new();
        for ordinal in 0..2 {
            let device = platform.device(ordinal).await?;
            let stream = device.stream_with(StreamConfig::new().inline(inline));
            fixtures.push(AddOne::new(stream, &AddOne::kernel(&device).await?).await?);
        }
        let mut rows = ["one device, one thread", "two devices, two threads"].map(Samples::new);
        for _ in 0..ROUNDS {
            for (row, devices) in rows.iter_mut().zip([1, 2]) {
                row.round(1, async || run(&fixtures[..devices])).await?;
            }
        }
        for fixture in &fixtures {
            fixture.check().await?;
        }
        report(&format!("{LAUNCHES} awaited launches, {mode}"), &rows);
    }
    Ok(())
}

/// Drives each fixture from a thread of its own.
fn run(fixtures: &[AddOne]) -> Result<()> {
    let drive = async |fixture: &AddOne| {
        for _ in 0..LAUNCHES / fixtures.len() {
            fixture.launch()?.await?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let spawn = |fixture| scope.spawn(move || block_on(drive(fixture)));
        let threads = Vec::from_iter(fixtures.iter().map(spawn));
        let mut outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes.try_for_each(|outcome| outcome.expect("no launch panics"))
    })
}
