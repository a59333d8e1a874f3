//! Once a device is abandoned, nothing waits for it, and nothing meets what it may still be doing.

use futures::future::join_all;
use stream_executor::{DeviceConfig, Error, ErrorKind, OperationState, Result, StreamConfig};

use super::{Stuck, until_state};
use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::kernels::{Steps, Trouble};
use crate::model::{Several, several};
use crate::support::{
    Gate, Witness, assert_error, assert_pending, eventually, failure_of, other_device, read, settle,
};

cases![
    every_future_behind_a_stuck_kernel_fails_with_the_reason,
    blocked_callback_is_not_waited_for,
    destructor_that_never_returns_is_not_waited_for
        .except(&[Target::Mock], "it would block the runtime"),
    forced_shutdown_returns_though_every_native_queue_is_stuck,
    calls_that_wait_for_the_whole_gpu_fail
        .only(&[Target::Sim], "only CUDA's frees wait")
        .env("CUDA_SIM_DRAINING", "true"),
    submitter_that_is_stuck_in_the_driver_is_not_waited_for
        .only(&[Target::Sim], "only this driver's queue is known to fill")
        .prepare(shallow_queues),
    kernel_that_ends_after_all_changes_nothing,
    lost_device_can_be_abandoned.only(&[Target::Host], "a fault stops a GPU's other kernels"),
    other_device_fails_only_what_depends_on_it,
    skipped_work_still_keeps_order_on_other_devices,
    peer_memory_that_stuck_work_uses_is_in_quarantine.on_several_devices(),
    allocation_does_not_wait_for_memory_that_stuck_work_has.on_several_devices(),
    copy_that_another_device_makes_within_it_fails.only(
        &[Target::Mock],
        "only a Mock's copies can be made to take long"
    ),
    failure_domain_is_abandoned_together.on_several_devices(),
];

const REASON: &str = "the operator gave up";

#[track_caller]
fn assert_abandoned<T>(result: Result<T>) -> Error {
    assert_error(result, ErrorKind::DeviceLost, &["abandoned", REASON])
}

fn shallow_queues(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_QUEUE_DEPTH", "2");
    Ok(())
}

async fn every_future_behind_a_stuck_kernel_fails_with_the_reason(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, witness) = (Steps::load(&device).await?, Witness::default());
    let Stuck {
        stream,
        launch,
        output,
    } = Stuck::on(cx, &device).await?;
    let behind = steps.advance(&stream, &output, 1)?;
    let upload = stream.upload(&output, witness.watch(vec![0; 4]))?;
    let callback = stream.then_do_host_callback(witness.closure())?;
    let (event, reader) = (stream.record()?, device.stream().download(&output)?);
    stream.keep(witness.watch(()));

    device.abandon(REASON);
    assert_abandoned(device.fault().map_or(Ok(()), Err));
    assert_abandoned(launch.await);
    assert_abandoned(behind.await);
    assert_abandoned(upload.await);
    assert_abandoned(callback.await);
    assert_abandoned(event.await);
    assert_abandoned(reader.await);
    assert_abandoned(stream.synchronize().await);
    assert_abandoned(device.alloc::<u32>(1).await);
    eventually("nothing is left", || {
        device.backlog().operations().is_empty()
    })
    .await;
    // The upload's data may be with the stuck thread.
    eventually("the values are dropped", || witness.drops() >= 2).await;
    let counters = device.counters();
    assert_eq!(
        (counters.queued(), counters.in_flight(), witness.calls()),
        (0, 0, 0)
    );
    Ok(())
}

async fn blocked_callback_is_not_waited_for(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let witness = Witness::default();
    let value = witness.watch(());
    let callback = stream.then_do_host_callback(move || (released.recv(), value))?;
    until_state(&stream, OperationState::InCallback).await;
    stream.device().abandon(REASON);
    assert_abandoned(callback.await);
    drop(release);
    witness.all_dropped().await;
    Ok(())
}

