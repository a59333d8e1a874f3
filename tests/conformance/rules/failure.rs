//! A failed operation fails its stream, and whatever waits on it, with the first cause.

use std::error::Error as _;
use std::io;

use stream_executor::{Error, ErrorKind, Result};

use crate::harness::{Context, ON_PURPOSE, Outcome, cases};
use crate::kernels::Steps;
use crate::support::{Gate, Witness, assert_error, other_device, read};

cases![
    everything_behind_a_failure_fails_with_its_cause,
    work_before_a_failure_keeps_its_result,
    failed_stream_refuses_every_call,
    panic_in_any_kind_of_callback_is_an_error_with_its_message,
    panic_without_a_message_is_an_error,
    callback_error_keeps_its_source,
    library_error_passed_on_by_a_callback_keeps_its_kind,
    err_from_a_plain_callback_is_only_a_value,
    failure_spreads_along_a_chain_of_waits,
    waiting_on_an_event_that_has_failed_fails_the_stream,
    event_before_the_failure_does_not_carry_it,
    second_failure_does_not_replace_the_first,
    failure_is_noticed_though_its_future_is_dropped,
];

async fn everything_behind_a_failure_fails_with_its_cause(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (a, b) = (device.alloc::<u32>(4).await?, device.alloc(4).await?);
    let stream = device.stream();
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;

    let timer = stream.start_timer()?;
    let launch = steps.advance(&stream, &a, 1)?;
    let upload = stream.upload(&a, witness.watch(vec![1; 4]))?;
    let download = stream.download(&a)?;
    let download_into = stream.download_into(&a, witness.watch(vec![0; 4]))?;
    let copy = stream.copy_to(&a, &b)?;
    let fill = stream.fill(&b, 1)?;
    let empty = stream.fill(&b.slice(..0)?, 1)?;
    let callback = stream.then_do_host_callback(witness.closure())?;
    let closure = witness.closure();
    let async_callback = stream.then_do_async_callback(|| {
        closure();
        async {}
    })?;
    let (elapsed, event, synchronized) = (timer.stop()?, stream.record()?, stream.synchronize());

    for result in [
        gate.fail("the first cause").await,
        launch.await,
        upload.await.map(drop),
        download.await.map(drop),
        download_into.await.map(drop),
        copy.await,
        fill.await,
        empty.await,
        callback.await,
        async_callback.await,
        elapsed.await.map(drop),
        event.await,
        synchronized.await,
    ] {
        assert_error(result, ErrorKind::Callback, &["the first cause"]);
    }
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    assert!(!device.is_lost());
    Ok(())
}

async fn work_before_a_failure_keeps_its_result(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(2).await?;
    let stream = device.stream();
    let fill = stream.fill(&data, 6)?;
    let (download, synchronized) = (stream.download(&data)?, stream.synchronize());
    let failure = Gate::on(&stream)?.fail("later").await;
    assert_error(failure, ErrorKind::Callback, &["later"]);

    fill.await?;
    synchronized.await?;
    assert_eq!(download.await?, [6, 6]);
    assert_eq!(read(&device, &data).await?, [6, 6]);
    Ok(())
}

async fn failed_stream_refuses_every_call(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let (a, b) = (
        device.alloc_from([1u32]).await?,
        device.alloc_from([2]).await?,
    );
    let stream = device.stream();
    let witness = Witness::default();
    let timer = stream.start_timer()?;
    Gate::on(&stream)?.fail("for good").await.unwrap_err();

    for result in [
        steps.advance(&stream, &a, 1).map(drop),
        stream.upload(&a, witness.watch(vec![3])).map(drop),
        stream.download(&a).map(drop),
        stream.download_into(&a, [0]).map(drop),
        stream.copy_to(&a, &b).map(drop),
        stream.fill(&a, 4).map(drop),
        stream.then_do_host_callback(witness.closure()).map(drop),
        stream.then_do_async_callback(|| async {}).map(drop),
        stream.wait(&device.stream().record()?),
        stream.start_timer().map(drop),
        timer.stop().map(drop),
        stream.record()?.await,
        stream.synchronize().await,
        stream.ready().await,
    ] {
        assert_error(result, ErrorKind::Callback, &["for good"]);
    }
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    // A refused write is not failed work, so it poisons nothing.
    assert_eq!(read(&device, &a).await?, [1]);
    assert_eq!(read(&device, &b).await?, [2]);
    Ok(())
}

fn explode<T>() -> T {
    panic!("{ON_PURPOSE}: number {}", 42)
}

