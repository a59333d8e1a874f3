//! A device tells what it has not finished, and what that waits for.

use std::time::{Duration, Instant};

use stream_executor::OperationKind::{Callback, Download, Fill, Launch, Replay};
use stream_executor::OperationState::{
    InCallback, Running, WaitsForEarlierWork, WaitsForNativeQueue, WaitsForStream, WaitsForThread,
};
use stream_executor::{DeviceConfig, LaunchDims, ModuleSpec, Result};

use super::{Stuck, until_state};
use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{Trouble, plain};
use crate::support::{Gate, eventually, other_device, settle};

cases![
    each_operation_is_listed_with_what_it_waits_for,
    replay_is_named_by_its_kernels,
    kernel_in_the_midst_of_a_batch_is_the_one_that_runs.only(&[Target::Host], "a GPU cannot tell"),
    long_backlog_is_cut_short_and_keeps_every_stream.only(&[Target::Host], "no driver takes part"),
    counters_tell_running_from_waiting,
];

async fn each_operation_is_listed_with_what_it_waits_for(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).lanes(1).callback_threads(1))
        .await?;
    assert_eq!(
        device.backlog().to_string(),
        format!("{device} has 0 unfinished operations")
    );
    let (spare, other) = (device.alloc::<u32>(1).await?, other_device().await?);
    let stuck = Stuck::on(cx, &device).await?;
    stuck.stream.then_do_host_callback(|| ())?;
    let [calling, capped, reader, crowded, waiter] = [(); 5].map(|()| device.stream());
    let _blocked = Gate::blocking(&calling)?.reached().await;
    capped.then_do_host_callback(|| ())?;
    reader.copy_to(&stuck.output, &other.alloc(4).await?)?;
    crowded.fill(&spare, 1)?;
    let elsewhere = other.stream();
    let _gate = Gate::on(&elsewhere)?;
    waiter.wait(&elsewhere.record()?)?;
    until_state(&crowded, WaitsForNativeQueue).await;

    let backlog = device.backlog();
    let listed = backlog.operations().iter();
    let listed = listed.map(|it| (it.stream(), it.kind(), it.state(), it.awaited_stream()));
    let copy = Some(stream_executor::OperationKind::Copy);
    assert_eq!(
        Vec::from_iter(listed),
        [
            (stuck.stream.id(), Some(Launch), Running, None),
            (stuck.stream.id(), Some(Callback), WaitsForEarlierWork, None),
            (calling.id(), Some(Callback), InCallback, None),
            (capped.id(), Some(Callback), WaitsForThread, None),
            (
                reader.id(),
                copy,
                WaitsForStream,
                Some((device.kind(), 0, stuck.stream.id()))
            ),
            (crowded.id(), Some(Fill), WaitsForNativeQueue, None),
            (
                waiter.id(),
                None,
                WaitsForStream,
                Some((other.kind(), 0, elsewhere.id()))
            ),
        ]
    );
    let first = &backlog.operations()[0];
    assert_eq!(
        (first.label(), first.stream_label()),
        ("slow_copy", Some("stuck"))
    );
    let (dump, name) = (
        backlog.to_string(),
        format!("stream {} \"stuck\" of {device}", stuck.stream.id()),
    );
    for words in [
        "has 7 unfinished",
        "launch of `slow_copy`",
        "running for",
        &format!("waits for {name}"),
    ] {
        assert!(dump.contains(words), "no `{words}` in: {dump}");
    }
    Ok(())
}

async fn replay_is_named_by_its_kernels(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, data) = (
        plain(&device, "advance").await?,
        device.alloc::<u32>(1).await?,
    );
    let mut builder = device.graph();
    for _ in 0..2 {
        // SAFETY: the kernel touches the one element.
        unsafe { builder.launch(&advance, LaunchDims::for_len(1), (1u32, 1u32, &data))? };
    }
    let (graph, stream) = (builder.build().await?, device.stream());
    let _gate = Gate::on(&stream)?;
    stream.replay(&graph)?;
    let backlog = device.backlog();
    let replay = &backlog.operations()[1];
    assert_eq!((replay.kind(), replay.label()), (Some(Replay), "advance"));
    Ok(())
}

async fn kernel_in_the_midst_of_a_batch_is_the_one_that_runs(cx: Context) -> Outcome {
    const SOURCE: &str = "__global__ void quick() {}
        __global__ void spin(volatile unsigned* flag) { while (*flag == 0) {} }";
    let device = cx.device().await?;
    let module = device.load(ModuleSpec::cuda(SOURCE)).await?;
    let (quick, spin) = (module.kernel("quick").await?, module.kernel("spin").await?);
    let (stream, flag) = (device.stream(), device.alloc::<u32>(1).await?);
    let gate = Gate::on(&stream)?;
    // SAFETY: the only element that a kernel touches is `flag`'s.
    unsafe {
        stream.launch(&quick, (1, 1), ())?;
        stream.launch(&spin, (1, 1), (&flag,))?;
        stream.launch(&quick, (1, 1), ())?;
    }
    gate.open();
    eventually("only `spin` is running", || {
        let backlog = device.backlog();
        let running = backlog
            .operations()
            .iter()
            .filter(|it| it.state() == Running);
        running.map(|it| it.label()).eq(["spin"])
    })
    .await;
    Ok(())
}

async fn long_backlog_is_cut_short_and_keeps_every_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (long, short, data) = (
        device.stream(),
        device.stream(),
        device.alloc::<u32>(1).await?,
    );
    let _gate = Gate::on(&long)?;
    Result::<Vec<_>>::from_iter((0..11_000).map(|_| long.fill(&data, 1)))?;
    short.download(&data)?;
    let backlog = device.backlog();
    assert_eq!(backlog.operations().len(), 10_000);
    assert_eq!(backlog.operations()[9_999].kind(), Some(Download));
    let dump = backlog.to_string();
    assert!(
        dump.lines().count() < 12 && dump.contains("\nnot shown: 1099"),
        "{dump}"
    );
    Ok(())
}

async fn counters_tell_running_from_waiting(cx: Context) -> Outcome {
    const KERNEL: Duration = Duration::from_millis(60);
    let (device, start) = (cx.device().await?, Instant::now());
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let (stream, before) = (device.stream(), device.counters());
    assert_eq!(
        (before.oldest_age(), before.longest_running()),
        Default::default()
    );

    let gate = Gate::on(&stream)?.reached().await;
    settle().await;
    let held = device.counters();
    assert_eq!(
        (held.busy_time(), held.longest_running()),
        (before.busy_time(), Duration::ZERO)
    );
    // A Mock's clock stands still while nothing takes time.
    assert!(held.oldest_age() >= Duration::from_millis(25) || cx.target == Target::Mock);
    assert_eq!(held, device.counters());

    trouble.slow_copy(&stream, KERNEL.as_millis() as u32, &from, &to)?;
    let behind = stream.then_do_host_callback(|| ())?;
    gate.open();
    behind.await?;
    let after = device.counters();
    assert!(
        (KERNEL..=start.elapsed() + Duration::from_millis(2))
            .contains(&(after.busy_time() - before.busy_time()))
    );
    assert!(after.queue_wait() - before.queue_wait() >= KERNEL);
    assert_eq!(
        (after.oldest_age(), after.longest_running()),
        Default::default()
    );

    let _stuck = Stuck::on(cx, &device).await?;
    eventually("the hang shows", || {
        device.counters().longest_running() > KERNEL
    })
    .await;
    assert!(device.counters().oldest_age() > KERNEL);
    Ok(())
}
