//! Going on after a failure, and giving everything back.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use stream_executor::{Communicator, ErrorKind};

use super::team::{assert_blames, devices, sum_of_ranks, team, team_on};
use crate::harness::{Context, Outcome, Target, cases, sim};
use crate::support::{assert_error, assert_pending, eventually, failure_of, poll_once, settle};

cases![
    survivors_go_on_after_each_kind_of_failure,
    rank_that_does_not_shrink_is_left_out,
    shrink_that_was_dropped_can_be_called_again,
    two_ranks_that_blame_each_other_do_not_both_go_on,
    rank_that_is_lost_while_the_others_shrink_is_left_out,
    rank_that_is_lost_after_a_failure_is_not_waited_for,
    rank_that_is_lost_after_a_shrink_that_did_not_form_is_not_waited_for,
    communicators_give_back_their_threads_and_sockets.except(&[Target::Cuda], "NCCL keeps some"),
];

/// Shrinks each of `ranks`, and checks that they get a working communicator of these `originals`.
async fn shrink(ranks: &[Communicator], originals: &[usize]) -> Outcome<Vec<Communicator>> {
    let ranks = try_join_all(ranks.iter().map(Communicator::shrink)).await?;
    for (number, rank) in ranks.iter().enumerate() {
        assert_eq!((rank.rank(), rank.original_ranks()), (number, originals));
    }
    let sums = try_join_all(ranks.iter().map(sum_of_ranks)).await?;
    assert_eq!(sums, vec![originals.iter().sum::<usize>(); ranks.len()]);
    Ok(ranks)
}

async fn survivors_go_on_after_each_kind_of_failure(cx: Context) -> Outcome {
    let all = team(cx, 4).await?;
    let sound = shrink(&all, &[0, 1, 2, 3]).await?;
    assert_error(
        all[0].shrink().await,
        ErrorKind::InvalidArgument,
        &["already"],
    );
    assert_error(
        sum_of_ranks(&all[0]).await,
        ErrorKind::RankFailed,
        &["shrink"],
    );

    sound[0].device().abandon("on purpose");
    let mut three = shrink(&sound[1..], &[1, 2, 3]).await?;
    assert_error(
        sound[0].shrink().await,
        ErrorKind::DeviceLost,
        &["on purpose"],
    );

    let odd = three.remove(1);
    let differing = odd.barrier(&odd.device().stream())?;
    for outcome in join_all(three.iter().map(sum_of_ranks)).await {
        assert_blames(outcome, (ErrorKind::Mismatch, 1), &[]);
    }
    assert_blames(differing.await, (ErrorKind::Mismatch, 1), &[]);
    assert_error(
        odd.shrink().await,
        ErrorKind::RankFailed,
        &["without this one"],
    );
    let mut two = shrink(&three, &[1, 3]).await?;

    let _stalled = two.remove(0);
    let hasty = two[0].with_timeout(Duration::from_millis(50));
    assert_blames(sum_of_ranks(&hasty).await, (ErrorKind::TimedOut, 0), &[]);
    shrink(&two, &[3]).await?;
    Ok(())
}

async fn rank_that_does_not_shrink_is_left_out(cx: Context) -> Outcome {
    let all = team(cx, 3).await?;
    let willing = [0, 2].map(|rank| all[rank].with_timeout(Duration::from_secs(3)));
    shrink(&willing, &[0, 2]).await?;
    assert_error(
        all[1].shrink().await,
        ErrorKind::RankFailed,
        &["without this one"],
    );
    Ok(())
}

