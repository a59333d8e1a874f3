//! Allocators, pinned memory, limits and statistics.

use cuda_sim::code;
use stream_executor::{Allocation, AllocatorAttributes, DeviceConfig, ErrorKind, HostBuffer};

use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{Steps, stepped};
use crate::support::{Gate, assert_error, assert_same, eventually, other_device, pattern, read};

const COUNTED: &str = "only the simulated driver counts its calls";

cases![
    attributes_choose_the_pool,
    statistics_follow_allocations_and_trim,
    pinned_memory_round_trips_through_a_kernel.needs(crate::harness::Need::Compiler),
    pinned_memory_outlives_its_dropped_future,
    bad_host_allocations_are_refused,
    pinned_transfers_use_no_staging.only(&[Target::Sim], COUNTED),
    repeated_allocation_asks_the_driver_for_no_memory.only(&[Target::Sim], COUNTED),
    pinned_memory_that_a_fault_caught_is_never_reused.only(&[Target::Sim], COUNTED),
];

/// A part of a pinned buffer, in a type that the library knows nothing of.
struct Tail(HostBuffer<u32>);

impl AsRef<[u32]> for Tail {
    fn as_ref(&self) -> &[u32] {
        &self.0[3..]
    }
}

async fn attributes_choose_the_pool(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let allocator = |on_host, gpu| {
        device.allocator(
            AllocatorAttributes::new()
                .on_host(on_host)
                .gpu_compatible(gpu),
        )
    };
    let pools = [
        allocator(false, false),
        allocator(true, true),
        allocator(true, false),
    ];
    for (index, pool) in pools.iter().enumerate() {
        // The second round gets the memory that the first has written.
        for _ in 0..2 {
            let mut allocation = pool.alloc::<u32>(100).await?;
            let in_use = pools.each_ref().map(|pool| pool.stats().in_use());
            assert_eq!(
                in_use,
                std::array::from_fn(|other| if other == index { 400 } else { 0 })
            );
            match &mut allocation {
                Allocation::Device(buffer) if index == 0 => {
                    assert_eq!(read(&device, buffer).await?, [0; 100])
                }
                Allocation::Host(buffer) if index > 0 => {
                    assert_eq!(
                        buffer.is_pinned(),
                        index == 1 && device.kind().is_runnable_on_device()
                    );
                    assert_eq!(**buffer, [0; 100]);
                    buffer.fill(7);
                }
                other => return Err(format!("pool {index} gave {other:?}").into()),
            }
        }
        assert!(pool.stats().cached() >= 400);
        pool.trim().await?;
        assert_eq!(pool.stats().cached(), 0);
    }
    assert!(matches!(
        allocator(false, true).alloc::<u8>(1).await?,
        Allocation::Device(_)
    ));
    Ok(())
}

async fn statistics_follow_allocations_and_trim(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).memory_limit(3 << 20))
        .await?;
    let figures = || {
        let stats = device.memory_stats();
        [
            stats.in_use() >> 20,
            stats.peak() >> 20,
            stats.cached() >> 20,
            stats.limit() >> 20,
            stats.count(),
        ]
    };
    let (one, two) = (
        device.alloc::<u8>(1 << 20).await?,
        device.alloc::<u8>(2 << 20).await?,
    );
    assert_error(
        device.alloc::<u8>(1).await,
        ErrorKind::OutOfMemory,
        &["3145728"],
    );
    assert_eq!(figures(), [3, 3, 0, 3, 2]);
    drop(two);
    assert_eq!(figures(), [1, 3, 2, 3, 1]);
    // The cached block gives way, so that cache and use together stay within the limit.
    let another = device.alloc::<u8>(1 << 20).await?;
    assert_eq!(figures(), [2, 3, 0, 3, 2]);
    drop((one, another));
    assert_eq!(figures(), [0, 3, 2, 3, 0]);
    device.trim().await?;
    assert_eq!(figures(), [0, 3, 0, 3, 0]);
    Ok(())
}

