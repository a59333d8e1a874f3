//! Launch sizes, arguments, and what kernels touch.

use cuda_sim::code;

use crate::gpu::*;
use crate::harness::*;

fn launch_pause(gpu: Gpu, sizes: [u64; 3]) {
    launch(gpu.function(c"probe_pause"), gpu.a, sizes, &[0, 0]);
}

/// Launches `probe_global` with its argument in a buffer that claims to have `size` bytes.
fn launch_with_buffer(gpu: Gpu, out: u64, size: usize) {
    let extra = [1, &raw const out as usize, 2, &raw const size as usize, 0];
    ok!(cuLaunchKernel(
        gpu.function(c"probe_global"),
        1,
        1,
        1,
        1,
        1,
        1,
        0,
        gpu.a,
        0,
        extra.as_ptr()
    ));
}

violations! {
    a_grid_is_empty: "a grid of [0, 1, 1]", |gpu| launch_pause(gpu, [0, 1, 0]);
    a_grid_is_negative: "a grid of [4294967295", |gpu| launch_pause(gpu, [u32::MAX.into(), 1, 0]);
    a_block_is_too_wide: "a block of [2048, 1, 1]", |gpu| launch_pause(gpu, [1, 2048, 0]);
    a_block_has_too_many_threads: "2048 threads in a block is over 1024", |gpu| {
        ok!(cuLaunchKernel(gpu.function(c"probe_global"), 1, 1, 1, 64, 32, 1, 0, gpu.a, 0, 0));
    };
    a_block_is_over_the_launch_bounds: "is over 128", |gpu| launch_pause(gpu, [1, 129, 0]);
    shared_memory_lacks_its_opt_in: "is over 48128", |gpu| launch_pause(gpu, [1, 1, 48 << 10]);
    a_kernel_needs_what_the_engine_lacks: "cannot run `on_hopper`", |gpu| {
        launch(gpu.function(c"on_hopper"), gpu.a, [1, 1, 0], &[]);
    };
    a_kernel_follows_a_wild_pointer: "has a fault: out-of-bounds", |gpu| {
        gpu.saxpy(gpu.a, 1, 64, alloc(4));
        sync(gpu.a);
    };
    the_arguments_are_missing: "argument pointer is null", |gpu| {
        ok!(cuLaunchKernel(gpu.function(c"probe_global"), 1, 1, 1, 1, 1, 1, 0, gpu.a, 0, 0));
    };
    the_argument_buffer_is_short: "a buffer of 8 bytes", |gpu| launch_with_buffer(gpu, alloc(4), 4);
    a_kernel_runs_past_the_end: "out of bounds", |gpu| {
        gpu.saxpy(gpu.a, 17, alloc(68), alloc(64));
        sync(gpu.a);
    };
    a_kernel_is_misaligned: "misaligned", |gpu| {
        gpu.saxpy(gpu.a, 1, alloc(8) + 1, alloc(4));
        sync(gpu.a);
    };
}

#[test]
fn shared_memory_can_be_raised_to_the_devices_limit() {
    passes(|| {
        let gpu = Gpu::open(0);
        let function = gpu.function(c"probe_pause");
        let fixed = get!(i32, cuFuncGetAttribute(1, function));
        let most = get!(i32, cuDeviceGetAttribute(97, 0)) - fixed;
        assert_eq!(fixed, 1024);
        assert_eq!(
            status!(cuFuncSetAttribute(function, 8, most + 1)),
            code::INVALID_VALUE
        );
        ok!(cuFuncSetAttribute(function, 8, most));
        ok!(cuFuncSetCacheConfig(function, 1));
        launch_pause(gpu, [1, 128, most as u64]);
        sync(gpu.a);
    });
}

#[test]
fn the_suggested_block_keeps_to_the_limits() {
    passes(|| {
        let gpu = Gpu::open(0);
        for (name, limit, best) in [
            (c"orphan", 0, 1024),
            (c"orphan", 256, 256),
            (c"probe_pause", 0, 128),
        ] {
            let (function, mut block) = (gpu.function(name), 0i32);
            let grid = get!(
                i32,
                cuOccupancyMaxPotentialBlockSize(&raw mut block, function, 0, 0, limit)
            );
            assert_eq!((block, grid), (best, 4 * 2048 / best));
        }
    });
}

#[test]
fn a_kernel_sees_the_variables_of_its_module() {
    passes(|| {
        let gpu = Gpu::open(0);
        let (out, mut size) = (alloc(4), 0usize);
        launch_with_buffer(gpu, out, 8);
        assert_eq!(download(gpu.a, out, 4), 2f32.to_le_bytes());
        let table = get!(
            u64,
            cuModuleGetGlobal_v2(&raw mut size, gpu.module, c"table".as_ptr())
        );
        fill(gpu.a, table, 9, size);
        launch_with_buffer(gpu, out, 8);
        assert_eq!(download(gpu.a, out, 4), [9; 4]);
    });
}
