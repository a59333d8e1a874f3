//! How much memory a pool holds, how it lays buffers out, and what it gives back.

#[path = "../../../benches/memory/loads.rs"]
mod loads;

use std::time::Duration;

use stream_executor::{
    Allocator, AllocatorAttributes, Buffer, Device, DeviceConfig, ErrorKind, KernelChecks,
    ModuleSpec, Result,
};

use self::loads::{EVEN, Load, SKEWED, Slots, growing, many_live};
use crate::harness::{Context, Environment, Need, Outcome, Target, cases, sim};
use crate::kernels::Trouble;
use crate::support::{assert_error, assert_pending, eventually, read, settle};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const SPLITTING: &[Target] = &[Target::Sim, Target::Host, Target::Mock];
const OWN_HEAP: &str = "it needs a heap that splits, and that no other process uses";
const DRIVER: &str = "it steers the simulated driver";

cases![
    one_buffer_of_varying_size_leaves_room_for_another_library
        .only(SPLITTING, OWN_HEAP)
        .prepare(small_gpu),
    large_buffer_after_many_small_ones_comes_from_the_cache
        .only(SPLITTING, OWN_HEAP)
        .prepare(splitting),
    large_pinned_buffer_after_many_small_ones_comes_from_the_cache
        .only(SPLITTING, OWN_HEAP)
        .prepare(splitting),
    large_buffer_under_a_limit_comes_from_the_cache
        .only(SPLITTING, OWN_HEAP)
        .prepare(splitting),
    many_live_buffers_hold_little_more_than_their_peak
        .only(SPLITTING, OWN_HEAP)
        .prepare(splitting),
    growing_buffer_holds_a_small_multiple_of_its_peak.prepare(splitting),
    steady_load_stops_asking_the_driver.prepare(splitting),
    neighbours_keep_their_contents_and_merge_when_freed
        .except(&[Target::OpenCl], "it does not split device memory")
        .prepare(splitting),
    small_buffer_does_not_keep_a_large_segment,
    cache_limit_evicts_what_was_used_longest_ago,
    idle_memory_goes_back.except(&[Target::Mock], "it has no real time"),
    mock_keeps_idle_memory.only(&[Target::Mock], "others give it back"),
    out_of_memory_message_gives_the_holdings,
    nearly_full_gpu_serves_a_small_request
        .only(&[Target::Sim], DRIVER)
        .prepare(tiny_gpu),
    small_buffers_use_a_large_segment_when_nothing_else_is_left
        .only(SPLITTING, OWN_HEAP)
        .prepare(small_gpu)
        .rounds(2),
    free_that_waits_for_the_gpu_holds_up_no_allocation
        .only(&[Target::Sim], DRIVER)
        .prepare(draining),
    switch_gives_each_buffer_an_exact_allocation
        .only(&[Target::Sim], DRIVER)
        .prepare(not_splitting),
    checked_kernel_cannot_run_into_its_other_argument
        .only(&[Target::Host, Target::Mock], "only they check kernels")
        .needs(Need::Compiler)
        .prepare(splitting),
];

fn splitting(environment: &mut Environment) -> Outcome {
    environment.remove(sim::SPLIT_SWITCH);
    Ok(())
}

fn not_splitting(environment: &mut Environment) -> Outcome {
    environment.set(sim::SPLIT_SWITCH, "0");
    Ok(())
}

fn small_gpu(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_MEMORY", (256 * MIB).to_string());
    splitting(environment)
}

pub(super) fn tiny_gpu(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_MEMORY", MIB.to_string());
    splitting(environment)
}

pub(super) fn draining(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_DRAINING", "true");
    splitting(environment)
}

/// Settings under which no clock empties the cache.
pub(super) fn lasting() -> DeviceConfig {
    DeviceConfig::new(0).cache_timeout(Duration::MAX)
}

/// A buffer that no work has to end for, so that it is freed when it is dropped.
pub(super) async fn unwritten(device: &Device, bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: no test reads such a buffer before it writes it.
    unsafe { device.stream().alloc_uninit(bytes).await }
}

/// How many allocations the simulated driver has made, or 0 on another target.
fn driver_allocations(cx: Context) -> u64 {
    match cx.target {
        Target::Sim => sim::control().calls("cuMemAlloc") + sim::control().calls("cuMemHostAlloc"),
        _ => 0,
    }
}

