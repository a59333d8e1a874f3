//! The loop that every thread with a role in a stream runs: report, get a step, settle, take the step.

use super::device::DeviceCore;
use super::dispatcher::StreamRef;
use super::fence::QueuedFence;
use super::op::Runtime;
use super::{callback_scope, collectives};
use crate::scheduler::{Batch, Nanos, Prospect, Report, Retired, Role, Step, Thread};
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

    /// Gives the batch back with its outcome. `None` means that the role has moved elsewhere,
    /// where the loop will be run again.
    fn submit(
        &mut self,
        at: &Context<'_>,
        batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>>;

    /// As for [`submit`](Self::submit). A borrowed thread is given no callbacks.
    fn call(&mut self, at: &Context<'_>, batch: Box<Batch<Runtime>>)
    -> Option<Box<Batch<Runtime>>>;

    /// Hands collectives to their communicator, which does not block.
    fn begin(&mut self, at: &Context<'_>, batch: &mut Batch<Runtime>) {
        collectives::begin(at.stream, batch, || Ok(()));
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

    /// The device's time. This may be called under the scheduler's lock.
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
    let mut may_be_done = false;
    loop {
        let thread = executor.thread();
        // A step that only ends the role needs no time. Any other is better given it from outside the lock.
        let now = (!may_be_done).then(|| executor.now(stream.device()));
        // What the closure returned would be copied several times.
        let mut decided = None;
        stream.with(|scheduler, key| {
            let late = || (scheduler.has_work(key)).then(|| executor.now(stream.device()));
            scheduler.set_time(now.or_else(late).unwrap_or(0));
            let step = scheduler.step((key, role, thread), &mut report, &mut retired);
            decided = Some((step, scheduler.policy, stream.timeline.signals()));
        });
        let (step, policy, signals) = decided?;
        let at = Context {
            stream,
            policy,
            signals,
        };
        may_be_done = matches!(step, Step::Continue(_)) && !retired.is_empty();
        if !matches!(step, Step::Linger(_) | Step::Leave) || !retired.is_empty() {
            executor.begin_work(matches!(step, Step::Wait(..)));
        }
        executor.settle(stream, &mut retired);
        match step {
            Step::Submit(batch) => report = Report::Ran(executor.submit(&at, batch)?),
            Step::Call(batch) => report = Report::Ran(executor.call(&at, batch)?),
            Step::Begin(mut batch) => {
                executor.begin(&at, &mut batch);
                report = Report::Ran(batch);
            }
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

/// Makes the last `report` of a submitter, and passes that role to the device's own executor.
pub(super) fn pass_on(stream: &StreamRef, mut report: Report<Runtime>) {
    let mut retired = Retired::default();
    let now = stream.device().nanos();
    stream.with(|scheduler, key| {
        scheduler.set_time(now);
        scheduler.step((key, Role::Submitter, None), &mut report, &mut retired);
    });
    stream.settle(&mut retired);
}
