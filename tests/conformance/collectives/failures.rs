//! Each way in which a rank lets the others down.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use stream_executor::ErrorKind::{Cancelled, DeviceLost, Mismatch, RankFailed, TimedOut};
use stream_executor::{Buffer, Communicator, Completion, OperationState, ReduceOp, Result, Stream};

use super::team::{assert_blames, team};
use crate::harness::{Context, Outcome, Target, cases};
use crate::support::{Gate, assert_error, eventually, failure_of, read};

cases![
    rank_that_skips_a_call_is_named_at_the_deadline,
    rank_whose_stream_is_held_is_named_at_the_deadline,
    rank_that_cancels_before_its_call_begins_fails_the_others,
    rank_that_cancels_while_it_waits_fails_the_others,
    rank_with_a_poisoned_input_fails_the_others,
    rank_that_leaves_fails_only_the_calls_that_need_it,
    rank_that_loses_its_device_fails_the_others,
    each_difference_between_calls_is_found_and_earlier_calls_succeed,
    outputs_of_an_engine_that_is_aborted_are_never_taken_for_true
        .rounds(4)
        .except(&[Target::OpenCl], "it adds only time"),
];

/// Long enough for a rank to answer on a crowded machine.
const SHORT: Duration = Duration::from_secs(2);

/// One rank, with a stream and a buffer.
struct Member {
    rank: Communicator,
    stream: Stream,
    data: Buffer<u32>,
}

impl Member {
    fn sum(&self) -> Result<Completion<()>> {
        self.rank
            .all_reduce(&self.stream, &self.data, &self.data, ReduceOp::Sum)
    }

    async fn assert_poisoned(&self) {
        let error = read(self.rank.device(), &self.data).await.unwrap_err();
        assert!(
            error.is_poison() && error.to_string().contains("the all-reduce on stream"),
            "{error}"
        );
    }

    async fn has_begun(&self) {
        let backlog = || self.rank.device().backlog();
        let has_begun = || {
            backlog()
                .operations()
                .iter()
                .any(|it| it.state() == OperationState::InCommunicator)
        };
        eventually("the call has begun", has_begun).await;
    }
}

async fn members(cx: Context, size: usize, timeout: Option<Duration>) -> Result<Vec<Member>> {
    let member = async |rank: Communicator| {
        let (stream, rank) = (
            rank.device().stream(),
            timeout.map_or(rank.clone(), |it| rank.with_timeout(it)),
        );
        let data = rank.device().alloc_from([1; 6]).await?;
        Ok(Member { rank, stream, data })
    };
    try_join_all(team(cx, size).await?.into_iter().map(member)).await
}

async fn rank_that_skips_a_call_is_named_at_the_deadline(cx: Context) -> Outcome {
    let all = members(cx, 3, Some(SHORT)).await?;
    let (first, second) = (all[0].sum()?, all[2].sum()?);
    let words = ["all-reduce of 6 u32 by sum", "2s", "has not made its call"];
    assert_blames(first.await, (TimedOut, 1), &words);
    assert_blames(second.await, (TimedOut, 1), &["on rank 2 of 3"]);
    all[0].assert_poisoned().await;
    assert_blames(all[0].stream.synchronize().await, (TimedOut, 1), &[]);
    assert_blames(failure_of(all[1].sum()).await, (TimedOut, 1), &[]);

    // An overwrite ends the poison, and the device is sound.
    all[0].rank.device().stream().fill(&all[0].data, 4)?;
    assert_eq!(read(all[0].rank.device(), &all[0].data).await?, [4; 6]);
    Ok(())
}

async fn rank_whose_stream_is_held_is_named_at_the_deadline(cx: Context) -> Outcome {
    let all = members(cx, 3, Some(SHORT)).await?;
    let gate = Gate::on(&all[2].stream)?;
    let sums = all.iter().map(Member::sum).collect::<Result<Vec<_>>>()?;
    for outcome in join_all(sums).await {
        assert_blames(
            outcome,
            (TimedOut, 2),
            &["all-reduce", "held up by earlier work"],
        );
    }
    // The work ahead of the call is not affected.
    gate.open().await?;
    join_all(all.iter().map(Member::assert_poisoned)).await;
    Ok(())
}

async fn rank_that_cancels_before_its_call_begins_fails_the_others(cx: Context) -> Outcome {
    let all = members(cx, 3, None).await?;
    let _gate = Gate::on(&all[1].stream)?;
    let [first, own, last] = [all[0].sum()?, all[1].sum()?, all[2].sum()?];
    all[0].has_begun().await;
    all[1].stream.cancel();
    assert_error(own.await, Cancelled, &[]);
    for other in [first, last] {
        assert_blames(
            other.await,
            (RankFailed, 1),
            &["skipped all-reduce", "cancelled"],
        );
    }
    join_all(all.iter().map(Member::assert_poisoned)).await;
    Ok(())
}

async fn rank_that_cancels_while_it_waits_fails_the_others(cx: Context) -> Outcome {
    let all = members(cx, 3, None).await?;
    let (own, other) = (all[0].sum()?, all[1].sum()?);
    all[0].has_begun().await;
    all[0].stream.cancel();
    assert_blames(own.await, (Cancelled, 0), &[]);
    assert_blames(
        other.await,
        (RankFailed, 0),
        &["given up all-reduce", "cancelled"],
    );
    assert_blames(failure_of(all[2].sum()).await, (RankFailed, 0), &[]);
    assert_error(all[0].stream.synchronize().await, Cancelled, &[]);
    Ok(())
}

