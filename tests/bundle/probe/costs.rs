//! The costs that a timing model of the driver needs, each beside the figure that is assumed for it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cudarc::driver::{result, sys};

use crate::gpu::{Event, Flag, Gpu, Stream, check, load_ptx, process_cpu_time, time};

/// The calls of a batch are few enough for any launch queue to hold.
const BATCH: u32 = 200;
const BATCHES: usize = 50;

/// Small enough that a copy's time is that of the call.
const SMALL: usize = 4 << 10;
/// Large enough that a copy's time is that of the bytes.
const LARGE: usize = 64 << 20;
/// The driver carves small allocations out of blocks of 2 MiB, so sizes on both sides are timed.
const ALLOCATION_SIZES: [(&str, usize); 2] = [("4 KiB", 4 << 10), ("4 MiB", 4 << 20)];

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

/// The caller's time for one `call`, from batches that each start on an idle `stream`.
fn per_call(stream: Stream, mut call: impl FnMut()) -> Duration {
    median((0..BATCHES).map(|_| {
        stream.synchronize();
        time(|| (0..BATCH).for_each(|_| call())) / BATCH
    }))
}

pub(crate) fn launch(gpu: Gpu) -> String {
    let stream = gpu.stream();
    let cost = per_call(stream, || stream.pause(0));
    format!("{cost:.2?} of the caller's time (assumed: 3.3µs)")
}

/// The host sees the kernel's write only after it has crossed the bus, so this is an upper bound.
pub(crate) fn start_delay(gpu: Gpu) -> String {
    let (stream, mut flag) = (gpu.stream(), Flag::new());
    let module = load_ptx(include_str!("signal.ptx"));
    // SAFETY: the module is live.
    let kernel = unsafe { result::module::get_function(module, c"probe_global".into()) }.unwrap();
    let delay = median((0..1000).map(|_| {
        flag.word.store(1, Ordering::SeqCst);
        let mut params = [(&raw mut flag.on_device).cast()];
        // SAFETY: the kernel takes the flag's address, and writes one word there.
        unsafe { result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream.raw, &mut params) }
            .unwrap();
        let delay = time(|| flag.wait_for(0));
        stream.synchronize();
        delay
    }));
    format!("at most {delay:.2?} from the end of the call, on an idle stream (assumed: 4µs)")
}

pub(crate) fn overlap(gpu: Gpu) -> String {
    let streams = [gpu.stream(), gpu.stream()];
    let both = time(|| {
        streams.iter().for_each(|stream| stream.pause(100));
        streams.iter().for_each(|stream| stream.synchronize());
    });
    let how = match both < Duration::from_millis(150) {
        true => "side by side",
        false => "one at a time",
    };
    format!("{how}: two of 100 ms on two streams took {both:.1?} (assumed: one at a time)")
}

/// What a transfer is given: a pinned block, and two on the device, all of [`LARGE`] bytes.
#[derive(Clone, Copy)]
struct Blocks {
    host: *mut c_void,
    first: u64,
    second: u64,
}

/// Times `queue`, which starts a transfer of so many bytes in a stream.
fn transfer(gpu: Gpu, queue: impl Fn(Blocks, usize, sys::CUstream) -> sys::CUresult) -> String {
    let stream = gpu.stream();
    // SAFETY: only the driver reads the memory, and any bytes will do.
    let blocks = unsafe {
        Blocks {
            host: result::malloc_host(LARGE, 0).unwrap(),
            first: result::malloc_sync(LARGE).unwrap(),
            second: result::malloc_sync(LARGE).unwrap(),
        }
    };
    let call = per_call(stream, || check(queue(blocks, SMALL, stream.raw)));
    stream.synchronize();
    let whole = median((0..9).map(|_| {
        time(|| {
            check(queue(blocks, LARGE, stream.raw));
            stream.synchronize();
        })
    }));
    let speed = LARGE as f64 / whole.as_secs_f64() / 1e9;
    format!("{call:.2?} of the caller's time, and {speed:.1} GB/s (assumed: 3µs and 25 GB/s)")
}

pub(crate) fn upload(gpu: Gpu) -> String {
    // SAFETY: each block holds `len` bytes, and is never freed.
    transfer(gpu, |blocks, len, stream| unsafe {
        sys::cuMemcpyHtoDAsync_v2(blocks.first, blocks.host, len, stream)
    })
}

pub(crate) fn download(gpu: Gpu) -> String {
    // SAFETY: each block holds `len` bytes, and is never freed.
    transfer(gpu, |blocks, len, stream| unsafe {
        sys::cuMemcpyDtoHAsync_v2(blocks.host, blocks.first, len, stream)
    })
}

pub(crate) fn device_copy(gpu: Gpu) -> String {
    // SAFETY: each block holds `len` bytes, and is never freed.
    transfer(gpu, |blocks, len, stream| unsafe {
        sys::cuMemcpyDtoDAsync_v2(blocks.second, blocks.first, len, stream)
    })
}

