//! What is particular to NCCL, on the simulated driver's stand-in.

use std::time::Duration;

use cuda_sim::nccl::{REMOTE_ERROR, SYSTEM_ERROR};
use futures::future::{join_all, try_join_all};
use stream_executor::ErrorKind::{RankFailed, TimedOut, Unavailable};
use stream_executor::{Buffer, CollectiveEngine, Communicator, Completion, ReduceOp, Rendezvous};
use tracing::Level;

use super::team::{NCCL, address, assert_blames, devices, sum_of_ranks, team, with_nccl};
use crate::harness::{Case, Context, Outcome, Target, sim};
use crate::support::{Gate, Log, assert_error, eventually, read, settle};

pub(crate) fn cases() -> Vec<Case> {
    macro_rules! case {
        ($body:ident) => {
            Case::new(module_path!(), stringify!($body), $body)
                .only(&[Target::Sim], "it steers the stand-in")
        };
    }
    let with = [
        case!(library_that_is_too_old_says_what_to_install).env("CUDA_SIM_NCCL_VERSION", "22605"),
        case!(error_of_each_call_fails_every_rank_and_frees_all).rounds(6),
        case!(error_behind_a_kernel_that_waits_is_found),
        case!(abort_that_hangs_leaks_the_buffers_and_hangs_nothing).once_on(&[Target::Sim]),
        case!(communicators_of_one_gpu_launch_in_the_order_of_their_calls),
        case!(two_communicators_alternate_on_one_stream).rounds(3),
        case!(blocking_mode_is_refused).env("NCCL_COMM_BLOCKING", "1"),
        case!(rank_that_leaves_first_frees_its_engine_once_the_others_are_done),
        case!(ranks_that_share_a_gpu_use_the_local_engine),
    ];
    let without = case!(missing_library_says_what_to_install).env(NCCL, "/no/such/libnccl.so.2");
    (with.into_iter().map(with_nccl))
        .chain([without.env("CUDA_SIM_DEVICES", "2")])
        .collect()
}

async fn is_unavailable(cx: Context, why: &str) -> Outcome {
    let (devices, log) = (devices(cx, 2).await?, Log::collect(Level::WARN)?);
    let rendezvous = Rendezvous::new(0, 2, address()).engine(CollectiveEngine::Nccl);
    assert_error(
        Communicator::join(&devices[0], rendezvous).await,
        Unavailable,
        &[why, "NCCL 2.27.3", "nvidia-nccl"],
    );

    let ranks = Communicator::local(&devices).await?;
    assert_eq!(ranks[0].engine(), CollectiveEngine::Local);
    assert!(
        log.take()
            .iter()
            .any(|line| line.contains("slow") && line.contains(why))
    );
    assert_eq!(try_join_all(ranks.iter().map(sum_of_ranks)).await?, [1, 1]);
    Ok(())
}

async fn missing_library_says_what_to_install(cx: Context) -> Outcome {
    is_unavailable(cx, "/no/such/libnccl.so.2").await
}

async fn library_that_is_too_old_says_what_to_install(cx: Context) -> Outcome {
    is_unavailable(cx, "is release 2.26.5").await
}

async fn error_of_each_call_fails_every_rank_and_frees_all(cx: Context) -> Outcome {
    let calls = [
        ("ncclGetUniqueId", 1),
        ("ncclCommInitRankConfig", 2),
        ("ncclCommGetAsyncError", 2),
        ("ncclSend", 2),
        ("ncclGroupEnd", 1),
        ("ncclAllReduce", 5),
    ];
    let (name, nth) = calls[cx.round % calls.len()];
    let devices = devices(cx, 3).await?;
    sim::control().fail_call(name, nth, SYSTEM_ERROR);
    let outcomes = match Communicator::local(&devices).await {
        Ok(ranks) => join_all(ranks.iter().map(sum_of_ranks)).await,
        Err(error) => vec![Err(error)],
    };
    for error in outcomes.into_iter().map(Result::unwrap_err) {
        assert!(
            [Unavailable, RankFailed].contains(&error.kind()) && error.rank().is_some(),
            "{error:?}"
        );
        assert!(error.to_string().contains("NCCL error 2"), "{error}");
    }
    eventually("every communicator is aborted", || {
        sim::control().live().communicators == 0
    })
    .await;
    assert!(devices.iter().all(|device| !device.is_lost()));
    Ok(())
}

/// Has rank 0 launch a sum whose kernel waits, because the stream of rank 1 is held.
async fn launch_alone(ranks: &[Communicator]) -> Outcome<(Completion<()>, Buffer<u32>, Gate)> {
    let [own, held] = [0, 1].map(|rank| ranks[rank].device().stream());
    let (x, y) = (
        own.alloc_from([1u32]).await?,
        held.alloc_from([1u32]).await?,
    );
    let (gate, before) = (Gate::on(&held)?, sim::control().calls("ncclAllReduce"));
    ranks[1].all_reduce(&held, &y, &y, ReduceOp::Sum)?;
    let sum = ranks[0].all_reduce(&own, &x, &x, ReduceOp::Sum)?;
    eventually("the sum is launched", || {
        sim::control().calls("ncclAllReduce") > before
    })
    .await;
    Ok((sum, x, gate))
}

