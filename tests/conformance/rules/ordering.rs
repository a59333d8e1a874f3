//! Work is queued by the call and runs in call order, polled or not.

use std::task::Poll;

use futures::future::try_join_all;
use stream_executor::{DeviceConfig, ErrorKind};
use tokio::sync::oneshot;

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{
    Gate, Journal, assert_error, assert_pending, other_device, poll_once, read, settle,
};

cases![
    event_that_has_resolved_is_ready_in_every_clone,
    every_kind_of_operation_runs_in_call_order,
    thousands_of_launches_run_in_call_order,
    work_runs_though_no_future_is_polled,
    callbacks_of_both_kinds_run_in_call_order,
    callback_waits_for_the_kernel_before_it,
    futures_can_be_awaited_in_reverse,
    resolved_future_implies_earlier_ones_are_resolved,
    clones_of_a_stream_are_one_queue,
    synchronize_covers_only_what_is_queued,
    idle_stream_synchronizes_and_records,
    event_covers_only_what_was_queued_before_it,
    wait_holds_a_stream_until_the_event,
    one_event_serves_many_waiters,
    stream_can_wait_on_its_own_event,
    event_outlives_its_stream,
    events_order_work_across_platforms,
    chain_of_waits_longer_than_the_native_queues_finishes.rounds(2),
    gated_streams_do_not_use_up_the_native_queues,
];

async fn every_kind_of_operation_runs_in_call_order(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (a, b) = (device.alloc::<u32>(4).await?, device.alloc(4).await?);
    let stream = device.stream();

    let gate = Gate::on(&stream)?;
    stream.fill(&a, 1)?;
    let filled = stream.download(&a)?;
    steps.advance(&stream, &a, 2)?;
    stream.copy_to(&a, &b)?;
    stream.upload(&a, [5, 6, 7, 8])?;
    let copied = stream.download_into(&b, [0; 4])?;
    steps.blend(&stream, &a, &b)?;
    let blended = stream.download(&b)?;
    stream.fill(&b, 0)?;
    gate.open();

    assert_eq!(blended.await?, [5, 6, 7, 8].map(|a| stepped(33, a)));
    assert_eq!(copied.await?, [33; 4]);
    assert_eq!(filled.await?, [1; 4]);
    Ok(())
}

async fn thousands_of_launches_run_in_call_order(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(3).await?;
    let stream = device.stream();
    // All of them become ready at once, which is more than a driver's launch queue holds.
    let gate = Gate::on(&stream)?;
    for salt in 0..5000 {
        steps.advance(&stream, &data, salt)?;
    }
    gate.open();
    assert_eq!(
        stream.download(&data)?.await?,
        [(0..5000).fold(0, stepped); 3]
    );
    Ok(())
}

async fn work_runs_though_no_future_is_polled(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(2).await?;
    let stream = device.stream();
    let (done, finished) = oneshot::channel();

    let _kept = stream.upload(&data, vec![1, 2])?;
    let _also_kept = steps.advance(&stream, &data, 0)?;
    let mut download = stream.download(&data)?;
    let _last = stream.then_do_async_callback(|| async { done.send(()) })?;

    finished.await?;
    assert_eq!(poll_once(&mut download)?, vec![31, 62].into());
    Ok(())
}

async fn callbacks_of_both_kinds_run_in_call_order(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let journal = Journal::default();
    for entry in (0..400).step_by(2) {
        let note = journal.noting(entry);
        stream.then_do_async_callback(|| async {
            tokio::task::yield_now().await;
            note();
        })?;
        stream.then_do_host_callback(journal.noting(entry + 1))?;
    }
    stream.synchronize().await?;
    assert_eq!(journal.entries(), Vec::from_iter(0..400));
    Ok(())
}

async fn callback_waits_for_the_kernel_before_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let stream = device.stream();

    let start = std::time::Instant::now();
    trouble.slow_copy(&stream, 100, &from, &to)?;
    let waited = stream.then_do_host_callback(move || start.elapsed())?;
    assert!(waited.await?.as_millis() >= 95);
    Ok(())
}

async fn futures_can_be_awaited_in_reverse(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let mut downloads = Vec::new();
    for value in 0..100 {
        stream.fill(&data, value)?;
        downloads.push((value, stream.download(&data)?));
    }
    for (value, download) in downloads.into_iter().rev() {
        assert_eq!(download.await?, [value]);
    }
    Ok(())
}

async fn resolved_future_implies_earlier_ones_are_resolved(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (large, small) = (device.alloc::<u32>(1 << 20).await?, device.alloc(1).await?);
    let stream = device.stream();
    for _ in 0..5 {
        let mut earlier = stream.download(&large)?;
        stream.fill(&small, 1u32)?.await?;
        assert!(poll_once(&mut earlier)?.is_ready());
    }
    Ok(())
}

async fn clones_of_a_stream_are_one_queue(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let mut behind = stream.clone().then_do_host_callback(|| ())?;
    settle().await;
    assert_pending(&mut behind);
    gate.open();
    Ok(behind.await?)
}

async fn synchronize_covers_only_what_is_queued(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let first = Gate::on(&stream)?;
    stream.fill(&data, 1)?;
    let mut synchronized = stream.synchronize();
    let _second = Gate::on(&stream)?;

    settle().await;
    assert_pending(&mut synchronized);
    first.open();
    Ok(synchronized.await?)
}

async fn idle_stream_synchronizes_and_records(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (stream, other) = (device.stream(), device.stream());
    stream.synchronize().await?;
    stream.ready().await?;
    let event = stream.record()?;
    other.wait(&event)?;
    other.synchronize().await?;
    assert!(poll_once(&mut event.clone())?.is_ready());
    Ok(())
}

