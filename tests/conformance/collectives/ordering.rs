//! A collective is ordinary stream work.

use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::{
    Communicator, DeviceConfig, OperationKind, OperationState, ReduceOp, Result, StreamConfig,
    Timeline,
};

use super::team::{sum_of_ranks, team};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::{Gate, assert_pending, eventually, read, settle};

cases![
    chain_over_several_streams_keeps_the_order_of_its_bytes,
    other_streams_go_on_while_a_collective_waits,
    calls_of_one_communicator_run_in_their_order,
    calls_go_on_when_every_handle_is_dropped,
    timers_and_the_timeline_see_collectives,
    slow_rank_fails_nobody_and_trips_no_watchdog.only(
        &[Target::Sim, Target::Cuda],
        "a watchdog is set for a shared device"
    ),
];

async fn chain_over_several_streams_keeps_the_order_of_its_bytes(cx: Context) -> Outcome {
    let chain = async |rank: &Communicator| {
        let (device, mut random) = (
            rank.device(),
            fastrand::Rng::with_seed(cx.seed + rank.rank() as u64),
        );
        let streams = [
            device.stream(),
            device.stream_with(StreamConfig::new().label("second")),
        ];
        let (x, y) = (
            device.alloc_from([1u32; 5]).await?,
            device.alloc::<u32>(5).await?,
        );
        let mut stream = &streams[0];
        for step in 0..400 {
            if random.u8(..20) == 0 {
                stream = &streams[random.usize(..2)];
                stream.copy_to(&x, &y)?;
                stream.fill(&x, 0)?;
                streams[0].copy_to(&y, &x)?;
            }
            let op = if step % 2 == 0 {
                ReduceOp::Sum
            } else {
                ReduceOp::Max
            };
            rank.all_reduce(stream, &x, &x, op)?;
        }
        read(device, &x).await
    };
    for found in try_join_all(team(cx, 3).await?.iter().map(chain)).await? {
        assert_eq!(found, [3u32.wrapping_pow(200); 5]);
    }
    Ok(())
}

async fn other_streams_go_on_while_a_collective_waits(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let (device, [early, late]) = (
        ranks[0].device(),
        [0, 1].map(|rank| ranks[rank].device().stream()),
    );
    let (x, y, z) = (
        early.alloc_from([1]).await?,
        late.alloc_from([2]).await?,
        early.alloc::<i32>(1).await?,
    );
    let gate = Gate::on(&late)?;
    let mut waiting = ranks[0].all_reduce(&early, &x, &x, ReduceOp::Sum)?;
    ranks[1].all_reduce(&late, &y, &y, ReduceOp::Sum)?;
    let mut result = device.stream().download(&x)?;
    let is_waiting = || {
        device
            .backlog()
            .operations()
            .iter()
            .any(|it| it.state() == OperationState::InCommunicator)
    };
    eventually("the collective has begun", is_waiting).await;
    assert!(
        device.backlog().to_string().contains("all-reduce, "),
        "{}",
        device.backlog()
    );

    // These are more than the device has native queues.
    for value in 0..20 {
        device.stream().fill(&z, value)?;
    }
    assert_eq!(read(device, &z).await?, [19]);
    assert_pending(&mut waiting);
    assert_pending(&mut result);
    gate.open();
    assert_eq!(result.await?, [3]);
    Ok(())
}

async fn calls_of_one_communicator_run_in_their_order(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let [held, free, other] = [0, 0, 1].map(|rank| ranks[rank].device().stream());
    let (first, second, received) = (
        held.alloc_from([1]).await?,
        free.alloc_from([2]).await?,
        other.alloc(2).await?,
    );
    let gate = Gate::on(&held)?;
    ranks[0].send(&held, &first, 1)?;
    let mut behind = ranks[0].send(&free, &second, 1)?;
    for at in 0..2 {
        ranks[1].recv(&other, &received.slice(at..=at)?, 0)?;
    }
    settle().await;
    assert_pending(&mut behind);
    gate.open();
    assert_eq!(other.download::<i32>(&received)?.await?, [1, 2]);
    Ok(())
}

async fn calls_go_on_when_every_handle_is_dropped(cx: Context) -> Outcome {
    let mut results = Vec::new();
    let mut gates = Vec::new();
    for rank in team(cx, 3).await? {
        let stream = rank.device().stream();
        let x = stream.alloc_from([2u64]).await?;
        gates.push(Gate::on(&stream)?);
        rank.all_reduce(&stream, &x, &x, ReduceOp::Product)?;
        results.push(stream.download(&x)?);
    }
    drop(gates);
    assert_eq!(try_join_all(results).await?, [[8]; 3]);
    Ok(())
}

async fn timers_and_the_timeline_see_collectives(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let timeline = Timeline::record([ranks[0].device()]);
    let timed = async |rank: &Communicator| {
        let stream = rank.device().stream();
        let (part, all) = (
            stream.alloc::<f32>(256).await?,
            stream.alloc::<f32>(512).await?,
        );
        let timer = stream.start_timer()?;
        rank.all_gather(&stream, &part, &all)?;
        rank.barrier(&stream)?;
        timer.stop()?.await
    };
    let times = try_join_all(ranks.iter().map(timed)).await?;
    let mut seen = timeline.operations();
    seen.retain(|operation| operation.kind() == OperationKind::Collective);
    let summary = Vec::from_iter(seen.iter().map(|it| (it.label(), it.bytes(), it.failure())));
    assert_eq!(summary, [("all-gather", 2048, None), ("barrier", 0, None)]);
    assert!(seen[0].end() <= seen[1].start(), "{seen:?}");
    assert!(times[0] > Duration::ZERO || cx.target == Target::Mock);
    Ok(())
}

/// A call that takes this long is confirmed with the other ranks before it succeeds.
async fn slow_rank_fails_nobody_and_trips_no_watchdog(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let _watched = cx
        .configured(DeviceConfig::new(0).watchdog(Duration::from_secs(1)))
        .await?;
    let late = async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        sum_of_ranks(&ranks[1]).await
    };
    let sums: Result<_> = tokio::try_join!(sum_of_ranks(&ranks[0]), late);
    assert_eq!(sums?, (1, 1));
    Ok(())
}
