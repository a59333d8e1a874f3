//! Pool memory, the legacy stream, and the other calls that come through cudarc's safe layer.

use crate::gpu::*;
use crate::harness::*;

fn pooled(stream: Handle) -> u64 {
    get!(u64, cuMemAllocAsync(4, stream))
}

fn sync_context() {
    // SAFETY: this is its prototype in `cuda.h`.
    let synchronize = unsafe { DRIVER.get::<extern "C" fn() -> u32>("cuCtxSynchronize") };
    assert_eq!(synchronize.unwrap()(), 0);
}

violations! {
    pool_memory_is_used_before_its_allocation: "race on the allocation", |gpu| {
        fill(gpu.b, pooled(gpu.a), 1, 4);
        sync(gpu.b);
    };
    pool_memory_is_freed_under_a_fill: "race on the allocation", |gpu| {
        let memory = pooled(gpu.a);
        ok!(cuStreamWaitEvent(gpu.b, record(gpu.a), 0));
        fill(gpu.a, memory, 1, 4);
        ok!(cuMemFreeAsync(memory, gpu.b));
        sync(gpu.a);
        sync(gpu.b);
    };
    pool_memory_is_used_after_its_free: "has been freed", |gpu| {
        let memory = pooled(gpu.a);
        ok!(cuMemFreeAsync(memory, gpu.a));
        fill(gpu.a, memory, 1, 4);
        sync(gpu.a);
    };
    a_grant_does_not_cover_pool_memory: "peer access does not cover", |gpu| {
        let (memory, peer) = (pooled(gpu.a), Gpu::open(1));
        ok!(cuCtxEnablePeerAccess(gpu.context, 0));
        fill(peer.a, memory, 1, 4);
    };
    the_per_thread_stream_is_never_allowed: "the default stream 0x2", |_| {
        control().allow_application();
        fill(2, alloc(4), 1, 4);
    };
    a_blocking_event_must_still_be_recorded: "never been recorded", |gpu| {
        control().allow_application();
        let event = get!(Handle, cuEventCreate(BLOCKING_SYNC | DISABLE_TIMING));
        ok!(cuStreamWaitEvent(gpu.a, event, 0));
    };
    the_legacy_stream_orders_nothing_by_itself: "race on the allocation", |gpu| {
        control().allow_application();
        let memory = alloc(4);
        fill(0, memory, 1, 4);
        fill(gpu.a, memory, 2, 4);
        sync_context();
    };
}

#[test]
fn pool_memory_lives_between_its_allocation_and_its_free() {
    passes(|| {
        let gpu = Gpu::open(0);
        let before = control().live().device_bytes;
        let memory = pooled(gpu.a);
        ok!(cuStreamWaitEvent(gpu.b, record(gpu.a), 0));
        fill(gpu.b, memory, 7, 4);
        assert_eq!(download(gpu.b, memory, 4), [7; 4]);
        assert_eq!(control().live().device_bytes, before + 4);
        ok!(cuMemFreeAsync(memory, gpu.a));
        sync(gpu.a);
        assert_eq!(control().live().device_bytes, before);
    });
}

#[test]
fn an_application_may_use_the_legacy_stream_and_fresh_events() {
    passes(|| {
        let (gpu, memory) = (Gpu::open(0), alloc(4));
        control().allow_application();
        ok!(cuStreamWaitEvent(
            0,
            get!(Handle, cuEventCreate(DISABLE_TIMING)),
            0
        ));
        fill(0, memory, 1, 4);
        fill(1, memory, 2, 4);
        sync_context();
        assert_eq!(download(gpu.a, memory, 4), [2; 4]);
    });
}

#[test]
fn a_stream_tells_how_its_capture_is_going() {
    passes(|| {
        let (gpu, mut states) = (Gpu::open(0), [9u32; 3]);
        ok!(cuStreamIsCapturing(gpu.a, &raw mut states[0]));
        ok!(cuStreamBeginCapture_v2(gpu.a, 2));
        ok!(cuStreamIsCapturing(gpu.a, &raw mut states[1]));
        assert_ne!(status!(cuStreamQuery(gpu.a)), 0);
        ok!(cuStreamIsCapturing(gpu.a, &raw mut states[2]));
        assert_eq!(states, [0, 1, 2]);
    });
}
