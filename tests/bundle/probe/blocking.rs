//! Which calls wait for a long kernel, and whether they hold up other threads meanwhile.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cudarc::driver::result;

use crate::gpu::{Event, Gpu, KERNEL, Stream, load_module, time};

const KERNEL_MILLISECONDS: u32 = 1000;
/// A call that takes longer than this has waited for the kernel.
const BLOCKED: Duration = Duration::from_millis(KERNEL_MILLISECONDS as u64 / 4);
const BYTES: usize = 16 << 20;

/// Times `call` while a long kernel runs in the stream that it is given. Another thread does round
/// trips on a stream of its own all the while.
fn beside_a_long_kernel(gpu: Gpu, call: impl FnOnce(Stream)) -> String {
    let (started, done) = (&Barrier::new(2), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let bystander = scope.spawn(move || {
            let (stream, event) = (gpu.stream(), Event::new(false));
            let mut longest = Duration::ZERO;
            started.wait();
            loop {
                longest = longest.max(time(|| {
                    stream.pause(0);
                    stream.record(event);
                    event.poll();
                }));
                if done.load(Relaxed) {
                    return longest;
                }
            }
        });
        let busy = gpu.stream();
        started.wait();
        busy.pause(KERNEL_MILLISECONDS);
        let took = time(|| call(busy));
        done.store(true, Relaxed);
        busy.synchronize();
        let longest = bystander.join().unwrap();
        let [caller, other] = [took, longest].map(|time| match time > BLOCKED {
            true => "BLOCKED",
            false => "went on",
        });
        format!("the caller {caller} ({took:.1?}); another thread {other} ({longest:.1?} at most)")
    })
}

fn device_memory() -> u64 {
    // SAFETY: the memory is never read before it is written.
    unsafe { result::malloc_sync(BYTES) }.unwrap()
}

fn pinned_memory() -> *mut std::ffi::c_void {
    // SAFETY: the memory is never read.
    unsafe { result::malloc_host(BYTES, 0) }.unwrap()
}

pub(crate) fn queue_depth(gpu: Gpu) -> String {
    let mut depth = None;
    let effect = beside_a_long_kernel(gpu, |busy| {
        depth = (1..=100_000).find(|_| time(|| busy.pause(0)) > BLOCKED);
    });
    match depth {
        Some(depth) => format!("launch {depth} behind a running one blocked; {effect}"),
        None => format!("none of 100000 launches blocked; {effect}"),
    }
}

pub(crate) fn allocate(gpu: Gpu) -> String {
    beside_a_long_kernel(gpu, |_| _ = device_memory())
}

pub(crate) fn free(gpu: Gpu) -> String {
    let memory = device_memory();
    // SAFETY: nothing uses the memory.
    beside_a_long_kernel(gpu, |_| unsafe { result::free_sync(memory) }.unwrap())
}

pub(crate) fn allocate_pinned(gpu: Gpu) -> String {
    beside_a_long_kernel(gpu, |_| _ = pinned_memory())
}

pub(crate) fn free_pinned(gpu: Gpu) -> String {
    let memory = pinned_memory();
    // SAFETY: nothing uses the memory.
    beside_a_long_kernel(gpu, |_| unsafe { result::free_host(memory) }.unwrap())
}

pub(crate) fn allocate_and_free_in_order(gpu: Gpu) -> String {
    if let Err(reason) = gpu.require_pools() {
        return reason;
    }
    beside_a_long_kernel(gpu, |busy| {
        // SAFETY: the stream is live, and nothing uses the memory.
        unsafe { result::free_async(result::malloc_async(busy.raw, BYTES).unwrap(), busy.raw) }
            .unwrap()
    })
}

pub(crate) fn pageable_upload(gpu: Gpu) -> String {
    let (device, host) = (device_memory(), vec![1u8; BYTES]);
    beside_a_long_kernel(gpu, |busy| {
        // SAFETY: both sides hold `BYTES`, and the stream is drained before `host` is dropped.
        unsafe { result::memcpy_htod_async(device, &host, busy.raw) }.unwrap()
    })
}

pub(crate) fn pageable_download(gpu: Gpu) -> String {
    let (device, mut host) = (device_memory(), vec![1u8; BYTES]);
    beside_a_long_kernel(gpu, |busy| {
        // SAFETY: both sides hold `BYTES`, and the stream is drained before `host` is dropped.
        unsafe { result::memcpy_dtoh_async(&mut host, device, busy.raw) }.unwrap()
    })
}

pub(crate) fn load(gpu: Gpu) -> String {
    beside_a_long_kernel(gpu, |_| _ = load_module())
}

pub(crate) fn get_function(gpu: Gpu) -> String {
    let module = load_module();
    beside_a_long_kernel(gpu, |_| {
        // SAFETY: the module is live.
        _ = unsafe { result::module::get_function(module, KERNEL.into()) }.unwrap()
    })
}

pub(crate) fn unload(gpu: Gpu) -> String {
    let module = load_module();
    // SAFETY: nothing uses the module.
    beside_a_long_kernel(gpu, |_| unsafe { result::module::unload(module) }.unwrap())
}

pub(crate) fn create_stream(gpu: Gpu) -> String {
    beside_a_long_kernel(gpu, |_| _ = gpu.stream())
}

pub(crate) fn destroy_stream(gpu: Gpu) -> String {
    let idle = gpu.stream();
    beside_a_long_kernel(gpu, |_| {
        // SAFETY: nothing uses the stream.
        unsafe { result::stream::destroy(idle.raw) }.unwrap()
    })
}

pub(crate) fn create_event(gpu: Gpu) -> String {
    beside_a_long_kernel(gpu, |_| _ = Event::new(true))
}
