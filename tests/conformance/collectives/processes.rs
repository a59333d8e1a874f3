//! Ranks in processes of their own. Each is this binary again, in the same body, with `RANK` set.

use std::env;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use stream_executor::ErrorKind::{Mismatch, RankFailed, TimedOut};
use stream_executor::{CollectiveEngine, Communicator, ReduceOp, Rendezvous, Result};

use super::team::{MAX_RANKS, address, assert_blames, find_nccl, sum_of_ranks, without_nccl};
use super::values::{every_call, every_reduction};
use crate::harness::{Case, Context, Need, Outcome, Target, programs};
use crate::support::{assert_error, failure_of, read};

mod on_gloo {
    use super::*;

    const HOST_ONLY: &str = "the process matters here, not the device";

    crate::harness::cases![
        every_call_is_right_with_8_to_1_processes.once_on(&Target::ALL),
        killed_rank_fails_the_others_within_a_second_and_they_go_on
            .only(&[Target::Host, Target::Sim], HOST_ONLY)
            .rounds(4),
        stopped_rank_is_named_at_the_deadline_and_left_out.only(&[Target::Host], HOST_ONLY),
        rank_with_another_count_is_named_and_no_process_aborts.only(&[Target::Host], HOST_ONLY),
        process_may_exit_as_soon_as_its_last_call_has_ended
            .only(&[Target::Host], HOST_ONLY)
            .rounds(6),
    ];
}

pub(crate) fn cases() -> Vec<Case> {
    let on_one_gpu = Case::new(
        module_path!(),
        "two_processes_share_a_gpu_on_nccl",
        two_processes_share_a_gpu_on_nccl,
    )
    .only(&[Target::Cuda], "the stand-in has its ranks in one process")
    .needs(Need::NcclForOneGpu)
    .env("NCCL_MULTI_RANK_GPU_ENABLE", "1")
    .prepare(find_nccl);
    let on_gloo = on_gloo::cases()
        .into_iter()
        .map(|case| without_nccl(case).needs(Need::Gloo));
    on_gloo.chain([on_one_gpu]).collect()
}

