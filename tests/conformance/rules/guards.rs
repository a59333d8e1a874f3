//! A `CancelOnDrop` cancels its stream however its scope ends, unless it is disarmed. What it or
//! the stream keeps lasts as long as the work.

use std::time::Duration;

use stream_executor::{ErrorKind, StreamConfig};
use tokio::sync::oneshot;

use crate::harness::{Context, ON_PURPOSE, Outcome, cases};
use crate::support::{Gate, Witness, assert_error, eventually, read, settle};

cases![
    dropped_guard_skips_work_queued_before_and_after_it_was_made,
    disarmed_guard_cancels_nothing,
    each_guard_of_a_stream_acts_alone,
    aborted_task_gives_up_its_work_and_memory,
    timeout_gives_up_what_has_not_started,
    panic_cancels_through_the_guard,
    guard_outlives_its_stream_and_drops_on_any_thread,
    kept_value_waits_for_earlier_work_only,
    kept_value_outlasts_a_cancel_until_started_work_ends,
    value_kept_behind_work_that_nobody_awaits_is_dropped,
];

async fn dropped_guard_skips_work_queued_before_and_after_it_was_made(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (device.alloc::<u32>(1).await?, device.stream());
    let _gate = Gate::on(&stream)?;
    let before = stream.fill(&data, 1)?;
    let guard = stream.cancel_on_drop();
    let after = stream.fill(&data, 2)?;
    drop(guard);
    assert_error(before.await, ErrorKind::Cancelled, &[]);
    assert_error(after.await, ErrorKind::Cancelled, &[]);
    assert_error(stream.fill(&data, 3), ErrorKind::Cancelled, &[]);
    device.stream().fill(&data, 4)?;
    assert_eq!(read(&device, &data).await?, [4]);
    Ok(())
}

async fn disarmed_guard_cancels_nothing(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (device.alloc::<u32>(1).await?, device.stream());
    let (guard, gate) = (stream.cancel_on_drop(), Gate::on(&stream)?);
    stream.fill(&data, 1)?;
    guard.disarm();
    gate.open().await?;
    assert_eq!(stream.download(&data)?.await?, [1]);
    Ok(())
}

async fn each_guard_of_a_stream_acts_alone(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let [first, second] = [(); 2].map(|()| stream.cancel_on_drop());
    first.disarm();
    let finished = stream.then_do_host_callback(|| 7)?;
    stream.synchronize().await?;
    drop(second);
    assert_eq!(finished.await?, 7);
    assert_error(stream.synchronize().await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn aborted_task_gives_up_its_work_and_memory(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, stream) = (device.alloc::<u32>(256).await?, device.stream());
    let witness = Witness::default();
    let (_gate, callback) = (Gate::on(&stream)?, witness.closure());
    let (tell, queued) = oneshot::channel();
    let task = tokio::spawn(async move {
        let _guard = stream.cancel_on_drop();
        stream.fill(&data, 1)?;
        let last = stream.then_do_host_callback(callback)?;
        tell.send(()).ok();
        last.await
    });
    queued.await?;
    task.abort();
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    let is_free = || device.memory_stats().in_use() == 0;
    eventually("the memory comes back", is_free).await;
    Ok(())
}

async fn timeout_gives_up_what_has_not_started(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let running = Gate::blocking(&stream)?.reached().await;
    let mut behind = stream.then_do_host_callback(|| ())?;
    let request = async {
        let _guard = stream.cancel_on_drop();
        (&mut behind).await
    };
    let limit = Duration::from_millis(1);
    assert!(tokio::time::timeout(limit, request).await.is_err());
    running.open().await?;
    assert_error(behind.await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn panic_cancels_through_the_guard(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let guard = stream.cancel_on_drop();
    let task = tokio::spawn(async move {
        let _guard = guard;
        panic!("{ON_PURPOSE}");
    });
    assert!(task.await.is_err_and(|error| error.is_panic()));
    assert_error(stream.synchronize().await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn guard_outlives_its_stream_and_drops_on_any_thread(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let (guard, _gate) = (stream.cancel_on_drop(), Gate::on(&stream)?);
    let behind = stream.then_do_host_callback(|| ())?;
    drop(stream);
    std::thread::spawn(|| drop(guard));
    assert_error(behind.await, ErrorKind::Cancelled, &[]);
    Ok(())
}

async fn kept_value_waits_for_earlier_work_only(cx: Context) -> Outcome {
    let (stream, witness) = (cx.device().await?.stream(), Witness::default());
    stream.keep(witness.watch(()));
    assert_eq!(witness.drops(), 1);
    let earlier = Gate::on(&stream)?;
    stream.keep(witness.watch(()));
    stream.cancel_on_drop().keeping(witness.watch(())).disarm();
    let later = Gate::on(&stream)?;
    settle().await;
    assert_eq!(witness.drops(), 1);
    earlier.open();
    witness.all_dropped().await;
    Ok(later.open().await?)
}

async fn kept_value_outlasts_a_cancel_until_started_work_ends(cx: Context) -> Outcome {
    let (stream, witness) = (cx.device().await?.stream(), Witness::default());
    let guard = stream.cancel_on_drop().keeping(witness.watch(()));
    let running = Gate::blocking(&stream)?.reached().await;
    let skipped = stream.then_do_host_callback(|| ())?;
    drop(guard);
    assert_error(skipped.await, ErrorKind::Cancelled, &[]);
    stream.keep((witness.watch(()), stream.clone()));
    drop(stream);
    settle().await;
    assert_eq!(witness.drops(), 0);
    running.open();
    witness.all_dropped().await;
    Ok(())
}

fn value_kept_behind_work_that_nobody_awaits_is_dropped(cx: Context) -> Outcome {
    cx.allow_driver_calls();
    cx.runtime().block_on(async {
        let (device, witness) = (cx.device().await?, Witness::default());
        let data = device.alloc::<u32>(1).await?;
        for inline in [false, true] {
            let stream = device.stream_with(StreamConfig::new().inline(inline));
            for value in 0..50 {
                stream.fill(&data, value)?;
                stream.keep(witness.watch(()));
            }
            witness.all_dropped().await;
        }
        Ok(())
    })
}
