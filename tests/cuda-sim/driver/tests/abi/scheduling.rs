//! When work runs, which calls block, and what timers read.

use std::time::{Duration, Instant};

use cuda_sim::{Config, Schedule, code};

use crate::gpu::*;
use crate::harness::*;

fn cpu_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn eager_work_runs_at_once_and_late_work_when_polled() {
    passes_on(
        [Schedule::Eager, Schedule::Late].map(|when| Config::default().schedule(when)),
        || {
            let eager = Config::from_env().unwrap().schedule == Schedule::Eager;
            let (gpu, memory, staging) = (Gpu::open(0), alloc(1), pin(1));
            fill(gpu.a, memory, 0, 1);
            ok!(cuMemcpyDtoHAsync_v2(staging, memory, 1, gpu.a));
            let event = record(gpu.a);
            sync(gpu.b);
            assert_eq!(peek(staging) == 0, eager);
            assert_eq!(poll(event), 0);
            assert_eq!(peek(staging), 0);
        },
    );
}

#[test]
fn a_long_kernel_holds_up_only_its_stream() {
    passes_on(
        machines().into_iter().filter(|config| !config.draining),
        || {
            let (gpu, memory) = (Gpu::open(0), alloc(4));
            gpu.pause(gpu.a, 600_000, 0);
            let event = record(gpu.a);
            for value in 0..8 {
                assert_eq!(status!(cuEventQuery(event)), code::NOT_READY);
                fill(gpu.b, memory, value, 4);
                assert_eq!(download(gpu.b, memory, 4), [value; 4]);
            }
        },
    );
}

#[test]
fn a_long_kernel_takes_wall_time_and_no_core() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (began, cpu_before, start) = (Instant::now(), cpu_time(), record(gpu.b));
        ok!(cuStreamWaitEvent(gpu.a, start, 0));
        gpu.pause(gpu.a, 200, 0);
        ok!(cuStreamWaitEvent(gpu.b, record(gpu.a), 0));
        let end = record(gpu.b);
        ok!(cuEventSynchronize(end));
        let wall = began.elapsed().as_secs_f32() * 1e3;
        assert!(cpu_time() - cpu_before < Duration::from_millis(100));
        assert_eq!(control().spinning_waits(), 0);
        let timed = get!(f32, cuEventElapsedTime(start, end));
        assert!((200.0..=wall).contains(&timed), "{timed} ms of {wall}");
        assert_eq!(get!(f32, cuEventElapsedTime_v2(end, start)), -timed);
    });
}

#[test]
fn timing_needs_two_finished_timed_events() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (start, untimed) = (record(gpu.a), get!(Handle, cuEventCreate(DISABLE_TIMING)));
        ok!(cuEventRecord(untimed, gpu.a));
        sync(gpu.a);
        gpu.pause(gpu.a, 600_000, 0);
        let ends = [untimed, get!(Handle, cuEventCreate(0)), record(gpu.a)];
        let mut out = 0f32;
        let answers = ends.map(|end| status!(cuEventElapsedTime(&raw mut out, start, end)));
        assert_eq!(
            answers,
            [code::INVALID_HANDLE, code::INVALID_HANDLE, code::NOT_READY]
        );
    });
}

#[test]
fn a_wait_without_blocking_sync_is_counted_as_spinning() {
    passes_on([Config::default().schedule(Schedule::Late)], || {
        let (gpu, event) = (Gpu::open(0), get!(Handle, cuEventCreate(0)));
        ok!(cuEventRecord(event, gpu.a));
        ok!(cuEventSynchronize(event));
        assert_eq!(control().spinning_waits(), 1);
    });
}

/// Requires that `call` returns only after a kernel that is queued before it.
fn blocks_behind_a_kernel(gpu: Gpu, call: impl FnOnce()) {
    let began = Instant::now();
    gpu.pause(gpu.a, 30, 0);
    call();
    assert!(began.elapsed() >= Duration::from_millis(30));
}

#[test]
fn a_full_queue_and_a_pageable_copy_block() {
    passes_on(
        machines().into_iter().map(|config| config.queue_depth(2)),
        || {
            let (gpu, memory) = (Gpu::open(0), alloc(1));
            blocks_behind_a_kernel(gpu, || {
                (0..2).for_each(|value| fill(gpu.a, memory, value, 1))
            });
            blocks_behind_a_kernel(gpu, || {
                ok!(cuMemcpyHtoDAsync_v2(memory, b"x".as_ptr(), 1, gpu.a))
            });
        },
    );
}

#[test]
fn frees_and_loads_can_drain_the_device() {
    passes_on(
        machines().into_iter().filter(|config| config.draining),
        || {
            let gpu = Gpu::open(0);
            blocks_behind_a_kernel(gpu, || ok!(cuMemFree_v2(alloc(1))));
            blocks_behind_a_kernel(gpu, || ok!(cuMemFreeHost(pin(1))));
            blocks_behind_a_kernel(gpu, || assert_ne!(Gpu::open(0).module, gpu.module));
            blocks_behind_a_kernel(gpu, || assert_ne!(gpu.function(c"orphan"), 0));
        },
    );
}
