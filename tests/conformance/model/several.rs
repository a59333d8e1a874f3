//! Order, overlap and failure across devices.

use std::sync::{Arc, Barrier, Mutex};

use cuda_sim::code;
use futures::future::try_join_all;
use stream_executor::{
    Device, DeviceConfig, ErrorKind, LaunchShape, ModuleSpec, Priority, StreamConfig,
};
use tokio::sync::mpsc;

use super::{Several, several, uneven_links};
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{
    Gate, Journal, Witness, assert_error, assert_pending, failure_of, pattern, read, settle,
};

cases![
    work_on_one_device_finishes_while_another_is_gated.on_several_devices(),
    event_orders_work_across_devices.on_several_devices(),
    chain_of_copies_and_kernels_needs_no_explicit_wait.on_several_devices(),
    cancelled_producer_poisons_a_copy_on_another_device.on_several_devices(),
    fault_reaches_only_what_depends_on_the_lost_device
        .on_several_devices()
        .with_faults(),
    fault_at_any_point_of_a_copy_is_never_a_false_ok
        .only(&[Target::Sim], "only the simulated driver fails on request")
        .prepare(uneven_links)
        .rounds(16),
    current_device_follows_its_task.on_several_devices(),
    forced_shutdown_cancels_what_has_not_started.except(&[Target::Mock], Target::FRESH),
    urgent_stream_gets_the_next_native_queue
        .only(&[Target::Host], "it needs Rust kernels that block"),
    streams_of_every_priority_share_native_queues_and_stay_ordered,
    label_names_the_stream_in_errors,
];

async fn work_on_one_device_finishes_while_another_is_gated(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let queue = async |device: &Device| -> Outcome<_> {
        let (steps, data) = (
            Steps::load(device).await?,
            device.alloc_from([1u32; 4]).await?,
        );
        let stream = device.stream();
        let gate = Gate::on(&stream)?.reached().await;
        steps.advance(&stream, &data, 2)?;
        Ok((gate, stream.download(&data)?))
    };
    let (held, mut first) = queue(&devices[0]).await?;
    let (free, second) = queue(&devices[1]).await?;
    free.open();
    assert_eq!(second.await?, [stepped(1, 2); 4]);
    assert_pending(&mut first);
    held.open();
    assert_eq!(first.await?, [stepped(1, 2); 4]);
    Ok(())
}

async fn event_orders_work_across_devices(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let (first, second, journal) = (devices[0].stream(), devices[1].stream(), Journal::default());
    let gate = Gate::on(&first)?;
    first.then_do_host_callback(journal.noting(1))?;
    second.wait(&first.record()?)?;
    let mut after = second.then_do_host_callback(journal.noting(2))?;
    settle().await;
    assert_pending(&mut after);
    gate.open();
    after.await?;
    assert_eq!(journal.entries(), [1, 2]);
    Ok(())
}

async fn chain_of_copies_and_kernels_needs_no_explicit_wait(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    let mut stages = Vec::new();
    for device in &devices {
        stages.push((
            device,
            Steps::load(device).await?,
            device.alloc::<u32>(500).await?,
        ));
    }
    for _ in 0..2 {
        let mut expected = pattern(500, 1);
        let first = devices[0].stream();
        let gate = Gate::on(&first)?;
        first.upload(&stages[0].2, expected.clone())?;
        for salt in 0..12 {
            let (device, steps, data) = &stages[salt % stages.len()];
            let (next, _, target) = &stages[(salt + 1) % stages.len()];
            steps.advance(&device.stream(), data, salt as u32)?;
            next.stream().copy_to(data, target)?;
            expected
                .iter_mut()
                .for_each(|value| *value = stepped(*value, salt as u32));
        }
        let (last, _, data) = &stages[12 % stages.len()];
        let result = last.stream().download(data)?;
        gate.open();
        assert_eq!(result.await?, expected);
        platform.enable_peer_access().await?;
    }
    Ok(())
}