/// Such a one might free something on the GPU that is stuck.
async fn destructor_that_never_returns_is_not_waited_for(cx: Context) -> Outcome {
    struct Endless;
    impl Drop for Endless {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let platform = cx.platform().await?;
    let device = platform.device(0).await?;
    let stuck = Stuck::on(cx, &device).await?;
    stuck.stream.keep(Endless);
    let endless = Endless;
    let skipped = stuck.stream.then_do_host_callback(move || drop(endless))?;
    device.abandon(REASON);
    assert_abandoned(stuck.launch.await);
    assert_abandoned(skipped.await);
    Ok(platform.force_shutdown().await?)
}

async fn forced_shutdown_returns_though_every_native_queue_is_stuck(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let device = platform.device(DeviceConfig::new(0).lanes(2)).await?;
    let (trouble, from) = (Trouble::load(cx, &device).await?, device.alloc(1).await?);
    let to = device.alloc(4).await?;
    let hang = |at| trouble.hang(&device.stream(), &from, &to.slice(at..=at)?);
    let launches = Result::<Vec<_>>::from_iter((0..4).map(hang))?;
    eventually("both are taken", || device.counters().in_flight() == 2).await;
    settle().await;
    let mut shutdown = Box::pin(platform.force_shutdown());
    settle().await;
    assert_pending(&mut shutdown);
    device.abandon(REASON);
    shutdown.await?;
    assert!(join_all(launches).await.iter().all(Result::is_err));
    Ok(())
}

async fn calls_that_wait_for_the_whole_gpu_fail(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let (cached, steps) = (
        device.alloc::<u8>(8 << 20).await?,
        Steps::load(&device).await?,
    );
    let _stuck = Stuck::on(cx, &device).await?;
    // A launch counts as running from just before the driver has it.
    let is_launched = || sim::control().calls("cuLaunchKernel") > 0;
    eventually("the driver has the kernel", is_launched).await;
    drop(cached);
    let mut trims = Box::pin(join_all((0..200).map(|_| device.trim())));
    assert_pending(&mut trims);
    eventually("a free has begun", || {
        sim::control().calls("cuMemFree_v2") > 0
    })
    .await;
    settle().await;
    assert_pending(&mut trims);
    assert!(device.counters().memory().reserved() > 8 << 20);
    // There are more of them than a device has threads for its calls.
    assert_eq!(read(&other, &other.alloc::<u8>(1).await?).await?, [0]);
    device.abandon(REASON);
    trims
        .await
        .into_iter()
        .for_each(|trim| drop(assert_abandoned(trim)));

    let unloads = sim::control().calls("cuModuleUnload");
    drop(steps);
    settle().await;
    assert_eq!(sim::control().calls("cuModuleUnload"), unloads);
    Ok(())
}

async fn submitter_that_is_stuck_in_the_driver_is_not_waited_for(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let stuck = Stuck::on(cx, &device).await?;
    let before = sim::control().calls("cuLaunchKernel");
    let advance = |_| steps.advance(&stuck.stream, &stuck.output, 1);
    let launches = Result::<Vec<_>>::from_iter((0..10).map(advance))?;
    settle().await;
    assert!(sim::control().calls("cuLaunchKernel") < before + 10);
    device.abandon(REASON);
    join_all(launches)
        .await
        .into_iter()
        .for_each(|launch| drop(assert_abandoned(launch)));
    assert_abandoned(stuck.launch.await);
    Ok(())
}

async fn kernel_that_ends_after_all_changes_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc_from([7; 4]).await?, device.alloc(4).await?);
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let (launch, never) = (
        trouble.slow_copy(&stream, 100, &from, &to)?,
        Gate::on(&stream)?,
    );
    gate.open().await?;
    eventually("it has begun", || device.counters().in_flight() == 1).await;
    device.abandon(REASON);
    let late = launch.await;
    assert_abandoned(never.open().await);
    drop((from, to, trouble, stream));
    // The simulated driver and the sanitizers would report its memory or its module being freed.
    tokio::time::sleep(std::time::Duration::from_millis(150)).await;
    eventually("its thread lets go", || device.memory_stats().count() == 0).await;
    assert!(late.is_ok() || device.memory_stats().cached() == 0);
    assert_eq!(device.counters().in_flight(), 0);
    Ok(())
}

async fn lost_device_can_be_abandoned(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let mut stuck = Stuck::on(cx, &device).await?;
    let fault = Trouble::load(cx, &device)
        .await?
        .fault(&device.stream())?
        .await;
    let fault = assert_error(fault, ErrorKind::DeviceLost, &["`fault`"]);
    settle().await;
    assert_pending(&mut stuck.launch);
    device.abandon(REASON);
    assert_error(
        stuck.launch.await,
        ErrorKind::DeviceLost,
        &[&fault.to_string()],
    );
    Ok(())
}

