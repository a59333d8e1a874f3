//! A device fault fails the whole device, and every future on it, with the first cause.

use cuda_sim::code;
use stream_executor::{Device, Error, ErrorKind, Result};

use crate::harness::{Context, ON_PURPOSE, Outcome, Target, cases, pocl, sim};
use crate::kernels::{Steps, Trouble, plain_module, stepped};
use crate::support::{
    Gate, Witness, assert_error, assert_pending, failure_of, other_device, read, settle,
};

const INJECTED: &str = "only the simulated driver fails on request";
/// How many launches, copies and fills `each_sticky_error_at_each_position` queues.
const POSITIONS: usize = 5;

cases![
    everything_behind_a_fault_fails_with_its_cause.prepare(pocl::allow_faults),
    loss_can_be_queried_and_awaited.prepare(pocl::allow_faults),
    fault_is_noticed_though_nothing_awaits_it.prepare(pocl::allow_faults),
    lost_device_refuses_every_call.prepare(pocl::allow_faults),
    fault_fails_work_that_is_held_on_other_streams.prepare(pocl::allow_faults),
    fault_wakes_callers_that_wait_for_room.prepare(pocl::allow_faults),
    other_device_goes_on_but_cannot_use_the_lost_one.prepare(pocl::allow_faults),
    panic_after_a_fault_is_one_ordinary_unwind.prepare(pocl::allow_faults),
    nothing_succeeds_once_the_loss_is_known.only(
        &[Target::Host],
        "only Host devices can be lost many times in a process"
    ),
    error_has_the_drivers_own_code.prepare(pocl::allow_faults),
    users_error_of_a_fatal_kind_fails_only_its_stream,
    fault_wakes_a_waiter_behind_a_long_kernel.only(&[Target::Sim], INJECTED),
    each_sticky_error_at_each_position
        .only(&[Target::Sim], INJECTED)
        .rounds(code::STICKY.len() * POSITIONS),
    driver_out_of_memory_fails_only_that_allocation.only(&[Target::Sim], INJECTED),
    cache_gives_way_to_a_module_and_a_launch.only(&[Target::Sim], INJECTED),
    auto_is_host_when_the_gpu_is_full
        .only(&[Target::Sim], INJECTED)
        .prepare(|environment| {
            environment.set("CUDA_SIM_DEVICES", "1");
            Ok(())
        }),
];

/// Faults `device`, and gives the cause.
async fn lose(cx: Context, device: &Device) -> Outcome<Error> {
    let fault = Trouble::load(cx, device).await?.fault(&device.stream())?;
    Ok(assert_error(
        fault.await,
        ErrorKind::DeviceLost,
        &[cx.target.device_name()],
    ))
}

#[track_caller]
fn assert_lost<T>(result: Result<T>, cause: &Error) {
    assert_error(result, ErrorKind::DeviceLost, &[&cause.to_string()]);
}

async fn everything_behind_a_fault_fails_with_its_cause(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (a, b) = (device.alloc::<u32>(4).await?, device.alloc(4).await?);
    let (stream, other) = (device.stream(), device.stream());
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;

    let timer = stream.start_timer()?;
    let fault = trouble.fault(&stream)?;
    let (elapsed, event) = (timer.stop()?, stream.record()?);
    let early_copy = stream.copy_to(&a, &b)?;
    let callback = stream.then_do_host_callback(witness.closure())?;
    let download = stream.download(&b)?;
    other.wait(&event)?;
    let waiter = other.then_do_host_callback(witness.closure())?;
    gate.open().await?;

    let cause = device.lost().await;
    for result in [
        fault.await,
        elapsed.await.map(drop),
        event.await,
        early_copy.await,
        callback.await,
        download.await.map(drop),
        waiter.await,
    ] {
        assert_lost(result, &cause);
    }
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn loss_can_be_queried_and_awaited(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let second_handle = cx.device().await?;
    let watcher = tokio::spawn(async move { second_handle.lost().await });

    Gate::on(&device.stream())?
        .fail("recoverable")
        .await
        .unwrap_err();
    assert_error(
        device.alloc::<u8>(1 << 60).await,
        ErrorKind::OutOfMemory,
        &[],
    );
    settle().await;
    assert!(!device.is_lost() && !watcher.is_finished());

    let error = lose(cx, &device).await?;
    assert!(device.is_lost());
    let cause = watcher.await?;
    assert_lost(Err::<(), _>(error), &cause);
    assert_eq!(device.lost().await.to_string(), cause.to_string());
    Ok(())
}

async fn fault_is_noticed_though_nothing_awaits_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    Trouble::load(cx, &device).await?.fault(&device.stream())?;
    assert_eq!(device.lost().await.kind(), ErrorKind::DeviceLost);
    Ok(())
}

