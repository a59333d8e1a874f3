//! A permit holds room under the soft limits until it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use futures::future::try_join_all;
use stream_executor::{ErrorKind, Permit, QueueLimits, Reserve, Result};

use super::limits::limited;
use crate::harness::{Context, Outcome, cases};
use crate::support::{Gate, assert_error, assert_pending, poll_once};

cases![
    twenty_callers_pass_a_limit_of_two_in_turn,
    queued_work_takes_over_the_room_of_its_permit,
    dropped_future_gives_back_its_place_and_its_streams_room,
    wait_for_a_permit_fails_when_the_stream_or_the_device_does,
    own_callback_gets_a_permit_or_an_error_and_never_waits,
    tasks_never_hold_more_permits_than_the_limit,
];

fn granted(reserve: &mut Reserve) -> Option<Permit> {
    match poll_once(reserve) {
        Poll::Ready(permit) => Some(permit.expect("the stream is sound")),
        Poll::Pending => None,
    }
}

async fn twenty_callers_pass_a_limit_of_two_in_turn(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().device_operations(2)).await?;
    let mut line = Vec::from_iter((0..20).map(|_| device.stream().reserve()));
    let mut held = Vec::from_iter(line.iter_mut().filter_map(granted));
    assert_eq!(held.len(), 2);
    assert_pending(&mut Box::pin(device.stream().ready()));
    for next in 2..20 {
        drop(held.remove(0));
        // Those behind look first, so that they would jump the line if they could.
        line[next + 1..].iter_mut().for_each(assert_pending);
        held.push((&mut line[next]).await?);
    }
    Ok(())
}

async fn queued_work_takes_over_the_room_of_its_permit(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().stream_operations(1)).await?;
    let stream = device.stream();
    let (permit, mut next) = (stream.reserve().await?, stream.reserve());
    assert_pending(&mut next);
    drop(device.stream().reserve().await?);
    let gate = Gate::on(permit.stream())?;
    drop(permit);
    assert_pending(&mut next);
    gate.open();
    Ok(next.await.map(drop)?)
}

async fn dropped_future_gives_back_its_place_and_its_streams_room(cx: Context) -> Outcome {
    let limits = QueueLimits::default().stream_operations(1);
    let device = limited(cx, limits.device_operations(1)).await?;
    let (permit, stream) = (device.stream().reserve().await?, device.stream());
    // The first has its stream's room and waits for the device, and the second waits for the first.
    let mut line = [stream.reserve(), stream.reserve()];
    line.iter_mut().for_each(assert_pending);
    let [first, second] = line;
    drop((first, permit, stream));
    Ok(second.await.map(drop)?)
}

async fn wait_for_a_permit_fails_when_the_stream_or_the_device_does(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().device_operations(1)).await?;
    let (permit, cancelled) = (device.stream().reserve().await?, device.stream());
    let waiting = [cancelled.reserve(), device.stream().reserve()].map(|mut reserve| {
        assert_pending(&mut reserve);
        tokio::spawn(reserve)
    });
    tokio::task::yield_now().await;
    let [first, second] = waiting;
    cancelled.cancel();
    assert_error(first.await?, ErrorKind::Cancelled, &[]);
    device.abandon("it is stuck");
    assert_error(second.await?, ErrorKind::DeviceLost, &["it is stuck"]);
    drop(permit);
    Ok(())
}

async fn own_callback_gets_a_permit_or_an_error_and_never_waits(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().stream_operations(2)).await?;
    let stream = device.stream();
    let own = stream.clone();
    let both =
        stream.then_do_async_callback(async move || (own.reserve().await, own.reserve().await));
    let (first, second) = both?.await?;
    assert_error(second, ErrorKind::InvalidArgument, &["its own stream"]);
    Ok(first.map(drop)?)
}

async fn tasks_never_hold_more_permits_than_the_limit(cx: Context) -> Outcome {
    let device = limited(cx, QueueLimits::default().device_operations(3)).await?;
    let holders = Arc::new(AtomicUsize::new(0));
    let tasks = (0..20).map(|_| {
        let (stream, holders) = (device.stream(), holders.clone());
        tokio::spawn(async move {
            for _ in 0..20 {
                let _permit = stream.reserve().await?;
                assert!(holders.fetch_add(1, SeqCst) < 3);
                stream.then_do_host_callback(|| ())?.await?;
                holders.fetch_sub(1, SeqCst);
            }
            Result::<()>::Ok(())
        })
    });
    Ok(try_join_all(tasks)
        .await?
        .into_iter()
        .collect::<Result<()>>()?)
}