async fn pinned_memory_round_trips_through_a_kernel(cx: Context) -> Outcome {
    let owner = cx.device().await?;
    for (device, len) in [
        (&owner, 0),
        (&owner, 1),
        (&owner, 3 << 19),
        (&other_device().await?, 100),
    ] {
        let (steps, stream) = (Steps::load(device).await?, device.stream());
        let (data, expected) = (device.alloc::<u32>(len).await?, pattern(len, 3));
        let (mut source, target) = (
            owner.alloc_pinned(len).await?,
            owner.alloc_pinned(len).await?,
        );
        source.copy_from_slice(&expected);
        let source = stream.upload(&data, source)?;
        steps.advance(&stream, &data, 9)?;
        let target = stream.download_into(&data, target)?.await?;
        assert_same(
            &target,
            &Vec::from_iter(expected.iter().map(|&value| stepped(value, 9))),
        );
        assert_same(&source.await?, &expected);
    }
    Ok(())
}

async fn pinned_memory_outlives_its_dropped_future(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let pool = device.allocator(
        AllocatorAttributes::new()
            .on_host(true)
            .gpu_compatible(true),
    );
    let (data, stream) = (device.alloc_from([5u32; 64]).await?, device.stream());
    let gate = Gate::on(&stream)?;
    stream.download_into(&data, device.alloc_pinned::<u32>(64).await?)?;
    let canary = device.alloc_pinned::<u32>(64).await?;
    gate.open();
    stream.synchronize().await?;
    assert_eq!(*canary, [0; 64]);
    eventually("the download's memory is freed", || {
        pool.stats().count() == 1
    })
    .await;
    Ok(())
}

async fn bad_host_allocations_are_refused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_error(
        device.alloc_pinned::<u64>(usize::MAX).await,
        ErrorKind::InvalidArgument,
        &["overflows"],
    );
    assert_error(
        device.alloc_pinned::<u8>(1 << 60).await,
        ErrorKind::OutOfMemory,
        &["1152921504606846976"],
    );
    assert_eq!(device.alloc_pinned::<u8>(5).await?.len(), 5);
    Ok(())
}

async fn pinned_transfers_use_no_staging(cx: Context) -> Outcome {
    let (device, control, len) = (cx.device().await?, sim::control(), 3 << 20);
    let (data, stream) = (device.alloc::<u32>(len).await?, device.stream());
    let (mut source, target) = (
        device.alloc_pinned(len + 3).await?,
        device.alloc_pinned(len).await?,
    );
    source[3..].copy_from_slice(&pattern(len, 1));
    stream.upload(&data, Tail(source))?;
    assert_same(
        &stream.download_into(&data, target)?.await?,
        &pattern(len, 1),
    );
    let calls = ["cuMemHostAlloc", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"]
        .map(|name| control.calls(name));
    assert_eq!(calls, [2, 1, 1]);
    Ok(())
}

async fn repeated_allocation_asks_the_driver_for_no_memory(cx: Context) -> Outcome {
    let (device, control) = (cx.device().await?, sim::control());
    for _ in 0..50 {
        drop((
            device.alloc::<u8>(12_345).await?,
            device.alloc_pinned::<u8>(12_345).await?,
        ));
    }
    let calls = ["cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemFreeHost"]
        .map(|name| control.calls(name));
    assert_eq!(calls, [1, 0, 1, 0]);
    device.trim().await?;
    assert_eq!(
        (control.live().device_bytes, control.live().pinned_bytes),
        (0, 0)
    );
    Ok(())
}

async fn pinned_memory_that_a_fault_caught_is_never_reused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let pool = device.allocator(
        AllocatorAttributes::new()
            .on_host(true)
            .gpu_compatible(true),
    );
    let (data, target) = (
        device.alloc::<u32>(64).await?,
        device.alloc_pinned::<u32>(64).await?,
    );
    sim::control().fault_at(1, code::ILLEGAL_ADDRESS);
    assert_error(
        device.stream().download_into(&data, target)?.await,
        ErrorKind::DeviceLost,
        &[],
    );
    eventually("the download is retired", || pool.stats().count() == 0).await;
    assert_eq!(pool.stats().cached(), 0);
    Ok(())
}