async fn cancelled_producer_poisons_a_copy_on_another_device(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    let (src, dst) = (
        devices[0].alloc::<u32>(4).await?,
        devices[1].alloc::<u32>(4).await?,
    );
    let producer = devices[0].stream();
    let _gate = Gate::on(&producer)?;
    producer.fill(&src, 1)?;
    let copy = devices[1].stream().copy_to(&src, &dst)?;
    producer.cancel();
    assert_error(copy.await, ErrorKind::Cancelled, &[]);
    assert_error(read(&devices[1], &dst).await, ErrorKind::Cancelled, &[]);
    devices[1].stream().fill(&dst, 2)?;
    assert_eq!(read(&devices[1], &dst).await?, [2; 4]);
    Ok(())
}

async fn fault_reaches_only_what_depends_on_the_lost_device(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    platform.enable_peer_access().await?;
    let (src, dst) = (
        devices[0].alloc::<u32>(4).await?,
        devices[1].alloc::<u32>(8).await?,
    );
    let (trouble, doomed) = (Trouble::load(cx, &devices[0]).await?, devices[0].stream());
    let gate = Gate::on(&doomed)?;
    trouble.fault(&doomed)?;
    doomed.fill(&src, 1)?;
    let copy = devices[1].stream().copy_to(&src, &dst.slice(..4)?)?;
    gate.open();
    assert_error(
        copy.await,
        ErrorKind::DeviceLost,
        &[&devices[0].to_string()],
    );
    assert!(!devices[1].is_lost());
    assert_eq!(read(&devices[1], &dst.slice(4..)?).await?, [0; 4]);
    assert_error(platform.device(0).await, ErrorKind::DeviceLost, &[]);
    Ok(())
}

/// Rounds cover each route, and each piece's download and upload.
async fn fault_at_any_point_of_a_copy_is_never_a_false_ok(cx: Context) -> Outcome {
    let (platform, devices) = several(cx).await?;
    if cx.round % 2 == 1 {
        platform.enable_peer_access().await?;
    }
    let data = pattern(3 << 19, 1);
    let (src, dst) = (
        devices[0].alloc_from(data.clone()).await?,
        devices[1].alloc(data.len()).await?,
    );
    let (control, nth) = (sim::control(), cx.round as u64 % 16 / 2 + 1);
    let before = control.items();
    control.fault_at(nth, code::ILLEGAL_ADDRESS);
    let copied = failure_of(devices[2].stream().copy_to(&src, &dst)).await;
    if control.items() - before >= nth {
        assert_error(copied, ErrorKind::DeviceLost, &[]);
        assert_error(read(&devices[1], &dst).await, ErrorKind::DeviceLost, &[]);
    } else {
        copied?;
    }
    assert!(!devices[2].is_lost());
    Ok(())
}

async fn current_device_follows_its_task(cx: Context) -> Outcome {
    let (_platform, devices) = several(cx).await?;
    assert_error(
        Device::current(),
        ErrorKind::InvalidArgument,
        &["Device::scope"],
    );
    assert_error(
        devices[0].make_current(),
        ErrorKind::InvalidArgument,
        &["Device::scope"],
    );
    let tasks = (0..32).map(|task| {
        let pair = [devices[task % 2].clone(), devices[1 - task % 2].clone()];
        tokio::spawn(pair[0].clone().scope(async move {
            for turn in 0..20 {
                let buffer = Device::current()?.alloc::<u8>(1).await?;
                tokio::task::yield_now().await;
                assert_eq!(Device::current()?, pair[turn % 2]);
                // Only the buffer's own device takes this.
                Device::current()?.stream().fill(&buffer, 1)?.await?;
                let inner = pair[1 - turn % 2]
                    .scope(async { Device::current() })
                    .await?;
                assert_ne!(inner, Device::current()?);
                inner.make_current()?;
            }
            Ok::<_, stream_executor::Error>(())
        }))
    });
    for task in Vec::from_iter(tasks) {
        task.await??;
    }
    Ok(())
}

