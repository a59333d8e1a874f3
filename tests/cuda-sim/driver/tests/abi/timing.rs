//! The timing model. A busy machine can delay any call, so these tests hold times only to lower
//! bounds. They show that work is independent by the model's own times, or beside a very long kernel.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cuda_sim::{Config, code};

use crate::gpu::*;
use crate::harness::*;

/// The milliseconds of a kernel that outlasts the test.
const ENDLESS: u64 = 3_600_000;
/// The longest asynchronous copy that moves its bytes.
const SMALL: usize = 16 << 10;

fn on_model(factor: f64, body: impl FnOnce(Gpu)) {
    let config = Config::default().devices(2).timing(factor);
    passes_on([config], || body(Gpu::open(0)));
}

#[track_caller]
fn takes_at_least(micros: u64, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    let taken = start.elapsed();
    assert!(taken >= Duration::from_micros(micros), "it took {taken:?}");
}

/// The milliseconds by which the model puts `end` after `start`.
fn between(start: Handle, end: Handle) -> f32 {
    ok!(cuEventSynchronize(start));
    ok!(cuEventSynchronize(end));
    get!(f32, cuEventElapsedTime(start, end))
}

/// How often this thread has gone to sleep.
fn sleeps() -> i64 {
    // SAFETY: zeros are a valid `rusage`, and the call writes only that.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nvcsw
    }
}

#[test]
fn each_call_takes_its_cost_times_the_factor() {
    on_model(1000.0, |gpu| {
        let (data, event) = (alloc(4), record(gpu.a));
        takes_at_least(3300, || gpu.pause(gpu.a, 0, 0));
        takes_at_least(3000, || fill(gpu.a, data, 0, 4));
        takes_at_least(800, || ok!(cuEventRecord(event, gpu.a)));
        takes_at_least(800, || ok!(cuStreamWaitEvent(gpu.b, event, 0)));
        takes_at_least(300, || _ = status!(cuEventQuery(event)));
        takes_at_least(50, || gpu.bind());
        takes_at_least(100_000, || ok!(cuMemFree_v2(data)));
        takes_at_least(2000, || {
            ok!(cuMemFreeAsync(get!(u64, cuMemAllocAsync(4, gpu.a)), gpu.a));
        });
        takes_at_least(3300 + 4000, || {
            gpu.pause(gpu.a, 0, 0);
            ok!(cuStreamSynchronize(gpu.a));
        });
    });
}

#[test]
fn the_factor_scales_a_transfer_but_not_a_kernel() {
    on_model(0.5, |gpu| {
        let data = alloc(250_000_000);
        // The model's own times are exact only while the stream stays busy.
        gpu.pause(gpu.a, ENDLESS, 0);
        let before = record(gpu.a);
        gpu.pause(gpu.a, 20, 0);
        let middle = record(gpu.a);
        fill(gpu.a, data, 0, 250_000_000);
        for (start, end, expected) in [(before, middle, 20.0), (middle, record(gpu.a), 5.0)] {
            let mut time = 0f32;
            let answer = status!(cuEventElapsedTime(&raw mut time, start, end));
            assert_eq!((answer, time), (code::NOT_READY, expected));
        }
    });
}

#[test]
fn a_device_runs_one_kernel_at_a_time() {
    on_model(1.0, |gpu| {
        takes_at_least(40_000, || {
            gpu.pause(gpu.a, 20, 0);
            gpu.pause(gpu.b, 20, 0);
            ok!(cuStreamSynchronize(gpu.b));
        });
    });
}

#[test]
fn a_kernel_holds_back_neither_another_streams_transfers_nor_another_device() {
    on_model(1.0, |gpu| {
        gpu.pause(gpu.a, ENDLESS, 0);
        let (endless, data) = (record(gpu.a), alloc(4));
        fill(gpu.b, data, 0, 4);
        download(gpu.b, data, 4);
        let other = Gpu::open(1);
        other.pause(other.a, 1, 0);
        // SAFETY: this is the function's type.
        let synchronize = unsafe { DRIVER.get::<extern "C" fn() -> u32>("cuCtxSynchronize") };
        assert_eq!(synchronize.unwrap()(), code::SUCCESS);
        assert_eq!(status!(cuEventQuery(endless)), code::NOT_READY);
        assert_eq!(status!(cuStreamQuery(gpu.a)), code::NOT_READY);
    });
}

#[test]
fn a_wait_orders_work_across_devices() {
    on_model(1.0, |gpu| {
        gpu.pause(gpu.a, 30, 0);
        let (produced, other) = (record(gpu.a), Gpu::open(1));
        ok!(cuStreamWaitEvent(other.a, produced, 0));
        other.pause(other.a, 10, 0);
        assert!(between(produced, record(other.a)) >= 10.0);
    });
}