async fn rank_with_a_poisoned_input_fails_the_others(cx: Context) -> Outcome {
    let all = members(cx, 2, None).await?;
    let writer = all[1].rank.device().stream();
    let gate = Gate::on(&writer)?;
    writer.fill(&all[1].data, 5)?;
    let (other, own) = (all[0].sum()?, all[1].sum()?);
    gate.fail("no input");
    assert!(own.await.unwrap_err().is_poison());
    assert_blames(
        other.await,
        (RankFailed, 1),
        &["its source is poisoned", "no input"],
    );
    Ok(())
}

async fn rank_that_leaves_fails_only_the_calls_that_need_it(cx: Context) -> Outcome {
    let mut all = members(cx, 3, None).await?;
    drop(all.pop());
    let sent = all[0].rank.send(&all[0].stream, &all[0].data, 1)?;
    all[1].rank.recv(&all[1].stream, &all[1].data, 0)?.await?;
    sent.await?;
    // Rank 1 has not made the call either, but that may yet come.
    assert_blames(
        all[0].sum()?.await,
        (RankFailed, 2),
        &["left", "all-reduce"],
    );
    Ok(())
}

async fn rank_that_loses_its_device_fails_the_others(cx: Context) -> Outcome {
    let all = members(cx, 3, None).await?;
    let (own, other) = (all[0].sum()?, all[1].sum()?);
    all[0].has_begun().await;
    all[0].rank.device().abandon("on purpose");
    assert_error(own.await, DeviceLost, &["on purpose"]);
    assert_blames(other.await, (RankFailed, 0), &["on purpose"]);
    all[1].assert_poisoned().await;
    assert!(!all[1].rank.device().is_lost());
    Ok(())
}

async fn each_difference_between_calls_is_found_and_earlier_calls_succeed(cx: Context) -> Outcome {
    type Call = fn(&Member) -> Result<Completion<()>>;
    let usual: Call = |it| {
        it.rank
            .reduce(&it.stream, &it.data, &it.data, ReduceOp::Sum, 0)
    };
    let odd: [(Call, &str); 6] = [
        (Member::sum, "all-reduce of 6 u32"),
        (
            |it| {
                it.rank.reduce(
                    &it.stream,
                    &it.data.slice(1..)?,
                    &it.data.slice(1..)?,
                    ReduceOp::Sum,
                    0,
                )
            },
            "of 5 u32",
        ),
        (
            |it| {
                it.rank.reduce(
                    &it.stream,
                    &it.data.cast::<f32>()?,
                    &it.data.cast()?,
                    ReduceOp::Sum,
                    0,
                )
            },
            "of 6 f32",
        ),
        (
            |it| {
                it.rank
                    .reduce(&it.stream, &it.data, &it.data, ReduceOp::Max, 0)
            },
            "by max",
        ),
        (
            |it| {
                it.rank
                    .reduce(&it.stream, &it.data, &it.data, ReduceOp::Sum, 2)
            },
            "with root 2",
        ),
        (
            |it| it.rank.send(&it.stream, &it.data, (it.rank.rank() + 1) % 3),
            "send of 6 u32",
        ),
    ];
    for (round, (odd, words)) in odd.into_iter().enumerate() {
        let (all, culprit) = (members(cx, 3, None).await?, round % 3);
        let gate = Gate::on(&all[0].stream)?;
        let mut calls = Vec::new();
        for (rank, member) in all.iter().enumerate() {
            calls.push((
                member.sum()?,
                if rank == culprit {
                    odd(member)
                } else {
                    usual(member)
                }?,
            ));
        }
        gate.open();
        for (earlier, differing) in calls {
            earlier.await?;
            assert_blames(
                differing.await,
                (Mismatch, culprit),
                &[words, "reduce of 6 u32 by sum with root 0"],
            );
        }
    }
    Ok(())
}

/// One rank cancels at a random point in a chain. Whatever another rank reads must be what the chain
/// has computed.
async fn outputs_of_an_engine_that_is_aborted_are_never_taken_for_true(cx: Context) -> Outcome {
    const CALLS: usize = 60;
    let (all, mut random) = (
        members(cx, 3, None).await?,
        fastrand::Rng::with_seed(cx.seed),
    );
    let (mut outputs, mut calls) = (Vec::new(), Vec::new());
    for member in &all {
        outputs.push(member.rank.device().alloc::<u32>(6 * CALLS).await?);
    }
    for call in 0..CALLS {
        for (member, output) in all.iter().zip(&outputs) {
            let dst = output.slice(6 * call..6 * call + 6)?;
            calls.push((
                member
                    .rank
                    .all_reduce(&member.stream, &member.data, &dst, ReduceOp::Sum)?,
                member,
                dst,
            ));
        }
    }
    let rest = calls.split_off(random.usize(..calls.len()));
    try_join_all(calls.into_iter().map(|call| call.0)).await?;
    all[random.usize(..3)].stream.cancel();
    for (call, member, dst) in rest {
        match (call.await, read(member.rank.device(), &dst).await) {
            (Ok(()), found) => assert_eq!(found?, [3; 6]),
            (Err(_), found) => assert!(found.unwrap_err().is_poison()),
        }
    }
    Ok(())
}