async fn event_covers_only_what_was_queued_before_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(1).await?;
    let (producer, consumer) = (device.stream(), device.stream());
    steps.advance(&producer, &data, 7)?;
    let event = producer.record()?;
    let _gate = Gate::on(&producer)?;

    consumer.wait(&event)?;
    assert_eq!(consumer.download(&data)?.await?, [7]);
    Ok(event.await?)
}

async fn wait_holds_a_stream_until_the_event(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let unrelated = device.alloc::<u32>(1).await?;
    let (producer, consumer) = (device.stream(), device.stream());
    let gate = Gate::on(&producer)?;
    let mut event = producer.record()?;

    let before = consumer.fill(&unrelated, 1)?;
    consumer.wait(&event)?;
    let mut just_the_wait = consumer.synchronize();
    let mut after = consumer.fill(&unrelated, 2)?;
    before.await?;
    settle().await;
    assert_pending(&mut event);
    assert_pending(&mut just_the_wait);
    assert_pending(&mut after);

    gate.open();
    just_the_wait.await?;
    Ok(after.await?)
}

async fn one_event_serves_many_waiters(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let producer = device.stream();
    let journal = Journal::default();
    let gate = Gate::on(&producer)?;
    producer.then_do_host_callback(journal.noting(0))?;
    let event = producer.record()?;

    let mut tasks = Vec::new();
    let mut callbacks = Vec::new();
    for _ in 0..20 {
        tasks.push(tokio::spawn(event.clone()));
        let consumer = device.stream();
        consumer.wait(&event)?;
        callbacks.push(consumer.then_do_host_callback(journal.noting(1))?);
    }
    settle().await;
    gate.open();
    try_join_all(callbacks).await?;
    for task in tasks {
        task.await??;
    }
    assert_eq!(journal.entries(), [[0].as_slice(), &[1; 20]].concat());
    Ok(())
}

async fn stream_can_wait_on_its_own_event(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    stream.fill(&data, 4)?;
    stream.wait(&stream.record()?)?;
    let download = stream.download(&data)?;
    gate.open();
    assert_eq!(download.await?, [4]);
    Ok(())
}

async fn event_outlives_its_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let producer = device.stream();
    let gate = Gate::on(&producer)?;
    let event = producer.record()?;
    drop(producer);

    let consumer = device.stream();
    consumer.wait(&event)?;
    let mut behind = consumer.then_do_host_callback(|| ())?;
    settle().await;
    assert_pending(&mut behind);
    gate.open();
    behind.await?;
    Ok(event.await?)
}

async fn events_order_work_across_platforms(cx: Context) -> Outcome {
    let streams = [cx.device().await?.stream(), other_device().await?.stream()];
    let journal = Journal::default();
    let gate = Gate::on(&streams[0])?;
    for entry in 0..40 {
        let (this, next) = (&streams[entry % 2], &streams[1 - entry % 2]);
        this.then_do_host_callback(journal.noting(entry))?;
        next.wait(&this.record()?)?;
    }
    settle().await;
    assert!(journal.entries().is_empty());
    gate.open();
    streams[0].synchronize().await?;
    assert_eq!(journal.entries(), Vec::from_iter(0..40));
    Ok(())
}

async fn chain_of_waits_longer_than_the_native_queues_finishes(cx: Context) -> Outcome {
    let device = cx
        .configured(DeviceConfig::new(0).lanes(1 + cx.round))
        .await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(200).await?;
    let head = device.stream();
    let gate = Gate::on(&head)?;
    let mut event = head.record()?;
    for index in 0..200 {
        let link = device.stream();
        link.wait(&event)?;
        steps.advance(&link, &data.slice(index..index + 1)?, index as u32)?;
        event = link.record()?;
    }
    gate.open();
    event.await?;
    assert_eq!(read(&device, &data).await?, Vec::from_iter(0..200));
    Ok(())
}

async fn gated_streams_do_not_use_up_the_native_queues(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(2)).await?;
    let data = device.alloc::<u32>(13).await?;
    let mut gates = Vec::new();
    for index in 0..12 {
        let (stream, own) = (device.stream(), data.slice(index..index + 1)?);
        stream.fill(&own, 1)?;
        gates.push(Gate::blocking(&stream)?.reached().await);
        stream.fill(&own, 2)?;
    }
    device.stream().fill(&data.slice(12..)?, 2)?.await?;
    drop(gates);
    assert_eq!(read(&device, &data).await?, [2; 13]);
    Ok(())
}

async fn event_that_has_resolved_is_ready_in_every_clone(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (stream, data) = (device.stream(), device.alloc::<u32>(4).await?);
    for value in 0..1000 {
        stream.fill(&data, value)?;
        let event = stream.record()?;
        event.clone().await?;
        assert!(event.is_done());
        assert!(poll_once(&mut event.clone()).is_ready(), "round {value}");
        assert!(poll_once(&mut stream.synchronize()).is_ready());
    }

    // This event fails at once, but its work cannot retire before the other stream's has.
    let other = device.stream();
    let _gate = Gate::on(&other)?;
    other.fill(&data, 1)?;
    stream.fill(&data, 2)?;
    let event = stream.record()?;
    assert!(!event.is_done());
    stream.cancel();
    assert_error(event.clone().await, ErrorKind::Cancelled, &[]);
    assert!(event.is_done());
    let clone = poll_once(&mut event.clone());
    assert!(matches!(clone, Poll::Ready(Err(_))), "{clone:?}");
    Ok(())
}
