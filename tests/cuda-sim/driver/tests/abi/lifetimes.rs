//! Nothing is released, or rewritten, before the host has seen its users finish.

use cuda_sim::{Config, Schedule};

use crate::gpu::*;
use crate::harness::*;

violations! {
    memory_is_freed_under_a_fill: "released while in use", |gpu| {
        let memory = alloc(4);
        fill(gpu.a, memory, 0, 4);
        ok!(cuMemFree_v2(memory));
    };
    pinned_memory_is_freed_under_a_copy: "released while in use", |gpu| {
        let staging = pin(4);
        ok!(cuMemcpyHtoDAsync_v2(alloc(4), staging, 4, gpu.a));
        ok!(cuMemFreeHost(staging));
    };
    a_module_is_unloaded_under_its_kernel: "the module is released while in use", |gpu| {
        gpu.pause(gpu.a, 0, 0);
        ok!(cuModuleUnload(gpu.module));
    };
    a_context_is_released_under_its_work: "context of device 0 is released while in use", |gpu| {
        gpu.pause(gpu.a, 0, 0);
        ok!(cuDevicePrimaryCtxRelease_v2(0));
    };
    memory_is_freed_twice: "stale pointer", |_| {
        let memory = alloc(4);
        ok!(cuMemFree_v2(memory));
        alloc(4);
        ok!(cuMemFree_v2(memory));
    };
    a_kernel_uses_freed_memory: "has been freed", |gpu| {
        let x = alloc(4);
        ok!(cuMemFree_v2(x));
        gpu.saxpy(gpu.a, 1, x, alloc(4));
        sync(gpu.a);
    };
    a_copy_uses_freed_pinned_memory: "has been freed", |gpu| {
        let staging = pin(4);
        ok!(cuMemFreeHost(staging));
        ok!(cuMemcpyHtoDAsync_v2(alloc(4), staging, 4, gpu.a));
    };
    staging_is_rewritten_under_an_upload: "the host rewrote the pinned memory", |gpu| {
        let staging = pin(8);
        ok!(cuMemcpyHtoDAsync_v2(alloc(8), staging, 8, gpu.a));
        poke(staging + 7, !peek(staging + 7));
        sync(gpu.a);
    };
    staging_is_rewritten_under_a_download: "the host rewrote the pinned memory", |gpu| {
        let staging = pin(8);
        ok!(cuMemcpyDtoHAsync_v2(staging, alloc(8), 8, gpu.a));
        poke(staging, 0);
        sync(gpu.a);
    };
    an_event_is_destroyed_under_a_sleeper: "asleep on this event", |gpu| {
        gpu.pause(gpu.a, 60_000, 0);
        let event = record(gpu.a);
        std::thread::spawn(move || {
            gpu.bind();
            ok!(cuEventSynchronize(event));
        });
        while control().calls("cuEventSynchronize") == 0 {
            std::thread::yield_now();
        }
        ok!(cuEventDestroy_v2(event));
    };
}

/// Whether the kernel has run only decides which of two messages it is.
#[test]
fn memory_is_freed_under_a_kernel_that_nobody_waits_for() {
    violates_on(machines(), "cuMemFree", || {
        let gpu = Gpu::open(0);
        let y = alloc(4);
        gpu.saxpy(gpu.a, 1, alloc(4), y);
        ok!(cuMemFree_v2(y));
    });
}

#[test]
fn a_kernel_uses_memory_that_is_allocated_after_it() {
    let late = Config::default().schedule(Schedule::Late);
    violates_on([late], "submitted before that was allocated", || {
        let gpu = Gpu::open(0);
        let (first, second) = (alloc(4), alloc(4));
        let third = second + (second - first);
        gpu.saxpy(gpu.a, 1, first, third);
        assert_eq!(alloc(4), third);
        sync(gpu.a);
    });
}

#[test]
fn staging_is_reused_once_its_copy_is_seen_to_end() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (staging, memory) = (pin(2), alloc(4));
        for index in 0..4 {
            poke(staging, index as u8);
            ok!(cuMemcpyHtoDAsync_v2(memory + index, staging, 1, gpu.a));
            poke(staging + 1, index as u8);
            assert_eq!(poll(record(gpu.a)), 0);
        }
        assert_eq!(download(gpu.a, memory, 4), [0, 1, 2, 3]);
        ok!(cuMemFreeHost(staging));
        ok!(cuMemFree_v2(memory));
        ok!(cuModuleUnload(gpu.module));
        ok!(cuDevicePrimaryCtxRelease_v2(0));
    });
}

#[test]
fn ordered_copies_may_pass_bytes_through_staging() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (from, staging, to) = (alloc(4), pin(4), alloc(4));
        for value in [1, 2] {
            fill(gpu.a, from, value, 4);
            ok!(cuMemcpyDtoHAsync_v2(staging, from, 4, gpu.a));
            ok!(cuMemcpyHtoDAsync_v2(to, staging, 4, gpu.a));
        }
        assert_eq!(download(gpu.a, to, 4), [2; 4]);
    });
}