async fn rank_that_is_lost_while_the_others_shrink_is_left_out(cx: Context) -> Outcome {
    let mut all = team(cx, 4).await?;
    let doomed = all.remove(cx.seed as usize % 4);
    let originals = Vec::from_iter(all.iter().map(Communicator::rank));
    let dying = async move {
        // It proposes, and may even agree, but never joins.
        let mut shrinking = Box::pin(doomed.shrink());
        for _ in 0..cx.seed / 4 % 3 {
            if poll_once(&mut shrinking).is_ready() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        doomed.device().abandon("on purpose");
    };
    let survive = async |rank: &Communicator| {
        let mut rank = rank.shrink().await?;
        while sum_of_ranks(&rank).await.is_err() {
            rank = rank.shrink().await?;
        }
        stream_executor::Result::<_>::Ok(rank)
    };
    let (survivors, ()) = tokio::join!(try_join_all(all.iter().map(survive)), dying);
    assert!(
        survivors?
            .iter()
            .all(|rank| rank.original_ranks() == originals)
    );
    Ok(())
}

async fn rank_that_is_lost_after_a_failure_is_not_waited_for(cx: Context) -> Outcome {
    let all = team(cx, 3).await?;
    // To wait for the lost rank would outlast the test's time limit.
    let patient = [0, 2].map(|rank| all[rank].with_timeout(Duration::from_secs(3600)));
    let lose = async {
        assert_error(
            sum_of_ranks(&all[1]).await,
            ErrorKind::RankFailed,
            &["shrink"],
        );
        // The others get the time to stop their engines, so that they wait only for its proposal.
        settle().await;
        all[1].device().abandon("on purpose");
    };
    tokio::join!(shrink(&patient, &[0, 2]), lose).0?;
    assert_error(
        all[1].shrink().await,
        ErrorKind::DeviceLost,
        &["on purpose"],
    );
    Ok(())
}

async fn rank_that_is_lost_after_a_shrink_that_did_not_form_is_not_waited_for(
    cx: Context,
) -> Outcome {
    let all = team(cx, 3).await?;
    let all = [0, 1, 2].map(|rank| all[rank].with_timeout(Duration::from_secs(3600)));
    // Ranks 0 and 2 propose and then stand still, so that rank 1 agrees and cannot finish joining.
    let mut slow = [0, 2].map(|rank| Box::pin(all[rank].shrink()));
    for _ in 0..8 {
        slow.iter_mut().for_each(assert_pending);
        settle().await;
    }
    let hasty = tokio::time::timeout(Duration::from_millis(300), all[1].shrink()).await;
    assert!(hasty.is_err());
    for lost in [2, 1] {
        all[lost].device().abandon("on purpose");
        settle().await;
    }
    let [survivor, _] = slow;
    assert_eq!(survivor.await?.original_ranks(), [0]);
    Ok(())
}

async fn communicators_give_back_their_threads_and_sockets(cx: Context) -> Outcome {
    let entries = |folder| {
        std::fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let is_socket = |path: &_| {
        std::fs::read_link(path).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
    };
    let sockets = || entries("/proc/self/fd").filter(is_socket).count();
    let is_ours = |task: &std::path::PathBuf| {
        let name = std::fs::read_to_string(task.join("comm")).unwrap_or_default();
        ["se-control", "se-gloo"].contains(&name.trim())
    };
    let devices = devices(cx, 3).await?;
    let ranks = team_on(&devices).await?;
    try_join_all(ranks.iter().map(sum_of_ranks)).await?;
    // Tokio makes a pair of sockets for signals with its first I/O driver, and keeps it.
    let allowed = 2;
    let mut failed = team_on(&devices).await?;
    drop(failed.pop());
    assert!(sum_of_ranks(&failed[0]).await.is_err());
    drop((ranks, failed));
    let is_clean = || {
        sockets() <= allowed
            && !entries("/proc/self/task").any(|task| is_ours(&task))
            && devices
                .iter()
                .all(|device| device.counters().memory().in_use() == 0)
            && (cx.target != Target::Sim || sim::control().live().communicators == 0)
    };
    eventually("all is given back", is_clean).await;
    Ok(())
}

async fn shrink_that_was_dropped_can_be_called_again(cx: Context) -> Outcome {
    let all = team(cx, 2).await?;
    let all = [0, 1].map(|rank| all[rank].with_timeout(Duration::from_secs(10)));
    // Rank 0 proposes and then stands still, so that rank 1 agrees and cannot finish joining.
    let mut slow = Box::pin(all[0].shrink());
    for _ in 0..8 {
        assert_pending(&mut slow);
        settle().await;
    }
    let hasty = tokio::time::timeout(Duration::from_millis(300), all[1].shrink()).await;
    assert!(hasty.is_err());
    let work = async |rank: stream_executor::Result<Communicator>| {
        let mut rank = rank?;
        while let Err(error) = sum_of_ranks(&rank).await {
            assert_eq!(error.kind(), ErrorKind::RankFailed, "{error}");
            rank = rank.shrink().await?;
        }
        stream_executor::Result::<_>::Ok(rank.size())
    };
    let (first, second) = tokio::join!(async { work(slow.await).await }, async {
        work(all[1].shrink().await).await
    });
    assert_eq!(first?, 1 + usize::from(second.is_ok()));
    Ok(())
}

async fn two_ranks_that_blame_each_other_do_not_both_go_on(cx: Context) -> Outcome {
    for _ in 0..10 {
        // With no time for an answer, each rank that has called finds the other at fault.
        let all = team(cx, 2).await?;
        let calls = all.iter().map(|rank| {
            rank.with_timeout(Duration::ZERO)
                .barrier(&rank.device().stream())
        });
        join_all(Vec::from_iter(calls).into_iter().map(failure_of)).await;
        let shrunk = join_all(all.iter().map(Communicator::shrink)).await;
        let sizes = Vec::from_iter(shrunk.iter().flatten().map(Communicator::size));
        assert!(sizes == [1] || sizes == [2, 2], "{shrunk:?}");
    }
    Ok(())
}