#[test]
fn only_a_blocking_event_puts_its_caller_to_sleep() {
    on_model(1.0, |gpu| {
        let sleeps_in = |wait: &dyn Fn()| {
            gpu.pause(gpu.a, 5, 0);
            let before = sleeps();
            wait();
            sleeps() - before
        };
        let spinning = get!(Handle, cuEventCreate(DISABLE_TIMING));
        let spin_on_event = || {
            ok!(cuEventRecord(spinning, gpu.a));
            ok!(cuEventSynchronize(spinning));
        };
        // One try may meet a page fault, or be delayed until its kernel has finished.
        assert!((0..50).any(|_| sleeps_in(&|| ok!(cuStreamSynchronize(gpu.a))) == 0));
        assert!((0..50).any(|_| sleeps_in(&spin_on_event) == 0));
        assert!((0..50).any(|_| sleeps_in(&|| sync(gpu.a)) > 0));
    });
}

#[test]
fn a_pageable_download_waits_for_its_stream_and_an_upload_does_not() {
    on_model(1.0, |gpu| {
        let sent = Vec::from_iter((0..4 * SMALL).map(|at| (at % 251) as u8));
        let (mut back, data, len) = (vec![0u8; sent.len()], alloc(sent.len()), sent.len());
        takes_at_least(20_000, || {
            gpu.pause(gpu.a, 20, 0);
            ok!(cuMemcpyHtoDAsync_v2(data, sent.as_ptr(), len, gpu.a));
            ok!(cuMemcpyDtoHAsync_v2(back.as_mut_ptr(), data, len, gpu.a));
        });
        assert_eq!(back, sent);
        gpu.pause(gpu.a, ENDLESS, 0);
        ok!(cuMemcpyHtoDAsync_v2(data, sent.as_ptr(), len, gpu.a));
        assert_eq!(status!(cuStreamQuery(gpu.a)), code::NOT_READY);
    });
}

#[test]
fn small_copies_carry_their_bytes_between_devices_and_no_kernel_runs() {
    on_model(1.0, |gpu| {
        let (host, near, last) = (pin(SMALL), alloc(SMALL), SMALL - 1);
        let (other, far) = (Gpu::open(1), alloc(SMALL));
        gpu.bind();
        poke(host + last as u64, 64);
        ok!(cuMemcpyHtoDAsync_v2(near, host, SMALL, gpu.a));
        gpu.saxpy(gpu.a, SMALL as u64 / 4, near, near);
        let (to, from) = (other.context, gpu.context);
        ok!(cuMemcpyPeerAsync(far, to, near, from, SMALL, gpu.a));
        assert_eq!(download(gpu.a, far, SMALL)[last], 64);
    });
}

#[test]
fn memory_runs_out_and_comes_back() {
    on_model(1.0, |_| {
        let (all, mut unset) = (Config::default().memory as usize, 0u64);
        let data = alloc(all);
        let refused = status!(cuMemAlloc_v2(&raw mut unset, 1));
        assert_eq!(refused, code::OUT_OF_MEMORY);
        ok!(cuMemFree_v2(data));
        let mut free = 0usize;
        ok!(cuMemGetInfo_v2(&raw mut free, &raw mut unset));
        assert_eq!(free, all);
    });
}

#[test]
fn a_flag_and_a_host_function_come_after_the_work_before_them() {
    extern "C" fn double(word: &AtomicU32) {
        word.store(2 * word.load(Ordering::Acquire), Ordering::Release);
    }
    on_model(1.0, |gpu| {
        let host = pin(4);
        // SAFETY: the pinned word is aligned, and is never freed.
        let flag = unsafe { AtomicU32::from_ptr(host as *mut u32) };
        let on_device = get!(u64, cuMemHostGetDevicePointer_v2(host, 0));
        takes_at_least(20_000, || {
            gpu.pause(gpu.a, 20, 0);
            ok!(cuStreamWriteValue32_v2(gpu.a, on_device, 5, 0));
            while flag.load(Ordering::Acquire) != 5 {
                std::thread::yield_now();
            }
        });
        gpu.pause(gpu.a, 5, 0);
        ok!(cuStreamWriteValue32_v2(gpu.a, on_device, 7, 0));
        ok!(cuLaunchHostFunc(gpu.a, double as *const (), host));
        ok!(cuStreamSynchronize(gpu.a));
        assert_eq!(flag.load(Ordering::Acquire), 14);
    });
}

#[test]
fn a_graph_takes_as_long_as_its_nodes_together() {
    on_model(1.0, |gpu| {
        let args = [&10u64, &0].map(std::ptr::from_ref);
        // The function, a grid and a block of ones, no shared memory, and the arguments.
        let (function, ones) = (gpu.function(c"probe_pause"), 1 << 32 | 1);
        let node = [function, ones, ones, ones, 0, args.as_ptr() as u64, 0, 0, 0];
        let graph = get!(Handle, cuGraphCreate(0));
        for _ in 0..3 {
            get!(Handle, cuGraphAddKernelNode_v2(graph, 0, 0, node.as_ptr()));
        }
        let exec = get!(Handle, cuGraphInstantiateWithFlags(graph, 0));
        takes_at_least(30_000, || {
            ok!(cuGraphLaunch(exec, gpu.a));
            ok!(cuStreamSynchronize(gpu.a));
        });
    });
}