async fn lost_device_refuses_every_call(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(1).await?;
    // This leaves memory in the pool, so that an allocation would need no driver call.
    drop(device.alloc::<u32>(1).await?);
    let idle = device.stream();
    lose(cx, &device).await?;

    let cause = device.lost().await;
    assert_lost(device.alloc::<u32>(1).await, &cause);
    assert_lost(device.alloc_from([1u32]).await, &cause);
    assert_lost(plain_module(&device).await, &cause);
    for stream in [idle, device.stream()] {
        assert_lost(steps.advance(&stream, &data, 1), &cause);
        assert_lost(stream.download(&data), &cause);
        assert_lost(stream.then_do_host_callback(|| ()), &cause);
        assert_lost(failure_of(stream.record()).await, &cause);
        assert_lost(stream.synchronize().await, &cause);
        assert_lost(stream.ready().await, &cause);
    }
    Ok(())
}

async fn fault_fails_work_that_is_held_on_other_streams(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let held = device.stream();
    let witness = Witness::default();
    let gate = Gate::blocking(&held)?.reached().await;
    let upload = held.upload(&data, witness.watch(vec![1]))?;
    let callback = held.then_do_host_callback(witness.closure())?;

    lose(cx, &device).await?;
    gate.open();
    let cause = device.lost().await;
    assert_lost(upload.await, &cause);
    assert_lost(callback.await, &cause);
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn fault_wakes_callers_that_wait_for_room(cx: Context) -> Outcome {
    let limits = stream_executor::QueueLimits::default().stream_operations(1);
    let config = stream_executor::DeviceConfig::new(0).queue_limits(limits);
    let device = cx.configured(config.memory_limit(1 << 20)).await?;
    let stream = device.stream();
    let _gate = Gate::blocking(&stream)?.reached().await;
    stream.fill(&device.alloc::<u8>(1 << 20).await?, 1)?;
    let (mut ready, mut alloc) = (
        Box::pin(stream.ready()),
        Box::pin(device.alloc::<u8>(1 << 20)),
    );
    assert_pending(&mut ready);
    assert_pending(&mut alloc);

    let (ready, alloc, lost) = tokio::join!(ready, alloc, lose(cx, &device));
    lost?;
    assert_error(ready, ErrorKind::DeviceLost, &[]);
    assert_error(alloc, ErrorKind::DeviceLost, &[]);
    Ok(())
}

async fn other_device_goes_on_but_cannot_use_the_lost_one(cx: Context) -> Outcome {
    let (device, other) = (cx.device().await?, other_device().await?);
    let trouble = Trouble::load(cx, &device).await?;
    let (here, there) = (device.alloc::<u32>(1).await?, other.alloc(1).await?);
    let (stream, waiter) = (device.stream(), other.stream());
    let gate = Gate::on(&stream)?;
    trouble.fault(&stream)?;
    waiter.wait(&stream.record()?)?;
    gate.open();

    let cause = device.lost().await;
    assert_lost(waiter.synchronize().await, &cause);
    assert_lost(
        failure_of(other.stream().copy_to(&here, &there)).await,
        &cause,
    );
    other.stream().fill(&there, 2)?;
    assert_lost(
        failure_of(other.stream().copy_to(&there, &here)).await,
        &cause,
    );
    assert!(!other.is_lost());
    assert_eq!(read(&other, &there).await?, [2]);
    Ok(())
}

/// A second panic, in a destructor, would end the process.
async fn panic_after_a_fault_is_one_ordinary_unwind(cx: Context) -> Outcome {
    let task = tokio::spawn(async move {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
        let stream = device.stream();
        let _timer = stream.start_timer()?;
        let _futures = (
            steps.advance(&stream, &data, 1)?,
            stream.download(&data)?,
            stream.record()?,
        );
        lose(cx, &device).await?;
        panic!("{ON_PURPOSE}");
    });
    let ended: Result<Outcome, _> = task.await;
    assert!(ended.is_err_and(|error| error.is_panic()));
    Ok(())
}

async fn fault_wakes_a_waiter_behind_a_long_kernel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let endless = trouble.slow_copy(&device.stream(), 3_600_000, &from, &to)?;
    settle().await;
    sim::control().fault_now(0, code::ILLEGAL_ADDRESS);
    assert_error(endless.await, ErrorKind::DeviceLost, &["700"]);
    Ok(())
}

