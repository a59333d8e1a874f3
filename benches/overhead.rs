//! What the queue costs on Host, apart from latency: callbacks, many streams and tasks, heap
//! allocations, and CPU time while it waits.
//!
//! An argument picks one part: `callbacks`, `scale`, `allocations` or `cpu`.

#[path = "support/fixture.rs"]
mod fixture;
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::error::Error;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use fixture::AddOne;
use stream_executor::{Counters, Device, ErrorKind, Kernel, LaunchShape, ModuleSpec, StreamConfig};
use support::{ROUNDS, Samples, report};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

type Failure = Box<dyn Error>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let chosen = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    let wants = |part| chosen.as_deref().is_none_or(|chosen| chosen == part);
    let device = Device::open("host").await?;
    if wants("callbacks") {
        callbacks(&device).await?;
    }
    match AddOne::kernel(&device).await {
        Err(error) if error.kind() == ErrorKind::Unavailable => println!("\nskipped: {error}"),
        kernel => {
            let kernel = kernel?;
            if wants("scale") {
                scale(&device, &kernel).await?;
            }
            if wants("allocations") {
                allocations(&device, &kernel).await?;
            }
        }
    }
    if wants("cpu") {
        cpu(&device).await?;
    }
    Ok(())
}

async fn callbacks(device: &Device) -> Result<(), Failure> {
    const COUNT: u32 = 10_000;
    let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
    let by_hand = |number: u32| {
        let (sender, receiver) = oneshot::channel();
        let job = move || _ = sender.send(black_box(number));
        jobs.send(Box::new(job)).map(|()| receiver)
    };
    let stream = device.stream();
    let on_stream = |number: u32| stream.then_do_host_callback(move || black_box(number));

    let names = ["a thread, a channel, and a oneshot each", "a stream"];
    let mut rows = names.map(Samples::new);
    for _ in 0..ROUNDS {
        let baseline = async || -> Result<(), Failure> {
            (1..COUNT).try_for_each(|number| by_hand(number).map(drop))?;
            assert_eq!(by_hand(COUNT)?.await?, COUNT);
            Ok(())
        };
        rows[0].round(5, baseline).await?;
        let ours = async || -> Result<(), Failure> {
            (1..COUNT).try_for_each(|number| on_stream(number).map(drop))?;
            assert_eq!(on_stream(COUNT)?.await?, COUNT);
            Ok(())
        };
        rows[1].round(5, ours).await?;
    }
    report("10,000 host callbacks, of which the last is awaited", &rows);
    Ok(())
}

async fn scale(device: &Device, kernel: &Kernel) -> Result<(), Failure> {
    const LAUNCHES: usize = 30_000;
    let mut all = Vec::new();
    for _ in 0..10_000 {
        all.push(AddOne::new(device.stream(), kernel).await?);
    }
    let all: &'static [AddOne] = all.leak();
    let groups = [&all[..10], all];

    let from_one_task = async |group: &[AddOne]| {
        for fixture in group.iter().cycle().take(LAUNCHES) {
            fixture.launch()?;
        }
        // To synchronise would be a thousand times as many calls for the larger group.
        let is_busy = |counters: Counters| counters.queued() + counters.in_flight() > 0;
        while is_busy(device.counters()) {
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok::<_, Failure>(())
    };
    let from_a_task_each = async |group: &'static [AddOne]| {
        let tasks = group.iter().map(|fixture| async move {
            for _ in 0..LAUNCHES / group.len() {
                fixture.launch()?.await?;
            }
            stream_executor::Result::<()>::Ok(())
        });
        let outcomes = JoinSet::from_iter(tasks).join_all().await;
        Ok::<_, Failure>(outcomes.into_iter().collect::<Result<(), _>>()?)
    };
    let mut streams = ["10 streams", "10,000 streams"].map(Samples::new);
    let mut tasks = ["10 tasks", "10,000 tasks"].map(Samples::new);
    for _ in 0..ROUNDS / 2 {
        for (index, group) in groups.into_iter().enumerate() {
            streams[index]
                .round(1, async || from_one_task(group).await)
                .await?;
            tasks[index]
                .round(1, async || from_a_task_each(group).await)
                .await?;
        }
    }
    all[all.len() - 1].check().await?;
    report(
        "30,000 launches from one task, on each stream in turn",
        &streams,
    );
    report(
        "30,000 launches, each awaited, with a stream for each task",
        &tasks,
    );
    Ok(())
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
/// While it is off, the other parts share no written cache line here.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

// SAFETY: it leaves all the work to the system's allocator. The default `realloc` counts as one.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_COUNTING.load(Relaxed) {
            ALLOCATIONS.fetch_add(1, Relaxed);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

async fn allocations(device: &Device, kernel: &Kernel) -> Result<(), Failure> {
    const TRIPS: u32 = 100_000;
    println!("\nHeap allocations for each launch and await, on all threads");
    for (name, inline) in [("by default", false), ("inline", true)] {
        let stream = device.stream_with(StreamConfig::new().inline(inline));
        let fixture = AddOne::new(stream, kernel).await?;
        for is_counting in [false, true] {
            IS_COUNTING.store(is_counting, Relaxed);
            for _ in 0..TRIPS {
                fixture.launch()?.await?;
            }
        }
        IS_COUNTING.store(false, Relaxed);
        let each = ALLOCATIONS.swap(0, Relaxed) as f64 / f64::from(TRIPS);
        println!("{name:<44}{each:>12.2}");
    }
    Ok(())
}

/// The CPU time of the process, and how often its threads have gone to sleep.
fn usage() -> (Duration, i64) {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only that.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
    (time(usage.ru_utime) + time(usage.ru_stime), usage.ru_nvcsw)
}

async fn cpu(device: &Device) -> Result<(), Failure> {
    const SPAN: Duration = Duration::from_secs(2);
    let nap = ModuleSpec::rust("nap", |_: LaunchShape| std::thread::sleep(SPAN));
    let nap = device.load(nap).await?.kernel("nap").await?;
    let stream = device.stream();
    println!(
        "\n{:<44}{:>12}{:>12}",
        "While waiting", "% of a core", "wake-ups"
    );
    // Spare workers end themselves after 2 s, which is the last that an idle pool does.
    for (name, is_idle) in [
        ("for 2 s of work", false),
        ("idle, the first 3 s", true),
        ("idle, the next 3 s", true),
    ] {
        let (start, before) = (Instant::now(), usage());
        if is_idle {
            std::thread::sleep(SPAN * 3 / 2);
        } else {
            // SAFETY: the kernel touches no memory.
            unsafe { stream.launch(&nap, (1, 1), ())? }.await?;
        }
        let after = usage();
        let share = (after.0 - before.0).div_duration_f64(start.elapsed()) * 100.0;
        // This thread's own sleep is not the library's.
        let wake_ups = after.1 - before.1 - i64::from(is_idle);
        println!("{name:<44}{share:>12.3}{wake_ups:>12}");
    }
    Ok(())
}