async fn one_buffer_of_varying_size_leaves_room_for_another_library(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(256 * MIB)).await?;
    let (stream, mut slots) = (device.stream(), Slots::default());
    for step in many_live(cx.seed, 1, 199, EVEN, 24 * MIB) {
        slots.put(&stream, step).await?;
        let held = match cx.target {
            Target::Sim => sim::control().live().device_bytes as usize,
            _ => device.memory_stats().reserved(),
        };
        assert!(held + 32 * MIB <= 256 * MIB, "{held} bytes are held");
    }
    Ok(())
}

/// Has `alloc` take 500 buffers of 1 MiB from `pool`, and then one of 64 MiB again and again.
async fn reuse_a_large_buffer<B, F: Future<Output = Result<B>>>(
    cx: Context,
    pool: Allocator,
    alloc: impl Fn(usize) -> F,
) -> Outcome {
    let mut small = Vec::new();
    for _ in 0..500 {
        small.push(alloc(MIB).await?);
    }
    drop(small);
    drop(alloc(64 * MIB).await?);
    let before = driver_allocations(cx);
    settle().await;
    for round in 1..40 {
        let cached = pool.stats().cached();
        let _large = alloc(64 * MIB).await?;
        assert_eq!(pool.stats().cached() + 64 * MIB, cached, "round {round}");
    }
    assert_eq!(driver_allocations(cx), before);
    Ok(())
}

async fn reuse_device_memory(cx: Context, config: DeviceConfig) -> Outcome {
    let device = cx.configured(config).await?;
    let pool = device.allocator(AllocatorAttributes::new());
    reuse_a_large_buffer(cx, pool, |bytes| unwritten(&device, bytes)).await
}

async fn large_buffer_after_many_small_ones_comes_from_the_cache(cx: Context) -> Outcome {
    reuse_device_memory(cx, lasting().cache_limit(512 * MIB)).await
}

async fn large_buffer_under_a_limit_comes_from_the_cache(cx: Context) -> Outcome {
    reuse_device_memory(cx, lasting().memory_limit(530 * MIB)).await
}

async fn large_pinned_buffer_after_many_small_ones_comes_from_the_cache(cx: Context) -> Outcome {
    let device = cx.configured(lasting().cache_limit(512 * MIB)).await?;
    let pinned = AllocatorAttributes::new()
        .on_host(true)
        .gpu_compatible(true);
    let alloc = |bytes| device.alloc_pinned::<u8>(bytes);
    reuse_a_large_buffer(cx, device.allocator(pinned), alloc).await
}

/// Checks after each step of `load` that the pool holds at most `bound` times its peak, once the
/// frees that are under way have ended. It leaves the pool empty.
async fn check_holdings(device: &Device, load: Load, bound: f64) -> Outcome {
    let (stream, mut slots, mut peak) = (device.stream(), Slots::default(), 0);
    for step in load {
        slots.put(&stream, step).await?;
        peak = device.memory_stats().in_use().max(peak);
        let is_bounded = || device.memory_stats().reserved() as f64 <= bound * peak as f64;
        eventually("the pool is within its bound", is_bounded).await;
    }
    drop(slots);
    Ok(device.trim().await?)
}

async fn many_live_buffers_hold_little_more_than_their_peak(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    check_holdings(&device, many_live(1, 128, 2000, EVEN, 2 * MIB), 1.5).await?;
    check_holdings(&device, many_live(1, 256, 2000, SKEWED, 8 * MIB), 1.5).await
}

async fn growing_buffer_holds_a_small_multiple_of_its_peak(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    check_holdings(&device, growing(64, 8 * MIB, false), 3.0).await
}

async fn steady_load_stops_asking_the_driver(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    let (stream, load) = (device.stream(), many_live(1, 16, 100, SKEWED, 4 * MIB));
    let mut figures = Vec::new();
    for _ in 0..12 {
        let mut slots = Slots::default();
        for &step in &load {
            slots.put(&stream, step).await?;
        }
        drop(slots);
        figures.push((device.memory_stats().cached(), driver_allocations(cx)));
    }
    let is_steady = figures[6..].iter().all(|later| *later == figures[5]);
    assert!(is_steady, "{figures:?}");
    Ok(())
}