pub(crate) fn fill(gpu: Gpu) -> String {
    // SAFETY: the block holds `len` bytes, and is never freed.
    transfer(gpu, |blocks, len, stream| unsafe {
        sys::cuMemsetD8Async(blocks.first, 1, len, stream)
    })
}

pub(crate) fn events(gpu: Gpu) -> String {
    let (stream, other, event) = (gpu.stream(), gpu.stream(), Event::new(false));
    let record = per_call(stream, || stream.record(event));
    // The driver may drop a wait for an event that is complete, so each batch has a pending one.
    let [wait, pending] = [true, false].map(|waits| {
        median((0..BATCHES).map(|_| {
            other.pause(5);
            other.record(event);
            let batch = time(|| match waits {
                true => (0..BATCH).for_each(|_| stream.wait(event)),
                false => (0..BATCH).for_each(|_| _ = event.is_complete()),
            });
            other.synchronize();
            stream.synchronize();
            batch / BATCH
        }))
    });
    let complete = per_call(stream, || assert!(event.is_complete()));
    format!(
        "record {record:.2?}, wait {wait:.2?} (assumed: 0.8µs); \
         query {pending:.2?} if pending, {complete:.2?} if complete (assumed: 0.3µs)"
    )
}

pub(crate) fn thread_state(gpu: Gpu) -> String {
    let (stream, mut context) = (gpu.stream(), null_mut());
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the pointers are to live values, and the context that is set is the current one.
    let [get, set, exchange] = unsafe {
        [
            per_call(stream, || check(sys::cuCtxGetCurrent(&mut context))),
            per_call(stream, || check(sys::cuCtxSetCurrent(context))),
            per_call(stream, || {
                check(sys::cuThreadExchangeStreamCaptureMode(&mut mode))
            }),
        ]
    };
    format!(
        "get the context {get:.2?}, set it {set:.2?}, exchange the capture mode {exchange:.2?} \
         (assumed: 50ns)"
    )
}

/// Times `allocate` and `free` in turn, at each of the sizes.
fn allocations<T>(assumed: &str, allocate: impl Fn(usize) -> T, free: impl Fn(T)) -> String {
    let figures = ALLOCATION_SIZES.map(|(size, bytes)| {
        let pairs = Vec::from_iter((0..100).map(|_| {
            let start = Instant::now();
            let block = allocate(bytes);
            (start.elapsed(), time(|| free(block)))
        }));
        let taking = median(pairs.iter().map(|pair| pair.0));
        let freeing = median(pairs.iter().map(|pair| pair.1));
        format!("{size}: {taking:.1?}, its free {freeing:.1?}")
    });
    format!("{} (assumed: {assumed})", figures.join("; "))
}

pub(crate) fn device_memory(_: Gpu) -> String {
    allocations(
        "100µs",
        // SAFETY: the memory is never read.
        |bytes| unsafe { result::malloc_sync(bytes) }.unwrap(),
        // SAFETY: nothing uses the memory.
        |block| unsafe { result::free_sync(block) }.unwrap(),
    )
}

pub(crate) fn pinned_memory(_: Gpu) -> String {
    allocations(
        "100µs",
        // SAFETY: the memory is never read.
        |bytes| unsafe { result::malloc_host(bytes, 0) }.unwrap(),
        // SAFETY: nothing uses the memory.
        |block| unsafe { result::free_host(block) }.unwrap(),
    )
}

/// The stream is never synchronised, since that would give the pool's memory back.
pub(crate) fn pool_memory(gpu: Gpu) -> String {
    if let Err(reason) = gpu.require_pools() {
        return reason;
    }
    let stream = gpu.stream();
    allocations(
        "1µs",
        // SAFETY: the stream is live, and the memory is never read.
        |bytes| unsafe { result::malloc_async(stream.raw, bytes) }.unwrap(),
        // SAFETY: nothing uses the memory, and the free is ordered behind its allocation.
        |block| unsafe { result::free_async(block, stream.raw) }.unwrap(),
    )
}

/// Says how much of a core the process uses while `wait` waits for a long kernel.
fn spins_or_sleeps(gpu: Gpu, assumed: &str, wait: impl FnOnce(Stream)) -> String {
    let stream = gpu.stream();
    stream.pause(500);
    let cpu = process_cpu_time();
    let took = time(|| wait(stream));
    let load = 100.0 * (process_cpu_time() - cpu).div_duration_f64(took);
    let how = if load < 10.0 { "sleeps" } else { "spins" };
    format!("it {how}: {load:.0}% CPU for {took:.1?} (assumed: it {assumed})")
}

pub(crate) fn stream_synchronize(gpu: Gpu) -> String {
    spins_or_sleeps(gpu, "spins", Stream::synchronize)
}

pub(crate) fn event_synchronize(gpu: Gpu) -> String {
    let event = Event::new(true);
    spins_or_sleeps(gpu, "sleeps", |stream| {
        stream.record(event);
        check(event.synchronize());
    })
}
