//! How much memory a pool holds under varying sizes, and what an allocation from the cache costs.
//!
//! The loads touch no memory, so they take only address space. They run on Mock, whose pool is that
//! of every platform and frees at once, so their figures are the same in every run.

mod loads;
#[path = "../support/mod.rs"]
mod support;

use loads::{EVEN, Load, SKEWED, Slots, growing, many_live};
use stream_executor::{Mock, Platform, Result};
use support::{ROUNDS, Samples, report};

const MIB: usize = 1 << 20;

/// How often each load is run, one time after another.
const PASSES: usize = 6;

/// The allocations that are timed as one, since the clock costs about as much as each.
const BATCH: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let many = |live, sizes, largest| many_live(1, live, 5000, sizes, largest);
    let loads = [
        ("1,000 live, even up to 64 KiB", many(1000, EVEN, 64 << 10)),
        ("64 live, even up to 2 MiB", many(64, EVEN, 2 * MIB)),
        ("256 live, even up to 4 MiB", many(256, EVEN, 4 * MIB)),
        ("64 live, even up to 24 MiB", many(64, EVEN, 24 * MIB)),
        ("64 live, even up to 128 MiB", many(64, EVEN, 128 * MIB)),
        ("256 live, skewed up to 64 MiB", many(256, SKEWED, 64 * MIB)),
        ("One that grows to 256 MiB", growing(256, 256 * MIB, false)),
        (
            "The same, copied as it grows",
            growing(256, 256 * MIB, true),
        ),
    ];
    println!(
        "{:<34}{:>10}{:>14}   new segments in each pass",
        "", "peak MiB", "held / peak"
    );
    for (name, load) in loads {
        hold(name, &load).await?;
    }
    time().await
}

/// Prints the most that the pool ever held, over the peak in use until then.
async fn hold(name: &str, load: &Load) -> Result<()> {
    let device = Mock::builder()
        .memory_bytes(64 << 30)
        .build()?
        .device(0)
        .await?;
    let (stream, mut ratio, mut reserved) = (device.stream(), 0f64, 0);
    let mut segments = [0; PASSES];
    for count in &mut segments {
        let mut slots = Slots::default();
        for &step in load {
            slots.put(&stream, step).await?;
            let stats = device.memory_stats();
            ratio = ratio.max(stats.reserved() as f64 / stats.peak() as f64);
            *count += usize::from(std::mem::replace(&mut reserved, stats.reserved()) != reserved);
        }
    }
    let peak = device.memory_stats().peak() / MIB;
    println!("{name:<34}{peak:>10}{ratio:>14.2}   {segments:?}");
    Ok(())
}

async fn time() -> Result<()> {
    const LEN: usize = 16 << 10;
    let device = Platform::host(1)?.device(0).await?;
    let stream = device.stream();
    let names = [
        "device.alloc",
        "stream.alloc, synchronized at the end",
        "stream.alloc_uninit",
    ];
    let mut rows = names.map(Samples::new);
    for _ in 0..ROUNDS {
        for (index, row) in rows.iter_mut().enumerate() {
            let alloc = async || match index {
                0 => device.alloc::<u8>(LEN).await,
                1 => stream.alloc(LEN).await,
                // SAFETY: nothing reads the buffer.
                _ => unsafe { stream.alloc_uninit(LEN) }.await,
            };
            let batch = async || {
                for _ in 0..BATCH / 2 {
                    drop((alloc().await?, alloc().await?));
                }
                stream.synchronize().await
            };
            row.round(3, batch).await?;
        }
    }
    report(
        &format!("{BATCH} buffers of 16 KiB on Host, allocated and freed in pairs"),
        &rows,
    );
    Ok(())
}