async fn error_behind_a_kernel_that_waits_is_found(cx: Context) -> Outcome {
    let ranks = team(cx, 2).await?;
    let (sum, x, _gate) = launch_alone(&ranks).await?;
    settle().await;
    sim::control().fail_communicators(0, REMOTE_ERROR);
    assert_blames(sum.await, (Unavailable, 0), &["NCCL error 6"]);
    assert!(read(ranks[0].device(), &x).await.unwrap_err().is_poison());
    Ok(())
}

async fn abort_that_hangs_leaks_the_buffers_and_hangs_nothing(cx: Context) -> Outcome {
    let mut ranks = team(cx, 2).await?;
    let device = ranks[0].device().clone();
    ranks[0] = ranks[0].with_timeout(Duration::from_millis(500));
    sim::control().hang_nccl_aborts();
    let (sum, x, _gate) = launch_alone(&ranks).await?;
    assert_blames(sum.await, (TimedOut, 1), &[]);

    // The kernel is still there, so nothing else may have its memory.
    let (address, overwritten) = (x.device_ptr(), device.stream().fill(&x, 0)?.await);
    assert!(
        overwritten
            .unwrap_err()
            .to_string()
            .contains("allocate another")
    );
    drop(x);
    let fresh = device.alloc_from([7u32]).await?;
    assert_ne!(fresh.device_ptr(), address);
    assert_eq!(read(&device, &fresh).await?, [7]);
    Ok(())
}

async fn communicators_of_one_gpu_launch_in_the_order_of_their_calls(cx: Context) -> Outcome {
    let (first, second) = (team(cx, 2).await?, team(cx, 2).await?);
    let before = sim::control().calls("ncclAllReduce");
    let (mut gates, mut barriers) = (Vec::new(), Vec::new());
    for (first, second) in first.iter().zip(&second) {
        let held = first.device().stream();
        gates.push(Gate::on(&held)?);
        barriers.extend([
            first.barrier(&held)?,
            second.barrier(&second.device().stream())?,
        ]);
    }
    settle().await;
    assert_eq!(sim::control().calls("ncclAllReduce"), before);
    drop(gates);
    try_join_all(barriers).await?;
    Ok(())
}

async fn ranks_that_share_a_gpu_use_the_local_engine(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let ranks = Communicator::local(&[device.clone(), device]).await?;
    assert_eq!(ranks[0].engine(), CollectiveEngine::Local);
    assert_eq!(try_join_all(ranks.iter().map(sum_of_ranks)).await?, [1, 1]);
    Ok(())
}

async fn two_communicators_alternate_on_one_stream(cx: Context) -> Outcome {
    let (first, second) = (team(cx, 2).await?, team(cx, 2).await?);
    let alternate = |(first, second): (Communicator, Communicator)| {
        tokio::task::spawn_blocking(move || {
            let stream = first.device().stream();
            let pair = [first, second].map(|rank| rank.with_timeout(Duration::from_secs(10)));
            for rank in pair.iter().cycle().take(3000) {
                rank.barrier(&stream)?;
            }
            futures::executor::block_on(stream.synchronize())
        })
    };
    for outcome in try_join_all(first.into_iter().zip(second).map(alternate)).await? {
        outcome?;
    }
    Ok(())
}

async fn blocking_mode_is_refused(cx: Context) -> Outcome {
    let rendezvous = Rendezvous::new(0, 1, address()).engine(CollectiveEngine::Nccl);
    assert_error(
        Communicator::join(&cx.device().await?, rendezvous).await,
        Unavailable,
        &["NCCL_COMM_BLOCKING"],
    );
    Ok(())
}

async fn rank_that_leaves_first_frees_its_engine_once_the_others_are_done(cx: Context) -> Outcome {
    let mut ranks = team(cx, 2).await?;
    let [late, early] = [0, 1].map(|rank| ranks[rank].device().stream());
    let (x, y) = (late.alloc::<u8>(0).await?, early.alloc::<u8>(0).await?);
    // An empty collective waits for no other rank's kernel.
    let gate = Gate::on(&late)?;
    let last = ranks[0].all_reduce(&late, &x, &x, ReduceOp::Sum)?;
    ranks[1].all_reduce(&early, &y, &y, ReduceOp::Sum)?.await?;
    drop(ranks.pop());
    settle().await;
    assert_eq!(sim::control().live().communicators, 2);
    gate.open();
    last.await?;
    eventually("the engine is freed", || {
        sim::control().live().communicators == 1
    })
    .await;
    Ok(())
}