async fn other_device_fails_only_what_depends_on_it(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let (copied, shared) = (other.alloc(4).await?, other.alloc_from([5; 4]).await?);
    let stuck = Stuck::on(cx, &device).await?;
    let copy = other.stream().copy_to(&stuck.output, &copied)?;
    let waiter = other.stream();
    waiter.wait(&stuck.stream.record()?)?;
    let waited = waiter.then_do_host_callback(|| ())?;
    // The fill waits for a read that will never run.
    stuck.stream.then_do_host_callback(|| ())?;
    stuck.stream.copy_to(&shared, &stuck.output)?;
    let fill = other.stream().fill(&shared, 6)?;

    device.abandon(REASON);
    assert_abandoned(copy.await);
    assert_abandoned(waited.await);
    fill.await?;
    assert!(assert_abandoned(read(&other, &copied).await).is_poison());
    other.stream().copy_to(&shared, &copied)?;
    assert_eq!(read(&other, &copied).await?, [6; 4]);
    Ok(())
}

async fn skipped_work_still_keeps_order_on_other_devices(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let (data, first) = (other.alloc::<u32>(4).await?, other.stream());
    let gate = Gate::on(&first)?;
    first.fill(&data, 1)?;
    let stuck = Stuck::on(cx, &device).await?;
    let skipped = stuck.stream.copy_to(&stuck.output, &data)?;
    let mut last = other.stream().fill(&data, 2)?;
    device.abandon(REASON);
    assert_abandoned(skipped.await);
    settle().await;
    assert_pending(&mut last);
    gate.open();
    assert_eq!(read(&other, &data).await?, [2; 4]);
    Ok(())
}

async fn peer_memory_that_stuck_work_uses_is_in_quarantine(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let (device, peer) = (devices[0].clone(), devices[1].clone());
    let (input, output) = (peer.alloc_from([5; 4]).await?, peer.alloc(4).await?);
    let stuck = Stuck::using(cx, &device, &input, output).await?;
    let queued_before = peer.stream().fill(&stuck.output, 1)?;
    device.abandon(REASON);

    let words = ["may still use", REASON];
    assert_error(queued_before.await, ErrorKind::DeviceLost, &words);
    assert_error(
        failure_of(peer.stream().fill(&stuck.output, 1)).await,
        ErrorKind::DeviceLost,
        &words,
    );
    assert_eq!(read(&peer, &input).await?, [5; 4]);
    assert_error(
        failure_of(peer.stream().fill(&input, 1)).await,
        ErrorKind::DeviceLost,
        &words,
    );

    let address = stuck.output.device_ptr();
    drop((stuck, input));
    let fresh = peer.alloc_from([9; 4]).await?;
    assert!(address.is_none() || fresh.device_ptr() != address);
    assert_eq!(read(&peer, &fresh).await?, [9; 4]);
    Ok(())
}

async fn allocation_does_not_wait_for_memory_that_stuck_work_has(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let peer = platform
        .device(DeviceConfig::new(1).memory_limit(1 << 20))
        .await?;
    let (input, output) = (devices[0].alloc(4).await?, peer.alloc(200 << 10).await?);
    drop(Stuck::using(cx, &devices[0], &input, output).await?);
    let patient = peer.stream_with(StreamConfig::new().wait_for_memory(true));
    let mut waits = Box::pin(futures::future::join(
        peer.alloc::<u8>(300 << 10),
        patient.alloc::<u8>(300 << 10),
    ));
    assert_pending(&mut waits);
    devices[0].abandon(REASON);
    let (first, second) = waits.await;
    Ok(first.and(second).map(drop)?)
}

async fn copy_that_another_device_makes_within_it_fails(_: Context) -> Outcome {
    let mock = stream_executor::Mock::builder()
        .devices(2)
        .host_bandwidth(1)
        .build()?;
    let (device, other) = (mock.device(0).await?, mock.device(1).await?);
    let (from, to) = (device.alloc::<u32>(1000).await?, other.alloc(1000).await?);
    let stream = other.stream();
    let copy = stream.copy_to(&from, &to)?;
    until_state(&stream, OperationState::Running).await;
    device.abandon(REASON);
    assert_abandoned(copy.await);
    assert_abandoned(stream.synchronize().await);
    Ok(other
        .stream()
        .fill(&other.alloc::<u32>(1).await?, 1)?
        .await?)
}

async fn failure_domain_is_abandoned_together(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.share_failure_domain(&[0, 1]).await?;
    let stuck = Stuck::on(cx, &devices[1]).await?;
    devices[0].abandon(REASON);
    assert!(
        assert_abandoned(stuck.launch.await)
            .to_string()
            .contains("failure domain")
    );
    assert!(devices[2..].iter().all(|device| !device.is_lost()));
    Ok(platform.force_shutdown().await?)
}