async fn neighbours_keep_their_contents_and_merge_when_freed(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    drop(device.alloc_from(vec![9u8; 64 * KIB]).await?);
    let mut parts = Vec::new();
    for value in 0..20u8 {
        let len = 1 + 200 * usize::from(value);
        parts.push(device.stream().alloc_from(vec![value; len]).await?);
    }
    for (value, part) in (0..).zip(&parts) {
        assert_eq!(read(&device, part).await?, vec![value; part.len()]);
    }
    let stats = device.memory_stats();
    assert_eq!((stats.reserved(), stats.cached()), (64 * KIB, 0));
    assert!((1..64 * KIB - stats.in_use()).contains(&stats.largest_free_block()));

    drop(parts);
    let is_merged = || device.memory_stats().largest_free_block() == 64 * KIB;
    eventually("the blocks merge", is_merged).await;
    let whole = device.stream().alloc::<u8>(64 * KIB).await?;
    assert!(read(&device, &whole).await? == [0; 64 * KIB]);
    assert_eq!(device.memory_stats().reserved(), 64 * KIB);
    Ok(())
}

async fn small_buffer_does_not_keep_a_large_segment(cx: Context) -> Outcome {
    let device = cx.device().await?;
    drop(unwritten(&device, 4 * MIB).await?);
    let _sliver = unwritten(&device, KIB).await?;
    device.trim().await?;
    assert_eq!(device.memory_stats().reserved(), KIB);
    Ok(())
}

async fn cache_limit_evicts_what_was_used_longest_ago(cx: Context) -> Outcome {
    let device = cx.configured(lasting().cache_limit(7 * KIB)).await?;
    let mut buffers = Vec::new();
    for kibibytes in [2, 4, 1, 2, 8] {
        buffers.push(unwritten(&device, kibibytes * KIB).await?);
    }
    let cached = Vec::from_iter(buffers.into_iter().map(|buffer| {
        drop(buffer);
        device.memory_stats().cached() / KIB
    }));
    // The last is over the limit by itself, so it leaves the others alone.
    assert_eq!(cached, [2, 6, 7, 7, 7]);
    assert_eq!(device.memory_stats().largest_free_block(), 4 * KIB);

    cx.configured(DeviceConfig::new(0).cache_limit(0)).await?;
    let is_empty = || device.memory_stats().reserved() == 0;
    eventually("a lower limit takes effect", is_empty).await;
    Ok(())
}

async fn idle_memory_goes_back(cx: Context) -> Outcome {
    let after = |timeout| cx.configured(DeviceConfig::new(0).cache_timeout(timeout));
    let device = after(Duration::from_secs(3600)).await?;
    let pinned = AllocatorAttributes::new()
        .on_host(true)
        .gpu_compatible(true);
    let _live = unwritten(&device, KIB).await?;
    drop(unwritten(&device, MIB).await?);
    drop(device.alloc_pinned::<u8>(MIB).await?);

    after(Duration::from_millis(5)).await?;
    eventually("only the live buffer is held", || {
        let pinned = device.allocator(pinned).stats();
        (device.memory_stats().reserved(), pinned.reserved()) == (KIB, 0)
    })
    .await;
    Ok(())
}

async fn mock_keeps_idle_memory(cx: Context) -> Outcome {
    let config = DeviceConfig::new(0).cache_timeout(Duration::ZERO);
    let device = cx.configured(config).await?;
    drop(unwritten(&device, MIB).await?);
    settle().await;
    assert_eq!(device.memory_stats().cached(), MIB);
    Ok(())
}

async fn out_of_memory_message_gives_the_holdings(cx: Context) -> Outcome {
    let device = cx.configured(lasting().memory_limit(16 * KIB)).await?;
    let _live = unwritten(&device, 8 * KIB).await?;
    drop(unwritten(&device, 2 * KIB).await?);
    let words = ["10240 bytes are reserved", "largest free block has 2048"];
    let refused = unwritten(&device, 9 * KIB).await;
    assert_error(refused, ErrorKind::OutOfMemory, &words);
    Ok(())
}