async fn forced_shutdown_cancels_what_has_not_started(cx: Context) -> Outcome {
    let (platform, bystander) = (cx.platform().await?, cx.device().await?.stream());
    let (device, witness) = (platform.device(0).await?, Witness::default());
    let (running, waiting) = (device.stream(), device.stream());
    let started = Gate::blocking(&running)?.reached().await;
    let _aborted = Gate::on(&waiting)?.reached().await;
    let behind = [
        running.then_do_host_callback(witness.closure())?,
        waiting.then_do_host_callback(witness.closure())?,
    ];
    let elsewhere = Gate::on(&bystander)?;

    let mut shutdown = Box::pin(platform.force_shutdown());
    assert_error(device.alloc::<u8>(1).await, ErrorKind::Shutdown, &[]);
    for skipped in behind {
        assert_error(skipped.await, ErrorKind::Cancelled, &[]);
    }
    assert_pending(&mut shutdown);
    started.open().await?;
    shutdown.await?;
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(elsewhere.open().await?)
}

/// Rust kernels can hold a native queue until told, and tell when they run.
async fn urgent_stream_gets_the_next_native_queue(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (order, (enter, mut entered)) =
        (Arc::new(Mutex::new(Vec::new())), mpsc::unbounded_channel());
    let (turnstile, seen) = (Arc::new(Barrier::new(2)), order.clone());
    let held = turnstile.clone();
    let hold = ModuleSpec::rust("hold", move |_: LaunchShape| {
        enter.send(()).ok();
        held.wait();
    });
    let note = ModuleSpec::rust("note", move |_: LaunchShape, index: usize| {
        seen.lock().unwrap().push(index)
    });
    let module = device.load(hold.with(note)).await?;
    let (hold, note) = (module.kernel("hold").await?, module.kernel("note").await?);

    // SAFETY: the kernel touches no buffer.
    unsafe { device.stream().launch(&hold, (1, 1), ())? };
    entered.recv().await;
    let mut launches = Vec::new();
    for (index, priority) in [Priority::Low, Priority::Normal, Priority::High]
        .into_iter()
        .enumerate()
    {
        let stream = device.stream_with(StreamConfig::new().priority(priority));
        let gate = Gate::on(&stream)?;
        // SAFETY: as above.
        launches.push(unsafe { stream.launch(&note, (1, 1), (index,))? });
        // The launch is waiting for a native queue by the time that the callback before it
        // resolves.
        gate.open().await?;
    }
    launches.pop().expect("the last is `High`").await?;
    turnstile.wait();
    try_join_all(launches).await?;
    assert_eq!(*order.lock().unwrap(), [2, 1, 0]);
    Ok(())
}

async fn streams_of_every_priority_share_native_queues_and_stay_ordered(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(2)).await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc::<u32>(4).await?);
    let mut expected = 0;
    for (salt, priority) in (0..30).zip(
        [Priority::Low, Priority::High, Priority::Normal]
            .into_iter()
            .cycle(),
    ) {
        let stream = device.stream_with(StreamConfig::new().priority(priority));
        assert_eq!(stream.priority(), priority);
        steps.advance(&stream, &data, salt)?;
        expected = stepped(expected, salt);
    }
    assert_eq!(read(&device, &data).await?, [expected; 4]);
    Ok(())
}

async fn label_names_the_stream_in_errors(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stream = device.stream_with(StreamConfig::new().label("decode"));
    assert_eq!(
        (stream.label(), device.stream().label()),
        (Some("decode"), None)
    );
    let refused = stream.upload(&device.alloc::<u8>(2).await?, [1u8]);
    assert_error(
        refused,
        ErrorKind::InvalidArgument,
        &["upload", cx.target.device_name(), "\"decode\""],
    );
    Ok(())
}
