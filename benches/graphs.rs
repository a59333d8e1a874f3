//! What a replay of a graph costs, beside queueing its launches one by one.
//!
//! It measures Host. The package in `peers` has the same for CUDA.

mod support;

use stream_executor::{Device, ErrorKind, ModuleSpec, Result};
use support::{ROUNDS, Samples, report};

const SOURCE: &str = include_str!("kernels/add_one.cu");
const LAUNCHES: u32 = 200;
const RUNS_PER_ROUND: usize = 20;

async fn measure(device: &Device) -> Result<()> {
    let spec = ModuleSpec::cuda(SOURCE).named("add_one.cu");
    let kernel = device.load(spec).await?.kernel("add_one").await?;
    let (a, b) = (device.alloc::<u32>(1).await?, device.alloc::<u32>(1).await?);
    // Each launch reads what the one before it wrote, and the last writes `a`.
    let chain = || {
        [(&a, &b), (&b, &a)]
            .into_iter()
            .cycle()
            .take(LAUNCHES as usize)
    };
    let mut builder = device.graph();
    builder.fill(&a, 0)?;
    for args in chain() {
        // SAFETY: the kernel's one thread touches the one element of each buffer.
        unsafe { builder.launch(&kernel, (1, 1), args)? };
    }
    let (graph, stream) = (builder.build().await?, device.stream());

    let one_by_one = async || {
        stream.fill(&a, 0)?;
        for args in chain() {
            // SAFETY: as above.
            unsafe { stream.launch(&kernel, (1, 1), args)? };
        }
        stream.synchronize().await
    };
    let replayed = async || stream.replay(&graph)?.await;
    let mut rows = [Samples::new("one by one"), Samples::new("as a graph")];
    for _ in 0..ROUNDS {
        rows[0].round(RUNS_PER_ROUND, &one_by_one).await?;
        assert_eq!(stream.download(&a)?.await?, [LAUNCHES]);
        stream.fill(&a, 0)?;
        rows[1].round(RUNS_PER_ROUND, &replayed).await?;
        assert_eq!(stream.download(&a)?.await?, [LAUNCHES]);
    }
    let name = device.description().name();
    let title = format!("A fill and {LAUNCHES} chained launches on {device} ({name})");
    report(&title, &rows);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match measure(&Device::open("host").await?).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => println!("host: skipped: {error}"),
        measured => measured?,
    }
    Ok(())
}
