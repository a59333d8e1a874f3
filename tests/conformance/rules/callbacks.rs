//! Callbacks may block and may use other streams, and hold up nothing but their own.

use std::sync::{Arc, Barrier, Mutex};

use futures::executor::block_on;
use futures::future::try_join_all;
use stream_executor::{Error, ErrorKind, Result};

use crate::harness::{Context, Outcome, cases};
use crate::kernels::Steps;
use crate::support::{Gate, Journal, assert_error, assert_pending, failure_of, read, settle};

cases![
    callback_can_take_a_mutex_that_an_enqueuer_holds,
    blocked_callback_delays_no_other_stream,
    many_callbacks_can_block_at_once,
    host_callback_can_allocate_launch_and_drop,
    async_callback_can_allocate_launch_and_drop,
    callback_can_queue_onto_its_own_stream,
    host_callback_that_awaits_its_own_stream_gets_an_error,
    async_callback_that_awaits_its_own_stream_gets_an_error,
    callback_can_await_earlier_work_of_its_own_stream,
    callback_can_drop_the_last_handles,
    async_callback_can_use_its_runtime,
    device_work_before_a_blocked_callback_is_visible_to_others,
    value_that_nobody_awaits_is_dropped_before_the_next_callback,
    cancel_stops_a_run_of_callbacks_that_nobody_awaits,
];

fn callback_can_take_a_mutex_that_an_enqueuer_holds(cx: Context) -> Outcome {
    let runtime = cx.runtime();
    let device = runtime.block_on(cx.device())?;
    let data = runtime.block_on(device.alloc::<u32>(1))?;
    let (stream, other) = (device.stream(), device.stream());
    let shared = Arc::new(Mutex::new(0));

    let mut guard = shared.lock().unwrap();
    let (enter, entered) = std::sync::mpsc::channel();
    let wanted = Arc::clone(&shared);
    let seen = stream.then_do_host_callback(move || {
        enter.send(()).unwrap();
        *wanted.lock().unwrap()
    })?;
    entered.recv()?;
    runtime.block_on(other.fill(&data, 1)?)?;
    // More than a driver's launch queue holds.
    for value in 0..3000 {
        stream.fill(&data, value)?;
    }
    *guard = 5;
    drop(guard);

    assert_eq!(runtime.block_on(seen)?, 5);
    assert_eq!(runtime.block_on(read(&device, &data))?, [2999]);
    Ok(())
}

async fn blocked_callback_delays_no_other_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let blocked = device.stream();
    let gate = Gate::blocking(&blocked)?.reached().await;
    let mut behind = blocked.then_do_host_callback(|| ())?;

    // Loading, freeing and trimming are calls that wait for a whole GPU to drain.
    let steps = Steps::load(&device).await?;
    let data = device.alloc::<u32>(1 << 16).await?;
    let stream = device.stream();
    steps.advance(&stream, &data, 3)?;
    stream.then_do_host_callback(|| ())?;
    assert_eq!(stream.download(&data)?.await?[0], 3);
    drop((data, steps));
    device.trim().await?;

    assert_pending(&mut behind);
    gate.open();
    Ok(behind.await?)
}

async fn many_callbacks_can_block_at_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let barrier = Arc::new(Barrier::new(100));
    let callbacks = (0..100).map(|_| {
        let barrier = Arc::clone(&barrier);
        device
            .stream()
            .then_do_host_callback(move || barrier.wait().is_leader())
    });
    let leaders = try_join_all(callbacks.collect::<Result<Vec<_>>>()?).await?;
    assert_eq!(leaders.into_iter().filter(|&leader| leader).count(), 1);
    Ok(())
}

async fn whole_job(cx: Context) -> Result<Vec<u32>> {
    let device = cx.device().await?;
    let steps = Steps::load(&device).await?;
    let data = device.alloc_from([1, 2]).await?;
    let stream = device.stream();
    steps.advance(&stream, &data, 0)?;
    stream.then_do_host_callback(|| ())?.await?;
    stream.download(&data)?.await
}

async fn host_callback_can_allocate_launch_and_drop(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let job = stream.then_try_host_callback(move || block_on(whole_job(cx)))?;
    assert_eq!(job.await?, [31, 62]);
    Ok(())
}

async fn async_callback_can_allocate_launch_and_drop(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let job = stream.then_try_async_callback(move || whole_job(cx))?;
    assert_eq!(job.await?, [31, 62]);
    Ok(())
}

