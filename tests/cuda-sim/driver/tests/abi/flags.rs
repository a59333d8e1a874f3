//! Flags that a stream writes for the host.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cuda_sim::code;

use crate::gpu::*;
use crate::harness::*;

violations! {
    a_flag_is_misaligned: "misaligned", |gpu| ok!(cuStreamWriteValue32_v2(gpu.a, pin(8) + 1, 1, 0));
    a_flag_is_past_the_end: "out of bounds", |gpu| ok!(cuStreamWriteValue32_v2(gpu.a, pin(2), 1, 0));
}

#[test]
fn a_flag_comes_with_no_further_call_and_shows_the_work_before_it() {
    passes_on(machines(), || {
        let (gpu, host, data) = (Gpu::open(0), pin(4), alloc(4));
        let mut unset = 0u64;
        let refused = status!(cuMemHostGetDevicePointer_v2(&raw mut unset, data, 0));
        assert_eq!(refused, code::INVALID_VALUE);
        let on_device = get!(u64, cuMemHostGetDevicePointer_v2(host, 0));
        // SAFETY: the pinned word is aligned, and is never freed.
        let flag = unsafe { AtomicU32::from_ptr(host as *mut u32) };
        flag.store(0, Ordering::Relaxed);
        let start = Instant::now();
        gpu.pause(gpu.a, 20, 0);
        fill(gpu.a, data, 7, 4);
        ok!(cuStreamWriteValue32_v2(gpu.a, on_device, 5, 0));
        while flag.load(Ordering::Acquire) != 5 {
            assert!(start.elapsed().as_secs() < 60, "the flag never came");
            std::thread::yield_now();
        }
        assert!(start.elapsed() >= Duration::from_millis(20));
        assert_eq!(download(gpu.b, data, 4), [7; 4]);
    });
}
