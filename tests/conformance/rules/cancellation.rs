//! `cancel` fails the stream and skips what has not started. What has started keeps its outcome.

use stream_executor::{ErrorKind, Stream};
use tokio::sync::oneshot;

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{
    Gate, Witness, assert_error, assert_pending, assert_same, eventually, pattern, read, settle,
};

cases![
    cancel_skips_queued_work_and_poisons_its_output,
    cancel_fails_an_idle_stream_and_no_other,
    cancel_aborts_a_running_async_callback,
    running_host_callback_keeps_its_value,
    finished_work_keeps_its_result,
    cancel_frees_a_stream_that_waits_on_another,
    cancel_fails_those_that_wait_on_the_stream,
    cancelled_writer_does_not_let_the_next_overtake_the_one_before,
    cancelled_writer_does_not_let_the_next_overtake_a_running_kernel,
    outcomes_of_a_racing_cancel_match_the_data,
    cancel_during_a_large_transfer_gives_all_or_an_error,
    callback_can_cancel_its_own_stream,
    cancel_gives_back_memory_and_closures,
    cancel_that_stops_a_batch_before_its_first_operation_strands_nothing.rounds(6),
];

async fn cancel_skips_queued_work_and_poisons_its_output(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let witness = Witness::default();
    let gate = Gate::blocking(&stream)?.reached().await;
    let fill = stream.fill(&data, 1)?;
    let callback = stream.then_do_host_callback(witness.closure())?;
    let (event, synchronized) = (stream.record()?, stream.synchronize());

    stream.cancel();
    gate.open();
    for result in [fill.await, callback.await, event.await, synchronized.await] {
        assert_error(result, ErrorKind::Cancelled, &[]);
    }
    assert_error(read(&device, &data).await, ErrorKind::Cancelled, &[]);
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn cancel_fails_an_idle_stream_and_no_other(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let (stream, bystander) = (device.stream(), device.stream());
    let gate = Gate::on(&bystander)?;
    stream.clone().cancel();
    stream.cancel();
    assert_error(stream.fill(&data, 1), ErrorKind::Cancelled, &[]);
    assert_error(stream.synchronize().await, ErrorKind::Cancelled, &[]);
    assert_error(stream.record()?.await, ErrorKind::Cancelled, &[]);
    gate.open().await?;
    assert_eq!(bystander.download(&data)?.await?, [0]);
    Ok(())
}

async fn cancel_aborts_a_running_async_callback(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let witness = Witness::default();
    let (enter, entered) = oneshot::channel();
    let held = witness.watch(());
    let callback = stream.then_do_async_callback(|| async move {
        let _held = held;
        enter.send(()).ok();
        std::future::pending::<()>().await;
    })?;
    entered.await?;
    stream.cancel();
    assert_error(callback.await, ErrorKind::Cancelled, &[]);
    witness.all_dropped().await;
    Ok(())
}

async fn running_host_callback_keeps_its_value(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let streams = [device.stream(), device.stream()];
    let succeeding = Gate::blocking(&streams[0])?.reached().await;
    let failing = Gate::blocking(&streams[1])?.reached().await;
    streams.iter().for_each(|stream| stream.cancel());
    succeeding.open().await?;
    assert_error(
        failing.fail("its own").await,
        ErrorKind::Callback,
        &["its own"],
    );
    Ok(())
}

async fn finished_work_keeps_its_result(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let (fill, download, event) = (
        stream.fill(&data, 1)?,
        stream.download(&data)?,
        stream.record()?,
    );
    stream.synchronize().await?;
    stream.cancel();
    fill.await?;
    event.await?;
    assert_eq!(download.await?, [1]);
    assert_eq!(read(&device, &data).await?, [1]);
    Ok(())
}

async fn cancel_frees_a_stream_that_waits_on_another(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let (producer, by_event, by_conflict) = (device.stream(), device.stream(), device.stream());
    let gate = Gate::on(&producer)?;
    producer.fill(&data, 1)?;
    by_event.wait(&producer.record()?)?;
    let (callback, download) = (
        by_event.then_do_host_callback(|| ())?,
        by_conflict.download(&data)?,
    );

    by_event.cancel();
    by_conflict.cancel();
    assert_error(callback.await, ErrorKind::Cancelled, &[]);
    assert_error(download.await, ErrorKind::Cancelled, &[]);
    gate.open();
    assert_eq!(producer.download(&data)?.await?, [1]);
    Ok(())
}

async fn cancel_fails_those_that_wait_on_the_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (producer, consumer) = (device.stream(), device.stream());
    let _gate = Gate::on(&producer)?;
    consumer.wait(&producer.record()?)?;
    let behind = consumer.then_do_host_callback(|| ())?;
    producer.cancel();
    assert_error(behind.await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn cancelled_writer_does_not_let_the_next_overtake_the_one_before(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let [first, second, third] = [(); 3].map(|()| device.stream());
    let gate = Gate::on(&first)?;
    first.fill(&data, 1)?;
    let cancelled = second.fill(&data, 2)?;
    second.cancel();
    assert_error(cancelled.await, ErrorKind::Cancelled, &[]);

    let mut last = third.fill(&data, 3)?;
    settle().await;
    assert_pending(&mut last);
    gate.open();
    first.synchronize().await?;
    assert_eq!(read(&device, &data).await?, [3]);
    Ok(())
}

async fn cancelled_writer_does_not_let_the_next_overtake_a_running_kernel(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (stale, data) = (device.alloc_from([1]).await?, device.alloc(1).await?);
    let stream = device.stream();
    trouble.slow_copy(&stream, 200, &stale, &data)?;
    let _gate = Gate::on(&stream)?;
    stream.fill(&data, 2)?;
    settle().await;
    stream.cancel();

    device.stream().fill(&data, 3)?.await?;
    trouble
        .slow_copy(&device.stream(), 200, &stale, &stale.slice(..0)?)?
        .await?;
    assert_eq!(read(&device, &data).await?, [3]);
    Ok(())
}

async fn outcomes_of_a_racing_cancel_match_the_data(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    for head_start in 0..20 {
        let data = device.alloc_from([1u32; 20]).await?;
        let stream = device.stream();
        let mut launches = Vec::new();
        for index in 0..20 {
            let own = data.slice(index..index + 1)?;
            launches.push((steps.advance(&stream, &own, 1)?, own));
        }
        launches.remove(head_start).0.await?;
        stream.cancel();

        let mut skipping = false;
        for (launch, own) in launches {
            if launch.await.is_ok() {
                assert!(!skipping, "a launch ran after an earlier one was skipped");
                assert_eq!(read(&device, &own).await?, [stepped(1, 1)]);
            } else {
                skipping = true;
                assert_error(read(&device, &own).await, ErrorKind::Cancelled, &[]);
            }
        }
    }
    Ok(())
}

async fn cancel_during_a_large_transfer_gives_all_or_an_error(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let expected = pattern(1 << 20, 1).repeat(6);
    let source = device.alloc_from(expected.clone()).await?;
    for head_start in [0, 1, 3, 8] {
        let target = device.alloc(expected.len()).await?;
        let (up, down) = (device.stream(), device.stream());
        let (upload, download) = (
            up.upload(&target, expected.clone())?,
            down.download(&source)?,
        );
        tokio::time::sleep(std::time::Duration::from_millis(head_start)).await;
        up.cancel();
        down.cancel();

        let uploaded = read(&device, &target).await;
        assert_eq!(upload.await.is_ok(), uploaded.is_ok());
        for result in [uploaded, download.await] {
            match result {
                Ok(data) => assert_same(&data, &expected),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled),
            }
        }
    }
    Ok(())
}

async fn callback_can_cancel_its_own_stream(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let own = stream.clone();
    let cancelling = stream.then_do_host_callback(move || own.cancel())?;
    let behind = stream.then_do_host_callback(|| ())?;
    gate.open();
    cancelling.await?;
    assert_error(behind.await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn cancel_gives_back_memory_and_closures(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stream = device.stream();
    let witness = Witness::default();
    let _gate = Gate::on(&stream)?;
    for _ in 0..50 {
        let data = device.alloc::<u32>(256).await?;
        stream.upload(&data, witness.watch(vec![1; 256]))?;
        stream.then_do_host_callback(witness.closure())?;
    }
    stream.cancel();
    witness.all_dropped().await;
    eventually("the memory comes back", || {
        device.memory_stats().in_use() == 0
    })
    .await;
    Ok(())
}

/// Host data that cancels a stream when a worker lets go of it, which is just before that worker
/// hands over the stream's next batch.
struct CancelOnDrop(Stream);

impl AsRef<[u32]> for CancelOnDrop {
    fn as_ref(&self) -> &[u32] {
        &[1]
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

async fn cancel_that_stops_a_batch_before_its_first_operation_strands_nothing(
    cx: Context,
) -> Outcome {
    let device = cx.device().await?;
    for transfers in (0..8).cycle().take(64) {
        let [scratch, contested] = [device.alloc::<u32>(1).await?, device.alloc(1).await?];
        let (other, stream) = (device.stream(), device.stream());
        let (other_gate, gate) = (Gate::on(&other)?, Gate::on(&stream)?);
        other.fill(&contested, 1)?;
        stream.upload(&scratch, CancelOnDrop(stream.clone()))?;
        let behind = Vec::from_iter((0..transfers + 2).map(|value| stream.fill(&scratch, value)));
        let stalled = stream.fill(&contested, 2)?;
        gate.open();
        assert_error(stalled.await, ErrorKind::Cancelled, &[]);
        drop(behind);
        other_gate.open();
        device.stream().fill(&contested, 3)?;
        assert_eq!(read(&device, &contested).await?, [3]);
    }
    Ok(())
}