async fn each_sticky_error_at_each_position(cx: Context) -> Outcome {
    let code = code::STICKY[cx.round / POSITIONS % code::STICKY.len()];
    let position = cx.round % POSITIONS;
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (a, b) = (device.alloc::<u32>(4).await?, device.alloc(4).await?);
    read(&device, &a).await?;
    read(&device, &b).await?;
    let (first, second) = (device.stream(), device.stream());
    let witness = Witness::default();

    // Each operation depends on the one before, so they reach the driver in this order.
    let gate = Gate::on(&first)?;
    let fill = first.fill(&a, 1)?;
    let upload = second.upload(&a.slice(..1)?, [2])?;
    let launch = steps.advance(&first, &a, 3)?;
    let copy = second.copy_to(&a, &b)?;
    let download = second.download(&b)?;
    let callback = second.then_do_host_callback(witness.closure())?;
    sim::control().fault_at(position as u64 + 1, code);
    gate.open();

    let check = |data: Vec<u32>| assert_eq!(data, [2, 1, 1, 1].map(|value| stepped(value, 3)));
    let results = [
        fill.await,
        upload.await.map(drop),
        launch.await,
        copy.await,
        download.await.map(check),
        callback.await,
    ];
    for (index, result) in results.into_iter().enumerate() {
        // Work before the fault may not have been seen to finish, and then it fails too.
        if index >= position || result.is_err() {
            assert_error(
                result,
                ErrorKind::DeviceLost,
                &["cuda:0", &code.to_string()],
            );
        }
    }
    assert!(device.is_lost());
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn driver_out_of_memory_fails_only_that_allocation(cx: Context) -> Outcome {
    let device = cx.device().await?;
    // One refusal is met by trimming and trying again; two in a row are final.
    sim::control().fail_call("cuMemAlloc", 1, code::OUT_OF_MEMORY);
    sim::control().fail_call("cuMemAlloc", 2, code::OUT_OF_MEMORY);
    assert_error(
        device.alloc::<u32>(1024).await,
        ErrorKind::OutOfMemory,
        &["4096"],
    );
    assert!(!device.is_lost());
    assert_eq!(read(&device, &device.alloc_from([1u32]).await?).await?, [1]);
    Ok(())
}

async fn nothing_succeeds_once_the_loss_is_known(cx: Context) -> Outcome {
    for _ in 0..300 {
        let device = other_device().await?;
        let idle = device.stream();
        Trouble::load(cx, &device).await?.fault(&device.stream())?;
        let cause = device.lost().await;
        assert_lost(idle.then_do_host_callback(|| ()), &cause);
        assert_lost(idle.synchronize().await, &cause);
    }
    Ok(())
}

async fn cache_gives_way_to_a_module_and_a_launch(cx: Context) -> Outcome {
    let (device, control) = (cx.device().await?, sim::control());
    let run_short = async |call| -> Outcome {
        drop((
            device.alloc::<u8>(1 << 20).await?,
            device.alloc_pinned::<u8>(1 << 20).await?,
        ));
        control.fail_call(call, 1, code::OUT_OF_MEMORY);
        Ok(())
    };
    run_short("cuModuleLoadDataEx").await?;
    let steps = Steps::load(&device).await?;
    assert_eq!(
        (device.memory_stats().cached(), control.live().pinned_bytes),
        (0, 0)
    );
    let data = device.alloc_from([1u32]).await?;
    run_short("cuLaunchKernel").await?;
    steps.advance(&device.stream(), &data, 2)?;
    assert_eq!(read(&device, &data).await?, [stepped(1, 2)]);
    Ok(())
}

async fn auto_is_host_when_the_gpu_is_full(_: Context) -> Outcome {
    sim::control().fail_call("cuDevicePrimaryCtxRetain", 1, code::OUT_OF_MEMORY);
    assert_eq!(Device::open("auto").await?.to_string(), "host:0");
    sim::control().fail_call("cuDevicePrimaryCtxRetain", 1, code::OUT_OF_MEMORY);
    assert_error(Device::open("gpu").await, ErrorKind::OutOfMemory, &["CUDA"]);
    assert_eq!(Device::open("auto").await?.to_string(), "cuda:0");
    Ok(())
}

async fn error_has_the_drivers_own_code(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let too_long = device
        .stream()
        .upload(&device.alloc::<u8>(1).await?, [0; 2]);
    assert_eq!(too_long.unwrap_err().driver_code(), None);
    if cx.target == Target::Sim {
        sim::control().fail_call("cuMemGetInfo", 1, code::NOT_SUPPORTED);
        assert_eq!(
            device.free_memory().await.unwrap_err().driver_code(),
            Some(801)
        );
    }
    let fault = lose(cx, &device).await?;
    match (cx.target, fault.driver_code()) {
        (Target::Host | Target::Mock, None) | (Target::OpenCl, Some(..0)) => {}
        (Target::Sim | Target::Cuda, Some(code @ 700..720)) => {
            assert!(fault.to_string().contains(&format!("error {code}")));
        }
        (_, code) => panic!("{code:?} for: {fault}"),
    }
    assert_eq!(
        device.alloc::<u8>(1).await.unwrap_err().driver_code(),
        fault.driver_code()
    );
    Ok(())
}

async fn users_error_of_a_fatal_kind_fails_only_its_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let fails = || Err::<(), _>(Error::new(ErrorKind::DeviceLost, "another one is lost"));
    let callback = device.stream().then_try_host_callback(fails)?;
    assert_error(
        callback.await,
        ErrorKind::DeviceLost,
        &["another one is lost"],
    );
    assert_eq!(read(&device, &device.alloc::<u8>(1).await?).await?, [0]);
    Ok(())
}