async fn nearly_full_gpu_serves_a_small_request(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    // The driver has less to give than the limit allows, because a request of 1 byte takes 256.
    let mut live = vec![unwritten(&device, MIB - 4 * KIB).await?];
    for _ in 0..16 {
        live.push(unwritten(&device, 1).await?);
    }
    let words = ["1048576 bytes are reserved", "largest free block has 0"];
    assert_error(unwritten(&device, 1).await, ErrorKind::OutOfMemory, &words);

    // Here the driver refuses a whole segment, as it does when another process has the memory.
    live.clear();
    device.trim().await?;
    let _half = unwritten(&device, MIB / 2).await?;
    sim::control().fail_call("cuMemAlloc", 1, cuda_sim::code::OUT_OF_MEMORY);
    let _small = unwritten(&device, KIB).await?;
    assert_eq!(device.memory_stats().reserved(), MIB / 2 + KIB);
    Ok(())
}

async fn free_that_waits_for_the_gpu_holds_up_no_allocation(cx: Context) -> Outcome {
    let device = cx.configured(lasting().cache_limit(MIB)).await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let evicted = unwritten(&device, 2 * MIB).await?;
    drop(unwritten(&device, MIB).await?);
    let items = sim::control().items();
    let mut kernel = trouble.slow_copy(&device.stream(), 1000, &from, &to)?;
    eventually("the kernel runs", || sim::control().items() > items).await;

    drop(evicted);
    eventually("the free has begun", || {
        sim::control().calls("cuMemFree") > 0
    })
    .await;
    let _cached = unwritten(&device, MIB).await?;
    assert_pending(&mut kernel);
    assert!(
        device.memory_stats().reserved() > 3 * MIB,
        "the free has ended"
    );
    Ok(kernel.await?)
}

async fn switch_gives_each_buffer_an_exact_allocation(cx: Context) -> Outcome {
    let device = cx.configured(lasting()).await?;
    drop(unwritten(&device, 5000).await?);
    let mut live = Vec::new();
    for _ in 0..40 {
        live.push(unwritten(&device, 100).await?);
    }
    live.push(unwritten(&device, 5000).await?);
    let held = sim::control().live().device_bytes;
    assert_eq!((driver_allocations(cx), held), (41, 9000));
    Ok(())
}

async fn checked_kernel_cannot_run_into_its_other_argument(cx: Context) -> Outcome {
    let config = lasting().kernel_checks(KernelChecks::Memory);
    let device = cx.configured(config).await?;
    let source = "__global__ void overrun(int* a, int* b) { a[64] = b[0]; }";
    let module = device.load(ModuleSpec::cuda(source)).await?;
    let kernel = module.kernel("overrun").await?;
    drop(unwritten(&device, 4 * KIB).await?);
    let (a, b) = (
        device.alloc::<i32>(64).await?,
        device.alloc::<i32>(64).await?,
    );
    assert_eq!(
        device.memory_stats().reserved(),
        4 * KIB,
        "they share a segment"
    );
    // SAFETY: the check stops the write before it happens.
    let launch = unsafe { device.stream().launch(&kernel, (1, 1), (&a, &b))? };
    assert_error(
        launch.await,
        ErrorKind::DeviceLost,
        &["offset 256 of argument 1"],
    );
    Ok(())
}

/// In every other round the simulated driver is what has run out, and else it is the limit.
async fn small_buffers_use_a_large_segment_when_nothing_else_is_left(cx: Context) -> Outcome {
    let is_driver_short = cx.target == Target::Sim && cx.round % 2 == 1;
    let limit = if is_driver_short { 256 } else { 16 } * MIB;
    let device = cx.configured(lasting().memory_limit(limit)).await?;
    drop(unwritten(&device, 16 * MIB).await?);
    let mut live = vec![unwritten(&device, 2 * MIB).await?];
    if is_driver_short {
        for nth in 1..=100 {
            sim::control().fail_call("cuMemAlloc", nth, cuda_sim::code::OUT_OF_MEMORY);
        }
    }
    for _ in 0..13 {
        live.push(unwritten(&device, MIB).await?);
    }
    assert_eq!(device.memory_stats().reserved(), 16 * MIB);
    Ok(())
}
