//! Allocations, copies and fills.

use cuda_sim::{Config, code};

use crate::gpu::*;
use crate::harness::*;

violations! {
    a_fill_runs_past_the_end: "out of bounds", |gpu| fill(gpu.a, alloc(10) + 1, 0, 10);
    a_pitched_fill_runs_past_the_end: "out of bounds", |gpu| {
        ok!(cuMemsetD2D8Async(alloc(12), 4, 0, 1, 4, gpu.a));
    };
    a_fill_is_misaligned: "misaligned", |gpu| ok!(cuMemsetD32Async(alloc(8) + 2, 0, 1, gpu.a));
    rows_are_wider_than_their_pitch: "a pitch of 2", |gpu| {
        ok!(cuMemsetD2D16Async(alloc(64), 2, 0, 2, 2, gpu.a));
    };
    a_copy_overlaps_itself: "overlap", |gpu| {
        let memory = alloc(8);
        ok!(cuMemcpyDtoDAsync_v2(memory, memory + 3, 4, gpu.a));
    };
    a_device_pointer_stands_for_host_memory: "not host memory", |gpu| {
        ok!(cuMemcpyHtoDAsync_v2(alloc(4), alloc(4), 4, gpu.a));
    };
    a_host_pointer_stands_for_device_memory: "not device memory", |gpu| fill(gpu.a, pin(4), 0, 4);
    a_pointer_is_made_up: "did not allocate", |gpu| fill(gpu.a, 64, 0, 4);
}

#[test]
fn new_memory_holds_garbage() {
    passes_on((0..3).map(Config::new), || {
        let gpu = Gpu::open(0);
        let [first, second] = [(); 2].map(|()| download(gpu.a, alloc(1000), 1000));
        assert!(!first.contains(&0) && first != second);
        assert_ne!(peek(pin(1)), 0);
    });
}

#[test]
fn running_out_of_memory_fails_only_that_call() {
    passes_on([Config::default().memory(100).pinned_memory(10)], || {
        Gpu::open(0);
        let (held, mut out) = (alloc(60), 0u64);
        assert_eq!(get!(usize, cuMemGetInfo_v2(&raw mut out)), 40);
        assert_eq!(
            status!(cuMemAlloc_v2(&raw mut out, 41)),
            code::OUT_OF_MEMORY
        );
        assert_eq!(
            status!(cuMemAlloc_v2(&raw mut out, u64::MAX)),
            code::OUT_OF_MEMORY
        );
        assert_eq!(
            status!(cuMemHostAlloc(&raw mut out, 11, 1)),
            code::OUT_OF_MEMORY
        );
        assert_eq!(status!(cuMemAlloc_v2(&raw mut out, 0)), code::INVALID_VALUE);
        ok!(cuMemFree_v2(held));
        alloc(100);
    });
}

#[test]
fn pitched_fills_write_only_their_columns() {
    passes(|| {
        let gpu = Gpu::open(0);
        for rows in [3, 5000] {
            let memory = alloc(8 * rows);
            ok!(cuMemsetD16Async(memory, 0x0908, 4 * rows, gpu.a));
            ok!(cuMemsetD2D32Async(memory, 8, 0x0403_0201, 1, rows, gpu.a));
            ok!(cuMemsetD2D16Async(memory + 4, 8, 0x0605, 1, rows, gpu.a));
            ok!(cuMemsetD2D8Async(memory + 6, 8, 7, 1, rows, gpu.a));
            assert_eq!(
                download(gpu.a, memory, 8 * rows),
                [1, 2, 3, 4, 5, 6, 7, 9].repeat(rows)
            );
        }
    });
}

#[test]
fn a_pageable_source_is_free_once_the_call_returns() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (memory, mut bytes) = (alloc(6), vec![1u8, 2, 3]);
        ok!(cuMemcpyHtoDAsync_v2(memory, bytes.as_ptr(), 3, gpu.a));
        bytes.fill(0);
        ok!(cuMemcpyDtoDAsync_v2(memory + 3, memory, 3, gpu.a));
        assert_eq!(download(gpu.a, memory, 6), [1, 2, 3, 1, 2, 3]);
    });
}
