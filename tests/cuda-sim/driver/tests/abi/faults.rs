//! Sticky errors and planted failures.

use std::thread;

use cuda_sim::{Config, code};

use crate::gpu::*;
use crate::harness::*;

/// A thread that is asleep behind a kernel too long for any test to wait out.
fn sleeper(gpu: Gpu) -> thread::JoinHandle<u32> {
    gpu.pause(gpu.a, 600_000, 0);
    let event = record(gpu.a);
    let thread = thread::spawn(move || {
        gpu.bind();
        status!(cuEventSynchronize(event))
    });
    while control().calls("cuEventSynchronize") == 0 {
        thread::yield_now();
    }
    thread
}

#[test]
fn a_trap_fails_its_device_for_good_and_no_other() {
    passes(|| {
        let (other, gpu) = (Gpu::open(1), Gpu::open(0));
        let (memory, staging, early) = (alloc(4), pin(4), record(gpu.b));
        let untouched = peek(staging);
        fill(gpu.a, memory, !untouched, 4);
        gpu.pause(gpu.a, 1, code::ASSERT);
        // Whether the fault has come by now is up to the schedule.
        status!(cuMemcpyDtoHAsync_v2(staging, memory, 4, gpu.a));
        assert_eq!(status!(cuStreamSynchronize(gpu.a)), code::ASSERT);
        assert_eq!(peek(staging), untouched);
        assert_eq!(poll(early), code::ASSERT);
        assert_eq!(status!(cuMemsetD8Async(memory, 0, 4, gpu.b)), code::ASSERT);
        assert_eq!(status!(cuMemFree_v2(memory)), code::ASSERT);
        ok!(cuDevicePrimaryCtxRelease_v2(0));
        assert_eq!(status!(cuDevicePrimaryCtxRetain(0, 0)), code::ASSERT);
        other.bind();
        other.pause(other.a, 0, 0);
        sync(other.a);
    });
}

#[test]
fn a_sleeper_wakes_with_the_trap_of_another_stream() {
    passes(|| {
        let gpu = Gpu::open(0);
        let asleep = sleeper(gpu);
        gpu.pause(gpu.b, 20, code::LAUNCH_FAILED);
        if Config::from_env().unwrap().schedule != cuda_sim::Schedule::Eager {
            assert_eq!(status!(cuStreamSynchronize(gpu.b)), code::LAUNCH_FAILED);
        }
        assert_eq!(asleep.join().unwrap(), code::LAUNCH_FAILED);
    });
}

#[test]
fn a_sleeper_wakes_with_an_injected_fault() {
    passes(|| {
        let asleep = sleeper(Gpu::open(0));
        control().fault_now(0, code::CONTAINED);
        assert_eq!(asleep.join().unwrap(), code::CONTAINED);
    });
}

#[test]
fn another_device_goes_on_past_a_wait_for_lost_work() {
    passes(|| {
        let gpu = Gpu::open(0);
        let other = Gpu::open(1);
        gpu.bind();
        gpu.pause(gpu.a, 600_000, 0);
        let lost = record(gpu.a);
        other.bind();
        ok!(cuStreamWaitEvent(other.a, lost, 0));
        control().fault_now(0, code::ILLEGAL_ADDRESS);
        sync(other.a);
        assert_eq!(poll(lost), code::ILLEGAL_ADDRESS);
    });
}

#[test]
fn each_sticky_error_comes_at_its_item() {
    let seeds = 0..2 * code::STICKY.len() as u64;
    passes_on(seeds.map(|seed| Config::new(seed).fault_by_seed(2)), || {
        let fault = Config::from_env().unwrap().fault.unwrap();
        let (gpu, memory) = (Gpu::open(0), alloc(4));
        for item in 1..=fault.nth {
            fill(gpu.a, memory, 0, 4);
            let expected = if item == fault.nth { fault.code } else { 0 };
            assert_eq!(status!(cuStreamSynchronize(gpu.a)), expected);
        }
    });
}

#[test]
fn a_planted_failure_hits_one_call() {
    let config = Config::default().fail_any_call(1, code::UNKNOWN).fail_call(
        "cuMemAlloc",
        2,
        code::OUT_OF_MEMORY,
    );
    passes_on([config], || {
        assert_eq!(status!(cuInit(0)), code::UNKNOWN);
        let gpu = Gpu::open(0);
        let mut out = 0u64;
        let mut three = || [(); 3].map(|()| status!(cuMemAlloc_v2(&raw mut out, 4)));
        assert_eq!(three(), [0, code::OUT_OF_MEMORY, 0]);
        control().fail_call("cuMemAlloc_v2", 3, code::OUT_OF_MEMORY);
        control().fail_any_call(1, code::UNKNOWN);
        assert_eq!(three(), [code::UNKNOWN, 0, code::OUT_OF_MEMORY]);
        assert_eq!(control().live().device_bytes, 12);
        gpu.pause(gpu.a, 0, 0);
        control().fault_at(2, code::LAUNCH_TIMEOUT);
        gpu.pause(gpu.a, 0, 0);
        sync(gpu.a);
        gpu.pause(gpu.a, 0, 0);
        assert_eq!(status!(cuStreamSynchronize(gpu.a)), code::LAUNCH_TIMEOUT);
        assert_eq!(control().items(), 3);
    });
}

#[test]
fn a_planted_sticky_error_sticks() {
    passes(|| {
        let gpu = Gpu::open(0);
        control().fail_call("cuStreamQuery", 1, code::ILLEGAL_ADDRESS);
        assert_eq!(status!(cuStreamQuery(gpu.a)), code::ILLEGAL_ADDRESS);
        assert_eq!(status!(cuStreamSynchronize(gpu.b)), code::ILLEGAL_ADDRESS);
    });
}
