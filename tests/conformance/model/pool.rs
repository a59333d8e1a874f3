//! A pool spreads items over devices, within a bound, and outlives the loss of one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{StreamExt, TryStreamExt, future, stream};
use stream_executor::{DevicePool, ErrorKind, ModuleSpec, PoolLease, Result};
use tokio::sync::oneshot;

use super::{Several, several};
use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, Trouble, plain_spec, stepped};
use crate::support::{assert_error, assert_pending, other_device, settle};

cases![
    map_keeps_order_uses_every_device_and_stays_within_its_bound
        .needs(crate::harness::Need::Compiler)
        .on_several_devices(),
    unordered_map_gives_quick_items_first,
    item_goes_to_the_least_loaded_device.on_several_devices(),
    lease_is_in_flight_until_its_last_clone_is_dropped.on_several_devices(),
    lost_device_fails_its_items_and_the_rest_go_on
        .on_several_devices()
        .with_faults(),
    failed_item_fails_no_other,
    bad_pool_is_refused,
];

/// What `advance` makes of `number`, and which device did it.
async fn step(on: PoolLease, number: u32) -> Result<(u32, usize)> {
    let (steps, data) = (
        Steps::of(on.module()).await?,
        on.device().alloc_from([number]).await?,
    );
    steps.advance(on.stream(), &data, 1)?;
    Ok((on.stream().download(&data)?.await?[0], on.index()))
}

async fn map_keeps_order_uses_every_device_and_stays_within_its_bound(cx: Context) -> Outcome {
    let (_platform, mut devices) = several(cx).await?;
    devices.push(other_device().await?);
    let pool = DevicePool::new(devices.clone(), plain_spec()).await?;
    assert_eq!(pool.devices(), devices);
    let (taken, bound) = (AtomicUsize::new(0), 2 * devices.len());
    let inputs = stream::iter(0..200).inspect(|_| {
        taken.fetch_add(1, SeqCst);
    });
    let mut results = pool.map(inputs, bound, step)?.enumerate();
    let mut used = vec![false; devices.len()];
    while let Some((given, result)) = results.next().await {
        assert!(taken.load(SeqCst) <= given + bound);
        let (value, index) = result?;
        assert_eq!(value, stepped(given as u32, 1));
        used[index] = true;
    }
    assert_eq!((taken.load(SeqCst), used), (200, vec![true; devices.len()]));
    Ok(())
}

async fn unordered_map_gives_quick_items_first(cx: Context) -> Outcome {
    let pool = DevicePool::new([cx.device().await?], plain_spec()).await?;
    let (open, gate) = oneshot::channel::<()>();
    let mut gate = Some(gate);
    let mut results = pool.map_unordered(stream::iter(0..10), 2, |on, number| {
        let gate = gate.take();
        async move {
            future::OptionFuture::from(gate).await;
            Ok(step(on, number).await?.0)
        }
    })?;
    for number in 1..10 {
        assert_eq!(results.try_next().await?, Some(stepped(number, 1)));
    }
    drop(open);
    assert_eq!(results.try_collect::<Vec<_>>().await?, [stepped(0, 1)]);
    Ok(())
}

async fn item_goes_to_the_least_loaded_device(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let pool = DevicePool::new(devices[..2].to_vec(), plain_spec()).await?;
    let index = |on: PoolLease| future::ok(on.index());
    let held = pool.run(index);
    for _ in 0..5 {
        assert_eq!(pool.run(index).await?, 1);
    }
    assert_eq!(held.await?, 0);
    let turns = [pool.run(index).await?, pool.run(index).await?];
    assert_eq!(turns, [0, 1]);
    Ok(())
}

async fn lease_is_in_flight_until_its_last_clone_is_dropped(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let pool = DevicePool::new(devices[..2].to_vec(), plain_spec()).await?;
    let lease = pool.lease()?;
    let clone = lease.clone();
    assert_eq!(step(lease, 3).await?, (stepped(3, 1), 0));
    for _ in 0..5 {
        assert_eq!(pool.lease()?.index(), 1);
    }
    drop(clone);
    assert_eq!(pool.lease()?.index(), 0);
    Ok(())
}

async fn lost_device_fails_its_items_and_the_rest_go_on(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let pool = DevicePool::new(devices[..2].to_vec(), plain_spec()).await?;
    let lose = async |index: usize| -> Outcome {
        let trouble = Trouble::load(cx, &devices[index]).await?;
        trouble.fault(&devices[index].stream())?.await.unwrap_err();
        Ok(())
    };
    let [mut first, mut second] =
        [(); 2].map(|()| Box::pin(pool.run(|_| future::pending::<Result<()>>())));
    lose(0).await?;
    let cause = devices[0].lost().await.to_string();
    assert_error((&mut first).await, ErrorKind::DeviceLost, &[&cause]);
    settle().await;
    assert_pending(&mut second);

    let results: Vec<_> = pool
        .map(stream::iter(0..20), 4, step)?
        .try_collect()
        .await?;
    assert_eq!(
        results,
        Vec::from_iter((0..20).map(|number| (stepped(number, 1), 1)))
    );

    lose(1).await?;
    assert_error(
        second.await,
        ErrorKind::DeviceLost,
        &[&devices[1].to_string()],
    );
    assert_error(pool.lease(), ErrorKind::DeviceLost, &[]);
    let results: Vec<_> = pool.map(stream::iter(0..3), 2, step)?.collect().await;
    assert_eq!(results.len(), 3);
    results
        .into_iter()
        .for_each(|result| drop(assert_error(result, ErrorKind::DeviceLost, &[])));
    Ok(())
}

async fn failed_item_fails_no_other(cx: Context) -> Outcome {
    let pool = DevicePool::new([cx.device().await?], plain_spec()).await?;
    let results = pool.map(stream::iter(0..6), 3, |on, number| {
        if number % 2 == 1 {
            on.stream().cancel();
        }
        step(on, number)
    })?;
    let kinds: Vec<_> = results
        .map(|result| result.err().map(|error| error.kind()))
        .collect()
        .await;
    assert_eq!(kinds, [None, Some(ErrorKind::Cancelled)].repeat(3));
    Ok(())
}

async fn bad_pool_is_refused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_error(
        DevicePool::new([], plain_spec()).await,
        ErrorKind::InvalidArgument,
        &["at least one"],
    );
    let for_gpus = ModuleSpec::opencl(include_str!("../kernels/plain.cl"));
    let mixed = DevicePool::new([other_device().await?], for_gpus).await;
    assert_error(mixed, ErrorKind::Unsupported, &["OpenCL C", "host:0"]);
    let pool = DevicePool::new([device], plain_spec()).await?;
    assert_error(
        pool.map(stream::iter(0..1), 0, step),
        ErrorKind::InvalidArgument,
        &["in_flight", "0"],
    );
    Ok(())
}