async fn panic_in_any_kind_of_callback_is_an_error_with_its_message(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let bystander = device.stream();
    let gate = Gate::on(&bystander)?;
    let streams = [(); 5].map(|()| device.stream());
    let callbacks = [
        streams[0].then_do_host_callback(explode::<()>)?,
        streams[1].then_try_host_callback(explode::<Result<()>>)?,
        streams[2].then_do_async_callback(|| async { explode::<()>() })?,
        streams[3].then_try_async_callback(|| async { explode::<Result<()>>() })?,
        streams[4].then_do_async_callback(explode::<std::future::Ready<()>>)?,
    ];
    for (callback, stream) in callbacks.into_iter().zip(streams) {
        assert_error(callback.await, ErrorKind::Callback, &["number 42"]);
        assert_error(
            stream.synchronize().await,
            ErrorKind::Callback,
            &["number 42"],
        );
    }
    gate.open();
    assert_eq!(bystander.then_do_host_callback(|| 1)?.await?, 1);
    Ok(())
}

async fn panic_without_a_message_is_an_error(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let callback = stream.then_do_host_callback(|| -> u8 { std::panic::panic_any(17) })?;
    assert_error(callback.await, ErrorKind::Callback, &["panic"]);
    Ok(())
}

async fn callback_error_keeps_its_source(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let cause = io::Error::from(io::ErrorKind::StorageFull);
    let own = stream.then_try_host_callback(|| Err::<(), _>(Error::other(cause)))?;
    let inherited = stream.then_do_host_callback(|| ())?;
    gate.open();
    for result in [own.await, inherited.await] {
        let error = assert_error(result, ErrorKind::Callback, &[]);
        let source = error.source().and_then(|source| source.downcast_ref());
        assert_eq!(
            source.map(io::Error::kind),
            Some(io::ErrorKind::StorageFull)
        );
    }
    Ok(())
}

async fn library_error_passed_on_by_a_callback_keeps_its_kind(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let callback = stream.then_try_host_callback(move || data.slice(..77).map(drop))?;
    assert_error(callback.await, ErrorKind::InvalidArgument, &["77"]);
    assert_error(
        stream.synchronize().await,
        ErrorKind::InvalidArgument,
        &["77"],
    );
    Ok(())
}

async fn err_from_a_plain_callback_is_only_a_value(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let value = stream.then_do_host_callback(|| Err::<(), _>(Error::other("a value")))?;
    assert_error(value.await?, ErrorKind::Callback, &["a value"]);
    assert_eq!(stream.then_try_host_callback(|| Ok(1))?.await?, 1);
    assert_eq!(
        stream.then_try_async_callback(|| async { Ok(2) })?.await?,
        2
    );
    Ok(())
}

/// Long enough that spreading the failure by recursion overflows the stack.
async fn failure_spreads_along_a_chain_of_waits(cx: Context) -> Outcome {
    let devices = [cx.device().await?, other_device().await?];
    let head = devices[0].stream();
    let gate = Gate::on(&head)?;
    let witness = Witness::default();
    let mut event = head.record()?;
    for index in 0..10_000 {
        let link = devices[index / 100 % 2].stream();
        link.wait(&event)?;
        link.then_do_host_callback(witness.closure())?;
        event = link.record()?;
    }
    gate.fail("at the head");
    let error = assert_error(event.await, ErrorKind::Callback, &["at the head"]);
    assert!(error.to_string().len() < 500, "the message grew on its way");
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn waiting_on_an_event_that_has_failed_fails_the_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let (producer, consumer) = (device.stream(), device.stream());
    Gate::on(&producer)?.fail("long ago").await.unwrap_err();

    let gate = Gate::on(&consumer)?;
    let before = consumer.fill(&data, 1)?;
    consumer.wait(&producer.record()?)?;
    let after = consumer.synchronize();
    gate.open().await?;
    before.await?;
    assert_error(after.await, ErrorKind::Callback, &["long ago"]);
    Ok(())
}

async fn event_before_the_failure_does_not_carry_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let (producer, consumer) = (device.stream(), device.stream());
    producer.fill(&data, 1)?;
    let event = producer.record()?;
    Gate::on(&producer)?.fail("afterwards").await.unwrap_err();

    consumer.wait(&event)?;
    assert_eq!(consumer.download(&data)?.await?, [1]);
    Ok(event.await?)
}

async fn second_failure_does_not_replace_the_first(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (stream, other) = (device.stream(), device.stream());
    let (first, second) = (Gate::on(&stream)?, Gate::on(&other)?);
    stream.wait(&other.record()?)?;
    let behind = stream.then_do_host_callback(|| ())?;

    first.fail("first").await.unwrap_err();
    second.fail("second").await.unwrap_err();
    stream.cancel();
    assert_error(behind.await, ErrorKind::Callback, &["first"]);
    assert_error(stream.synchronize().await, ErrorKind::Callback, &["first"]);
    Ok(())
}

async fn failure_is_noticed_though_its_future_is_dropped(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for _ in 0..200 {
        let stream = device.stream();
        stream.then_try_host_callback(|| Err::<(), _>(Error::other("unobserved")))?;
        assert_error(
            stream.synchronize().await,
            ErrorKind::Callback,
            &["unobserved"],
        );
    }
    Ok(())
}