/// A rank's process, as its parent sees it.
pub(super) struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// Starts a job of `size` ranks, each with a new `command`.
    pub(super) fn start_all(size: usize, command: impl Fn() -> Command) -> Outcome<Vec<Self>> {
        let address = address();
        let start = |rank: usize| {
            let mut command = command();
            command
                .env("RANK", rank.to_string())
                .env("WORLD_SIZE", size.to_string());
            command
                .env("MASTER_ADDR", address.ip().to_string())
                .env("MASTER_PORT", address.port().to_string());
            let mut child = command.stdout(Stdio::piped()).spawn()?;
            let lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
            Ok(Self { child, lines })
        };
        (0..size).map(start).collect()
    }

    /// Waits for a line that begins with `start`, and gives the rest of it.
    pub(super) fn await_line(&mut self, start: &str) -> Outcome<String> {
        let mut lines = self.lines.by_ref().map_while(std::io::Result::ok);
        let found = lines.find_map(|line| Some(line.strip_prefix(start)?.to_owned()));
        Ok(found.ok_or(format!("a rank has ended without printing `{start}`"))?)
    }

    pub(super) fn signal(&self, signal: libc::c_int) {
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(self.child.id() as libc::pid_t, signal) };
    }

    pub(super) fn succeed(mut self) -> Outcome {
        let status = self.child.wait()?;
        assert!(status.success(), "a rank has ended with {status}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// In the test's own process, starts `size` ranks and gives them. In each of those, runs `part` and exits.
fn job(
    cx: Context,
    size: usize,
    part: impl AsyncFnOnce(Communicator) -> Result<()>,
) -> Outcome<Vec<Process>> {
    if env::var_os("RANK").is_some() {
        // SAFETY: this is the disposition that a program which is not Rust's has.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let joined = async {
            part(Communicator::join(&cx.device().await?, Rendezvous::from_env()?).await?).await
        };
        cx.runtime().block_on(joined)?;
        std::process::exit(0);
    }
    let binary = env::current_exe()?;
    Process::start_all(size, || {
        let mut command = Command::new(&binary);
        programs::die_with_parent(&mut command);
        command
    })
}

fn every_call_is_right_with_8_to_1_processes(cx: Context) -> Outcome {
    let part = async |mut rank: Communicator| loop {
        assert_eq!(rank.engine(), CollectiveEngine::Gloo);
        every_call(&rank).await?;
        if rank.size() == 3 {
            every_reduction(&rank).await?;
        }
        if rank.rank() == rank.size() / 2 {
            return Ok(());
        }
        // This fails once that rank has left.
        assert!(sum_of_ranks(&rank).await.is_err());
        rank = rank.shrink().await?;
    };
    job(cx, MAX_RANKS, part)?
        .into_iter()
        .try_for_each(Process::succeed)
}

/// Sums until that fails, and gives the error. A sum is long enough for a signal to come in its midst.
async fn sum_until_it_fails(rank: &Communicator) -> Result<Result<()>> {
    let stream = rank.device().stream();
    let (ones, sums) = (
        stream.alloc_from(vec![1u32; 1 << 16]).await?,
        stream.alloc::<u32>(1 << 16).await?,
    );
    for round in 0.. {
        let summing = rank.all_reduce(&stream, &ones, &sums, ReduceOp::Sum);
        let is_accepted = summing.is_ok();
        let summed = failure_of(summing).await;
        if summed.is_err() {
            println!("failed");
            assert_eq!(
                read(rank.device(), &sums)
                    .await
                    .is_err_and(|it| it.is_poison()),
                is_accepted
            );
            return Ok(summed);
        }
        if round == 2 {
            println!("summing");
        }
    }
    unreachable!()
}

async fn go_on_without(rank: &Communicator, culprit: usize) -> Result<()> {
    let survivor = rank.with_timeout(Duration::from_secs(60)).shrink().await?;
    assert_eq!(
        sum_of_ranks(&survivor).await?,
        (0..rank.size()).sum::<usize>() - culprit
    );
    Ok(())
}

fn killed_rank_fails_the_others_within_a_second_and_they_go_on(cx: Context) -> Outcome {
    let culprit = cx.round % 4;
    let mut ranks = job(cx, 4, async |rank| {
        assert_blames(
            sum_until_it_fails(&rank).await?,
            (RankFailed, culprit),
            &["all-reduce", "died"],
        );
        go_on_without(&rank, culprit).await
    })?;
    ranks[culprit].await_line("summing")?;
    let killed = Instant::now();
    drop(ranks.remove(culprit));
    ranks
        .iter_mut()
        .try_for_each(|rank| rank.await_line("failed").map(drop))?;
    assert!(
        killed.elapsed() < Duration::from_secs(1),
        "{:?}",
        killed.elapsed()
    );
    ranks.into_iter().try_for_each(Process::succeed)
}

fn stopped_rank_is_named_at_the_deadline_and_left_out(cx: Context) -> Outcome {
    let culprit = cx.round % 3;
    let mut ranks = job(cx, 3, async |rank| {
        let failure = sum_until_it_fails(&rank.with_timeout(Duration::from_secs(3))).await?;
        assert_blames(
            failure,
            (TimedOut, culprit),
            &["all-reduce", "does not answer"],
        );
        if rank.rank() != culprit {
            return go_on_without(&rank, culprit).await;
        }
        assert_error(rank.shrink().await, RankFailed, &["without this one"]);
        Ok(())
    })?;
    let mut stopped = ranks.remove(culprit);
    stopped.await_line("summing")?;
    stopped.signal(libc::SIGSTOP);
    ranks.into_iter().try_for_each(Process::succeed)?;
    stopped.signal(libc::SIGCONT);
    stopped.succeed()
}

fn rank_with_another_count_is_named_and_no_process_aborts(cx: Context) -> Outcome {
    let ranks = job(cx, 3, async |rank| {
        let stream = rank.device().stream();
        let x = stream
            .alloc::<f32>(if rank.rank() == 1 { 4096 } else { 1024 })
            .await?;
        let summed = async { rank.all_reduce(&stream, &x, &x, ReduceOp::Sum)?.await };
        assert_blames(summed.await, (Mismatch, 1), &["4096 f32", "1024 f32"]);
        match rank.rank() {
            1 => Ok(()),
            _ => go_on_without(&rank, 1).await,
        }
    });
    ranks?.into_iter().try_for_each(Process::succeed)
}

/// The root of a broadcast ends long before the last rank does.
fn process_may_exit_as_soon_as_its_last_call_has_ended(cx: Context) -> Outcome {
    let ranks = job(cx, 4, async |rank| {
        let stream = rank.device().stream();
        let x = stream
            .alloc_from(vec![rank.rank() as u8 + 1; 1 << 20])
            .await?;
        if rank.rank() == 3 {
            stream.then_do_host_callback(move || {
                std::thread::sleep(Duration::from_millis(120 * cx.round as u64))
            })?;
        }
        rank.broadcast(&stream, &x, &x, 0)?.await?;
        if rank.rank() == 3 {
            assert_eq!(stream.download(&x)?.await?.last(), Some(&1));
        }
        // SAFETY: it has no preconditions. Nothing is dropped, and no exit hook runs.
        unsafe { libc::_exit(0) }
    });
    ranks?.into_iter().try_for_each(Process::succeed)
}

fn two_processes_share_a_gpu_on_nccl(cx: Context) -> Outcome {
    let mut ranks = job(cx, 2, async |rank| {
        assert_eq!(rank.engine(), CollectiveEngine::Nccl);
        every_call(&rank).await?;
        assert_blames(
            sum_until_it_fails(&rank).await?,
            (RankFailed, 1),
            &["all-reduce"],
        );
        go_on_without(&rank, 1).await
    })?;
    ranks[1].await_line("summing")?;
    drop(ranks.pop());
    ranks.into_iter().try_for_each(Process::succeed)
}
