//! The loop that every thread with a role in a stream runs: report, get a step, settle, take the step.

use super::device::DeviceCore;
use super::dispatcher::StreamRef;
use super::fence::QueuedFence;
use super::op::Runtime;
use super::{callback_scope, collectives};
use crate::scheduler::{
    Batch, Calls, Nanos, Ops, Outcome, Prospect, Report, Retired, Role, Step, Thread,
};
use crate::threads::caught;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// How one kind of thread takes the scheduler's steps.
pub(super) trait Executor {
    /// What the thread can do at its next step, if it is the submitter. `None` gives up that role.
    fn thread(&mut self) -> Option<Thread>;

    fn settle(&mut self, stream: &StreamRef, retired: &mut Retired<Runtime>) {
        stream.settle(retired);
    }

    /// `None` means that the role has moved elsewhere, where the loop will be run again.
    fn submit(&mut self, at: &Context<'_>, batch: Batch<Runtime>) -> Option<Outcome<Runtime>>;

    /// As for [`submit`](Self::submit). A borrowed thread is given no callbacks.
    fn call(&mut self, at: &Context<'_>, calls: Calls<Runtime>) -> Option<Outcome<Runtime>>;

    /// Hands collectives to their communicator, which does not block.
    fn begin(&mut self, at: &Context<'_>, ops: Ops<Runtime>, first: u64) -> Outcome<Runtime> {
        collectives::begin(at.stream, (ops, first), || Ok(()))
    }

    /// Polls a fence, which covers this many operations, for as long as the thread may, and says
    /// whether it is reached.
    fn poll(&mut self, _: &Context<'_>, _count: u64, queued: &QueuedFence) -> Result<bool> {
        queued.fence.poll()
    }

    /// Returns once such a fence is reached.
    fn wait(&mut self, _: &Context<'_>, _count: u64, queued: &QueuedFence) -> Result<()> {
        queued.fence.wait()
    }

    /// The device's time.
    fn now(&self, device: &DeviceCore) -> Nanos {
        device.nanos()
    }

    /// Spins briefly for a signal, if the thread is one that spins.
    fn linger(&mut self, _: &Context<'_>, _: Prospect) {}

    /// Says that the thread is about to do something that may block. If it `sleeps` on a fence,
    /// its last spin says nothing about the next.
    fn begin_work(&mut self, _sleeps: bool) {}
}

/// The stream, as it was when a step was decided.
pub(super) struct Context<'a> {
    pub(super) stream: &'a StreamRef,
    pub(super) policy: WaitPolicy,
    signals: u64,
}

impl Context<'_> {
    /// Whether the scheduler has had news for the submitter since.
    pub(super) fn is_signalled(&self) -> bool {
        self.stream.timeline.signals() != self.signals
    }
}

/// Plays `role` in `stream` until the scheduler ends it, or `executor` moves it elsewhere.
///
/// A panic here would leave the role with no thread, so it loses the device.
pub(super) fn run(
    stream: &StreamRef,
    (role, report): (Role, Report<Runtime>),
    executor: &mut impl Executor,
) {
    if let Err(panic) = caught(|| take_steps(stream, (role, report), executor)) {
        stream.dispatcher.wreck(&panic);
    }
}

fn take_steps(
    stream: &StreamRef,
    (mut role, mut report): (Role, Report<Runtime>),
    executor: &mut impl Executor,
) -> Option<()> {
    let mut retired = Retired::default();
    // Gives the report on a fence, which `ask` may find reached. Its errors and panics are fatal.
    let reach = |count, ask: &mut dyn FnMut() -> Result<bool>| {
        let asked = caught(ask)
            .map_err(|panic| stream.device().panicked(panic))
            .flatten();
        match asked.map_err(|error| stream.device().lose(error)) {
            Ok(true) => Report::Reached(count),
            Ok(false) | Err(_) => Report::Nothing,
        }
    };
    loop {
        let thread = executor.thread();
        let now = executor.now(stream.device());
        let mut step = Step::Leave;
        let at = next_step(
            stream,
            (role, thread, now),
            (&mut report, &mut step),
            &mut retired,
        );
        if !matches!(step, Step::Linger(_) | Step::Leave) || !retired.is_empty() {
            executor.begin_work(matches!(step, Step::Wait(..)));
        }
        executor.settle(stream, &mut retired);
        match step {
            Step::Submit(batch) => report = Report::Ran(executor.submit(&at, batch)?),
            Step::Call(calls) => report = Report::Ran(executor.call(&at, calls)?),
            Step::Begin(ops, first) => report = Report::Ran(executor.begin(&at, ops, first)),
            Step::Poll(count, fence) => {
                report = reach(count, &mut || executor.poll(&at, count, &fence))
            }
            Step::Wait(count, fence) => {
                report = reach(count, &mut || {
                    executor.wait(&at, count, &fence).map(|()| true)
                })
            }
            Step::Linger(prospect) => executor.linger(&at, prospect),
            Step::Fail(replies, cause) => {
                // A reply whose future is gone drops the user's value.
                let _scope = callback_scope::enter(Some((stream.timeline.address, 0)));
                for reply in replies {
                    reply.resolve(Err(cause.clone()));
                }
            }
            Step::Continue(next) => role = next,
            Step::Leave => return None,
        }
    }
}

/// Trades the `report` for the next `step`. Both are too large to move cheaply.
#[inline(always)]
fn next_step<'a>(
    stream: &'a StreamRef,
    (role, thread, now): (Role, Option<Thread>, Nanos),
    (report, step): (&mut Report<Runtime>, &mut Step<Runtime>),
    retired: &mut Retired<Runtime>,
) -> Context<'a> {
    stream.with(|scheduler, key| {
        scheduler.set_time(now);
        *step = scheduler.step((key, role, thread), report, retired);
        Context {
            stream,
            policy: scheduler.policy,
            signals: stream.timeline.signals(),
        }
    })
}

/// Makes the last `report` of a submitter, and passes that role to the device's own executor.
pub(super) fn pass_on(stream: &StreamRef, mut report: Report<Runtime>) {
    let mut retired = Retired::default();
    next_step(
        stream,
        (Role::Submitter, None, stream.device().nanos()),
        (&mut report, &mut Step::Leave),
        &mut retired,
    );
    stream.settle(&mut retired);
}
