//! CUDA C kernels on Host, beside a plain Rust loop and beside the same kernels in OpenCL C on PoCL.

#[path = "support/jobs.rs"]
mod jobs;
mod support;

use std::hint::black_box;

use jobs::{BLOCK, Work, numbers};
use stream_executor::{Device, ErrorKind, Platform, PlatformKind, Result};
use support::{ROUNDS, Samples, report};

const RUNS_PER_ROUND: usize = 3;
const SAXPY_LEN: usize = 4 << 20;
/// A grid for a GPU of a few dozen multiprocessors, and one of a few blocks for each core.
const STRIDED_GRIDS: [usize; 2] = [1024, 32];
const SIDE: usize = 512;
const REDUCED_LEN: usize = 1 << 20;

async fn beside_a_loop(host: &Device) -> Result<()> {
    let work = Work::Saxpy { len: SAXPY_LEN };
    let mut job = work.prepare(host).await?;
    let (x, mut y) = (numbers(SAXPY_LEN), vec![0f32; SAXPY_LEN]);
    let mut plain_loop = async || -> Result<()> {
        let a = black_box(2f32);
        for (y, x) in black_box(&mut y).iter_mut().zip(&x) {
            *y += a * x;
        }
        Ok(())
    };
    let mut rows = ["a Rust loop on one thread", "Host"].map(Samples::new);
    for _ in 0..ROUNDS {
        rows[0].round(RUNS_PER_ROUND, &mut plain_loop).await?;
        (rows[1].round(RUNS_PER_ROUND, async || job.run().await)).await?;
    }
    assert!(y == work.expected(job.runs), "wrong in Rust");
    job.check(work).await?;
    report("Saxpy of 4M floats", &rows);
    Ok(())
}

async fn beside_pocl(title: &str, work: Work, host: &Device, pocl: Option<&Device>) -> Result<()> {
    let (mut rows, mut jobs) = (Vec::new(), Vec::new());
    for (name, device) in pocl
        .map(|d| ("PoCL", d))
        .into_iter()
        .chain([("Host", host)])
    {
        rows.push(Samples::new(name));
        jobs.push(work.prepare(device).await?);
    }
    for _ in 0..ROUNDS {
        for (row, job) in rows.iter_mut().zip(&mut jobs) {
            row.round(RUNS_PER_ROUND, async || job.run().await).await?;
        }
    }
    for job in &jobs {
        job.check(work).await?;
    }
    report(title, &rows);
    Ok(())
}

/// PoCL's device for all the cores, which it names `pthread-...`, or from version 4 `cpu-...`.
async fn find_pocl() -> Result<Option<Device>> {
    let platform = match Platform::open(PlatformKind::OpenCl).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => return Ok(None),
        opened => opened?,
    };
    for ordinal in 0..platform.device_count() {
        let device = platform.device(ordinal).await?;
        let name = device.description().name();
        if name.starts_with("pthread-") || name.starts_with("cpu-") {
            return Ok(Some(device));
        }
    }
    Ok(None)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // As in `cargo bench --bench kernels -- product`: only the tables with that word in their title.
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let is_wanted = |title: &str| filter.as_ref().is_none_or(|word| title.contains(word));

    let (host, pocl) = (Device::open("host").await?, find_pocl().await?);
    for device in pocl.iter().chain([&host]) {
        let about = device.description();
        println!(
            "{device}: {}, {} cores",
            about.name(),
            about.compute_units()
        );
    }
    if pocl.is_none() {
        println!("PoCL: skipped: it is not installed (`apt install pocl-opencl-icd`)");
    }
    if is_wanted("Saxpy of 4M floats") {
        beside_a_loop(&host).await?;
    }
    let strided = STRIDED_GRIDS.map(|grid| {
        let title = format!("Grid-stride saxpy of 4M floats, in {grid} blocks of {BLOCK}");
        (
            title,
            Work::StridedSaxpy {
                len: SAXPY_LEN,
                grid,
            },
        )
    });
    let with_barriers = [
        (
            format!("Tiled product of {SIDE} by {SIDE}"),
            Work::Matmul { side: SIDE },
        ),
        (
            format!("Tree reduction of 1M in blocks of {BLOCK}"),
            Work::Reduce { len: REDUCED_LEN },
        ),
    ];
    for (title, work) in strided.into_iter().chain(with_barriers) {
        if is_wanted(&title) {
            beside_pocl(&title, work, &host, pocl.as_ref()).await?;
        }
    }
    Ok(())
}
