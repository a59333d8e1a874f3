//! A service's worst day, for as long as you like: many tasks queue random work, and are aborted,
//! timed out and cancelled at random, while the devices of a pool hang and are replaced. It exits with
//! 1 unless every result is right, memory stays flat, and the threads stay within their bound.
//!
//! `soak [--device NAME | --simulated] [--operations N] [--tasks N] [--seed N]`

mod job;
mod recovery;
mod usage;

use std::error::Error;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cuda_sim::{Config, Control, Nvrtc};
use job::Service;
use recovery::Recovery;
use stream_executor::{Device, DeviceConfig, Platform, QueueLimits};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;
use usage::Record;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// With no operation queued for this long, the run has hung.
const STALL: Duration = Duration::from_secs(120);

/// Work that aborted tasks leave behind is bounded only by this soft limit. It is low enough that
/// tasks wait in line for room all the time.
const QUEUED: usize = 8192;

/// How many host callbacks may run at once.
const CALLBACK_THREADS: usize = 16;

/// How many times a device of the pool hangs, at equal steps of the run.
const HANGS: u64 = 10;

struct Options {
    device: String,
    simulated: bool,
    operations: u64,
    tasks: usize,
    seed: u64,
}

impl Options {
    fn parse() -> Outcome<Self> {
        let mut options = Self {
            device: "host".to_owned(),
            simulated: false,
            operations: 10_000_000,
            tasks: 1000,
            seed: 1,
        };
        let mut words = std::env::args().skip(1);
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or(format!("{word} needs a value"));
            match word.as_str() {
                "--device" => options.device = value()?,
                "--simulated" => (options.simulated, options.device) = (true, "cuda".to_owned()),
                "--operations" => options.operations = value()?.parse()?,
                "--tasks" => options.tasks = value()?.parse()?,
                "--seed" => options.seed = value()?.parse()?,
                _ => return Err(format!("unknown option `{word}`").into()),
            }
        }
        if options.tasks == 0 || options.operations / 100 < options.tasks as u64 {
            return Err("it needs a task, and 100 operations for each, to show anything".into());
        }
        Ok(options)
    }
}

fn main() -> ExitCode {
    // A panic on a library thread, or in a task, must not pass unseen.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
    let outcome = Options::parse().and_then(|options| {
        if options.simulated && Control::attach().is_none() {
            again_on_the_simulator(options.seed)
        } else {
            soak(&options)
        }
    });
    outcome.map_or_else(
        |error| {
            eprintln!("soak: FAILED: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The library path picks the driver, and is read only as a process starts.
fn again_on_the_simulator(seed: u64) -> Outcome {
    let folder = tempfile::tempdir()?;
    let installed = cuda_sim::install(folder.path().join("driver"), Nvrtc::Simulated)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    command.env("STREAM_EXECUTOR_CACHE_DIR", folder.path().join("cache"));
    let status = installed.apply(&Config::new(seed), &mut command).status()?;
    match status.success() {
        true => Ok(()),
        false => Err(format!("the run on the simulated driver ended with {status}").into()),
    }
}

/// Starts a current-thread runtime, on a thread that lasts as long as the process.
fn another_runtime() -> Outcome<Handle> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(handle)
}

#[tokio::main(worker_threads = 4)]
async fn soak(options: &Options) -> Outcome {
    let opened = Device::open(&options.device).await?;
    let platform = Platform::open(opened.kind()).await?;
    let limits = QueueLimits::default().device_operations(QUEUED);
    let config = DeviceConfig::new(opened.ordinal()).queue_limits(limits);
    let device = platform
        .device(config.callback_threads(CALLBACK_THREADS))
        .await?;
    println!(
        "{} operations from {} tasks on {device} ({}), seed {}",
        options.operations,
        options.tasks,
        device.description().name(),
        options.seed
    );

    let service = Arc::new(Service::new(device.clone(), options.tasks).await?);
    let runtimes = [Handle::current(), another_runtime()?, another_runtime()?];
    let recovery = Recovery::new().await?;
    let pool = runtimes[1].spawn(recovery.clone().run(options.seed));
    let (start, mut record) = (Instant::now(), Record::new(options.operations)?);
    let mut clients = JoinSet::new();
    for client in 0..options.tasks {
        let rng = fastrand::Rng::with_seed(options.seed << 32 | client as u64);
        let work = service.clone().client(client, rng, options.operations);
        clients.spawn_on(work, &runtimes[client % runtimes.len()]);
    }
    let (mut progress, mut hanging) = ((0, Instant::now()), JoinSet::new());
    while !clients.is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
        while let Some(ended) = clients.try_join_next().or_else(|| hanging.try_join_next()) {
            ended??;
        }
        let queued = service.operations.load(Relaxed);
        record.sample(queued, recovery.leaked.load(Relaxed))?;
        if hanging.is_empty() && recovery.hangs() < (queued * HANGS / options.operations).min(HANGS)
        {
            let recovery = recovery.clone();
            hanging.spawn_blocking(move || recovery.hang_once());
        }
        if queued > progress.0 {
            progress = (queued, Instant::now());
        } else if progress.1.elapsed() > STALL {
            return Err(format!("it has hung after {queued} operations").into());
        }
    }
    let finish = async {
        Outcome::<()>::from_iter(hanging.join_all().await)?;
        recovery.stop();
        pool.await??;
        recovery.finish().await?;
        service.audit().await?;
        Outcome::Ok(platform.shutdown().await?)
    };
    tokio::time::timeout(STALL, finish).await??;
    println!("{:.1?}: {service}\n{recovery}\n{record}", start.elapsed());

    service.check_variety()?;
    let witness = Arc::downgrade(&service.witness);
    drop(service);
    record.check_flat()?;
    record.check_threads(CALLBACK_THREADS)?;
    eventually("every closure is dropped", || witness.strong_count() == 0).await?;
    eventually("every buffer is freed", || {
        device.memory_stats().count() == 0
    })
    .await?;
    eventually("the workers end", || record.threads_are_at_rest()).await?;
    println!("passed");
    Ok(())
}

async fn eventually(what: &str, holds: impl Fn() -> bool) -> Outcome {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > STALL {
            return Err(format!("never happened: {what}").into());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