async fn callback_can_queue_onto_its_own_stream(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let journal = Journal::default();
    let gate = Gate::on(&stream)?;
    let (own, note) = (stream.clone(), journal.noting(1));
    let queueing = stream.then_try_host_callback(move || own.then_do_host_callback(note))?;
    stream.then_do_host_callback(journal.noting(0))?;
    gate.open();
    queueing.await?.await?;
    assert_eq!(journal.entries(), [0, 1]);
    Ok(())
}

/// The ways in which a callback can wait for work behind itself.
async fn await_own(stream: stream_executor::Stream) -> [Result<()>; 3] {
    [
        stream.synchronize().await,
        failure_of(stream.record()).await,
        failure_of(stream.then_do_host_callback(|| ())).await,
    ]
}

async fn host_callback_that_awaits_its_own_stream_gets_an_error(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let own = stream.clone();
    for result in stream
        .then_do_host_callback(|| block_on(await_own(own)))?
        .await?
    {
        assert_error(result, ErrorKind::InvalidArgument, &["callback"]);
    }
    Ok(stream.synchronize().await?)
}

async fn async_callback_that_awaits_its_own_stream_gets_an_error(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let own = stream.clone();
    for result in stream.then_do_async_callback(|| await_own(own))?.await? {
        assert_error(result, ErrorKind::InvalidArgument, &["callback"]);
    }

    // Another task on the thread of a suspended callback is not that callback.
    let gate = Gate::on(&stream)?.reached().await;
    let waiter = tokio::spawn(stream.synchronize());
    settle().await;
    gate.open();
    Ok(waiter.await??)
}

async fn callback_can_await_earlier_work_of_its_own_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([4u32]).await?;
    let stream = device.stream();
    let (first, second) = (stream.download(&data)?, stream.download(&data)?);
    let blocking = stream.then_try_host_callback(|| block_on(first))?;
    let awaiting = stream.then_try_async_callback(|| second)?;
    assert_eq!((blocking.await?, awaiting.await?), (vec![4], vec![4]));
    Ok(())
}

async fn callback_can_drop_the_last_handles(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc::<u32>(1).await?);
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let handles = (device, steps, data, stream.clone());
    let dropping = stream.then_do_host_callback(|| drop(handles))?;
    drop((stream, gate));
    dropping.await?;
    assert_eq!(whole_job(cx).await?, [31, 62]);
    Ok(())
}

async fn async_callback_can_use_its_runtime(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    // The closure itself, not only its future, runs inside the runtime.
    let spawned = stream.then_do_async_callback(|| {
        tokio::spawn(async {
            settle().await;
            8
        })
    })?;
    assert_eq!(spawned.await??, 8);
    Ok(())
}

async fn device_work_before_a_blocked_callback_is_visible_to_others(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let stream = device.stream();
    let hold = Gate::on(&stream)?;
    let fill = stream.fill(&data, 1)?;
    let _gate = Gate::blocking(&stream)?;
    hold.open();
    assert_eq!(read(&device, &data).await?, [1]);
    Ok(fill.await?)
}

async fn value_that_nobody_awaits_is_dropped_before_the_next_callback(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let permits = Arc::new(tokio::sync::Semaphore::new(1));
    for _ in 0..100 {
        let permits = permits.clone();
        stream.then_try_host_callback(|| permits.try_acquire_owned().map_err(Error::other))?;
    }
    gate.open();
    Ok(stream.synchronize().await?)
}

async fn cancel_stops_a_run_of_callbacks_that_nobody_awaits(cx: Context) -> Outcome {
    let (stream, journal) = (cx.device().await?.stream(), Journal::default());
    let gate = Gate::on(&stream)?;
    let (enter, entered) = tokio::sync::oneshot::channel();
    let (leave, left) = std::sync::mpsc::channel::<()>();
    stream.then_do_host_callback(journal.noting(1))?;
    stream.then_do_host_callback(move || (enter.send(()), left.recv()))?;
    stream.then_do_host_callback(journal.noting(2))?;
    let awaited = stream.then_do_host_callback(journal.noting(3))?;
    gate.open();
    entered.await?;
    stream.cancel();
    assert_error(awaited.await, ErrorKind::Cancelled, &[]);
    drop(leave);
    assert_error(stream.synchronize().await, ErrorKind::Cancelled, &[]);
    assert_eq!(journal.entries(), [1]);
    Ok(())
}
