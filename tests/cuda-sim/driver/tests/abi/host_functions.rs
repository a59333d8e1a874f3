//! Functions that a stream calls on the host.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cuda_sim::code;

use crate::gpu::*;
use crate::harness::*;

static CALLED_AT: OnceLock<Instant> = OnceLock::new();

extern "C" fn note_the_time(_: usize) {
    CALLED_AT.get_or_init(Instant::now);
}

extern "C" fn query(stream: Handle) {
    status!(cuStreamQuery(stream));
}

violations! {
    a_host_function_calls_the_driver: "called from a thread", |gpu| {
        ok!(cuLaunchHostFunc(gpu.a, query as *const (), gpu.b));
    };
}

#[test]
fn a_host_function_runs_behind_the_work_before_it() {
    passes(|| {
        let (gpu, start) = (Gpu::open(0), Instant::now());
        gpu.pause(gpu.a, 20, 0);
        ok!(cuLaunchHostFunc(gpu.a, note_the_time as *const (), 0));
        ok!(cuStreamSynchronize(gpu.a));
        assert!(*CALLED_AT.get().unwrap() - start >= Duration::from_millis(20));
    });
}

#[test]
fn a_host_function_does_not_run_behind_a_fault() {
    passes(|| {
        let gpu = Gpu::open(0);
        gpu.pause(gpu.a, 5, code::ILLEGAL_ADDRESS);
        status!(cuLaunchHostFunc(gpu.a, note_the_time as *const (), 0));
        assert_eq!(status!(cuStreamSynchronize(gpu.a)), code::ILLEGAL_ADDRESS);
        assert_eq!(CALLED_AT.get(), None);
    });
}
