//! What checked kernels cost on the CPU: the C++ compiler's code with and without its checks, and
//! the PTX engine, which always checks.
//!
//! It fails if checking memory takes over 30 times as long as not checking.

#[allow(dead_code, reason = "this benchmark has no grid-stride kernel")]
#[path = "support/jobs.rs"]
mod jobs;
mod support;

use std::error::Error;

use jobs::Work;
use stream_executor::{
    CpuEngine, Device, DeviceConfig, ErrorKind, KernelChecks, ModuleSpec, Platform, Result,
};
use support::{ROUNDS, Samples, report};

const MAX_SLOWDOWN: f64 = 30.0;

const SOFTMAX: &str = include_str!("../docs/softmax.ptx");
const LARGE_MODULE_BYTES: usize = 6 << 20;

async fn open(platform: Platform, engine: CpuEngine, checks: KernelChecks) -> Result<Device> {
    let config = DeviceConfig::new(0).cpu_engine(engine);
    platform.device(config.kernel_checks(checks)).await
}

/// Times `work` on each device in turn, checks the results, and returns each speed over the first.
async fn compare(title: &str, work: Work, devices: &[(String, Device)]) -> Result<Vec<f64>> {
    let (mut rows, mut jobs) = (Vec::new(), Vec::new());
    for (name, device) in devices {
        rows.push(Samples::new(name));
        jobs.push(work.prepare(device).await?);
    }
    for _ in 0..ROUNDS {
        for (row, job) in rows.iter_mut().zip(&mut jobs) {
            row.round(1, async || job.run().await).await?;
        }
    }
    for job in &jobs {
        job.check(work).await?;
    }
    Ok(report(title, &rows))
}

/// Returns how many times as long a product takes when memory is checked.
async fn cost_of_checks() -> Result<f64> {
    let mut devices = Vec::new();
    for checks in [
        KernelChecks::Off,
        KernelChecks::Memory,
        KernelChecks::MemoryAndRaces,
    ] {
        let device = open(Platform::host(1)?, CpuEngine::Native, checks).await?;
        devices.push((format!("KernelChecks::{checks:?}"), device));
    }
    let work = Work::Matmul { side: 128 };
    let speeds = compare("A tiled product of 128 by 128 matrices", work, &devices).await?;
    let [memory, races] = [1, 2].map(|nth| speeds[nth].recip());
    println!("\nChecking memory takes {memory:.1} times as long, and with races {races:.1} times.");
    Ok(memory)
}

/// Mock runs a kernel as Host does, but on one thread, so it stands for one core.
async fn engine_beside_checked_code() -> Result<()> {
    let (host, checks) = (|| Platform::host(1), KernelChecks::Memory);
    let native = open(host()?, CpuEngine::Native, checks).await?;
    let engine = open(host()?, CpuEngine::Ptx, checks).await?;
    let on_one_core = open(Platform::mock(1)?, CpuEngine::Ptx, checks).await?;
    let unchecked = open(host()?, CpuEngine::Native, KernelChecks::Off).await?;
    match engine.load(ModuleSpec::cuda("")).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("\nThe PTX engine's kernels: skipped: {error}");
            return Ok(());
        }
        loaded => loaded?,
    };
    let cores = engine.description().compute_units();
    let devices = [
        (format!("C++, KernelChecks::Memory, {cores} cores"), native),
        (format!("PTX engine, {cores} cores"), engine),
        ("PTX engine, one core".to_owned(), on_one_core),
        (format!("C++, unchecked, {cores} cores"), unchecked),
    ];
    for (title, work) in [
        ("Saxpy of 1M floats", Work::Saxpy { len: 1 << 20 }),
        ("Tiled product of 256 by 256", Work::Matmul { side: 256 }),
        ("Tree reduction of 1M", Work::Reduce { len: 1 << 20 }),
    ] {
        let speeds = compare(title, work, &devices).await?;
        println!(
            "The engine is {:.1} times as fast as checked C++, and {:.2} times as fast on {cores} \
             cores as on one.",
            speeds[1],
            speeds[1] / speeds[2]
        );
    }
    Ok(())
}

/// Copies of one kernel under different names, of which the last is `softmax`.
fn large_module() -> String {
    let start = SOFTMAX.find(".visible .entry").expect("it has a kernel");
    let (mut text, kernel) = (SOFTMAX[..start].to_owned(), &SOFTMAX[start..]);
    while text.len() < LARGE_MODULE_BYTES {
        text += &kernel.replace("softmax", &format!("softmax{}", text.len()));
    }
    text + kernel
}

async fn opening(text: &str, kernel: &str) -> Result<()> {
    let (device, spec) = (Device::open("host").await?, ModuleSpec::ptx(text));
    let mut rows = [
        "splitting the text into words",
        "a load, and one kernel's lookup",
    ]
    .map(Samples::new);
    let mut split = async || -> Result<()> {
        std::hint::black_box(text.split_whitespace().count());
        Ok(())
    };
    let mut load = async || {
        let module = device.load(spec.clone()).await?;
        module.kernel(kernel).await.map(drop)
    };
    for _ in 0..ROUNDS {
        rows[0].round(1, &mut split).await?;
        rows[1].round(1, &mut load).await?;
    }
    let megabytes = text.len() as f64 / 1e6;
    report(&format!("Opening {megabytes:.1} MB of PTX"), &rows);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    // With `-- FILE KERNEL`, it only opens that file of PTX.
    let args = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    if let [file, kernel] = &args[..] {
        return Ok(opening(&std::fs::read_to_string(file)?, kernel).await?);
    }
    let slowdown = cost_of_checks().await?;
    engine_beside_checked_code().await?;
    opening(&large_module(), "softmax").await?;
    match slowdown <= MAX_SLOWDOWN {
        true => Ok(()),
        false => Err(format!("the limit for checking memory is {MAX_SLOWDOWN} times").into()),
    }
}
