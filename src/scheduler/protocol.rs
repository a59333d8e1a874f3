//! What goes into a scheduler, and what comes out.
//!
//! A thread that has a [`Role`] in a stream gives the scheduler a [`Report`] of its last [`Step`],
//! and gets the next. Any call may also leave [`Action`]s in the scheduler, for the caller to take.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use futures::future::{AbortHandle, AbortRegistration};
use smallvec::SmallVec;

use super::operation::Payloads;
use super::timeline::{Address, Dependencies, Dependency, Owner, StreamTimeline};
use crate::types::config::Priority;
use crate::types::error::Error;

/// A part to play in one stream. One thread at most has each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Runs the operations, and retires them unless there is a completion waiter.
    Submitter,
    /// Sleeps in the driver until the stream's fences are reached, and retires what they cover.
    CompletionWaiter,
    /// Fails the futures of operations that will not run, but cannot retire yet.
    Sweeper,
    /// The submitter of a stream whose threads have been [evicted](super::abandon).
    Salvager,
}

/// What the submitter's thread is able to do.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Thread {
    /// It may block, and stays until the stream needs it no more.
    Own {
        /// False after a spin has timed out, and on an executor that never spins.
        may_spin: bool,
        /// Whether it has just run many callbacks in a row that nobody waited for.
        is_in_flood: bool,
    },
    /// It is a user's, within a call that has queued work, or within a future that `awaits` some.
    Borrowed { awaits: bool },
}

impl Thread {
    pub(super) fn is_in_flood(self) -> bool {
        matches!(self, Self::Own { is_in_flood, .. } if is_in_flood)
    }
}

/// What a thread does next, after it has settled what has [retired](Retired).
pub(crate) enum Step<P: Payloads> {
    /// Give the batch to its native queue. With no operations, it asks only for a fence.
    Submit(Box<Batch<P>>),
    /// Run the batch's callbacks in order. If there are several and one is not an
    /// [unwatched callback](super::Schedulable::is_unwatched_callback), none may be begun.
    Call(Box<Batch<P>>),
    /// Begin all the batch's collectives, which are of one communicator.
    Begin(Box<Batch<P>>),
    /// Poll the fence, which covers this many operations, until it is reached or the stream is
    /// signalled.
    Poll(u64, P::Fence),
    /// Sleep until the fence, which covers this many operations, is reached.
    Wait(u64, P::Fence),
    /// Spin briefly for a signal, which is likely and would save a wake-up or a fence.
    Linger(Prospect),
    /// Fail these futures.
    Fail(Vec<P::Reply>, Error),
    /// Step again, in this role.
    Continue(Role),
    /// The thread has no role any more.
    Leave,
}

/// What a submitter lingers for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prospect {
    Work,
    /// More work to share a fence, while someone waits for an earlier one that nobody polls.
    WorkBeforeFence,
    /// The end of another stream's work, of which it has been [alerted](super::Scheduler::alert).
    Producer,
}

/// Consecutive operations of one stream, which a submitter runs and then [reports](Report::Ran).
///
/// The scheduler uses each box again. The submitter takes out `waits` and `oldest`, so that no fence is
/// dropped under the lock.
pub(crate) struct Batch<P: Payloads> {
    pub(crate) ops: Vec<P::Op>,
    /// The number of the first.
    pub(crate) first: u64,
    /// The stream's native queue. With `None`, a submitter that needs one puts a new one here.
    pub(crate) queue: Option<P::Queue>,
    /// The priority to give the queue, if the stream has just been lent it.
    pub(crate) priority: Option<Priority>,
    /// Fences of other native queues that the first operation must run after.
    pub(crate) waits: Vec<P::Fence>,
    /// Whether a fence must follow.
    pub(crate) needs_fence: bool,
    /// The stream's oldest fence and the operations that it covers, to poll once afterwards.
    pub(crate) oldest: Option<(u64, P::Fence)>,
    /// For an async callback, which comes alone, the way that a cancel reaches it.
    pub(crate) abort: Option<AbortRegistration>,
    /// The submitter fills this in.
    pub(crate) outcome: Outcome<P::Fence>,
}

impl<P: Payloads> Default for Batch<P> {
    fn default() -> Self {
        Self {
            ops: Vec::new(),
            first: 0,
            queue: None,
            priority: None,
            waits: Vec::new(),
            needs_fence: false,
            oldest: None,
            abort: None,
            outcome: Outcome::finished(0, None),
        }
    }
}

/// What came of a thread's last step.
pub(crate) enum Report<P: Payloads> {
    Nothing,
    /// The oldest fence, which covers this many operations, has been reached.
    Reached(u64),
    Ran(Box<Batch<P>>),
}

/// How a batch went.
pub(crate) struct Outcome<F> {
    /// How many of the operations were begun.
    pub(crate) begun: usize,
    /// Why the last one that was begun failed.
    pub(crate) error: Option<Error>,
    pub(crate) fencing: Fencing<F>,
    /// As for [`Report::Reached`].
    pub(crate) reached: Option<u64>,
}

impl<F> Outcome<F> {
    /// The outcome of so many collectives, which have all been `begun`.
    pub(crate) fn reported(begun: usize) -> Self {
        Self {
            fencing: Fencing::Reported,
            ..Self::finished(begun, None)
        }
    }

    /// The outcome of a batch of which `begun` operations have run to their end, the last with `error`.
    pub(crate) fn finished(begun: usize, error: Option<Error>) -> Self {
        Self {
            begun,
            error,
            fencing: match begun {
                0 => Fencing::Unfenced,
                _ => Fencing::Finished,
            },
            reached: None,
        }
    }
}

/// How the end of the operations of a batch will be known.
pub(crate) enum Fencing<F> {
    /// A later fence will have to cover them.
    Unfenced,
    Fenced(F),
    /// They have finished already.
    Finished,
    /// They are collectives, whose communicator will [conclude](super::Scheduler::conclude) them.
    Reported,
}

/// What a thread must settle before it next acts on the stream.
pub(crate) struct Retired<P: Payloads> {
    /// Values that the stream was asked to keep, to drop first.
    pub(crate) kept: Vec<Box<dyn Send>>,
    pub(crate) ops: SmallVec<[P::Op; 2]>,
    /// The number of the first of `ops`.
    pub(crate) first: u64,
    /// Futures of events, to resolve last. Each fails if one of that many operations has.
    pub(crate) observers: Vec<(u64, P::Reply)>,
    /// The most operations that one of `observers` covers.
    pub(crate) observed: u64,
    /// Fences that are of no more use, to drop.
    pub(crate) fences: SmallVec<[P::Fence; 1]>,
}

impl<P: Payloads> Default for Retired<P> {
    fn default() -> Self {
        Self {
            kept: Vec::new(),
            ops: SmallVec::new(),
            first: 0,
            observers: Vec::new(),
            observed: 0,
            fences: SmallVec::new(),
        }
    }
}

impl<P: Payloads> Retired<P> {
    /// Whether settling it would resolve no future, and run no destructor of a user's.
    pub(crate) fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.observers.is_empty() && self.kept.is_empty()
    }
}

/// A fence of another device, for a native queue to wait for. It [proves](super::proof) nothing.
pub(crate) struct Offer<F> {
    /// The dependency that it meets.
    pub(super) met: Dependency,
    pub(super) fence: F,
    /// What the work before the fence waits for on its device. A fault there releases the fence ahead
    /// of these, so whoever waits for it must wait for them too.
    pub(super) behind: Dependencies,
}

/// Something to do once the scheduler's lock is released.
pub(crate) enum Action {
    /// Have an executor take this role in the stream.
    Start(Arc<StreamTimeline>, Role),
    /// Call [`patrol`](super::Scheduler::patrol) at intervals, until that says to stop.
    Patrol(Patrol),
    /// Call [`watchdog`](super::Scheduler::watchdog) once, after this long.
    Alarm(Duration),
    /// Pass the dependency to its own scheduler's [`want`](super::Scheduler::want).
    Want(Dependency),
    /// Pass these to the [`watch`](super::Scheduler::watch) of the dependency's own scheduler. The
    /// flag asks for a fence, and must be cleared unless the two devices are lost together. An
    /// [`Offer`] that comes back goes to [`offer`](super::Scheduler::offer).
    Watch(Dependency, Address, bool),
    /// Pass the address to the [`notify`](super::Scheduler::notify) of that scheduler.
    Notify(Arc<Owner>, Address),
    Wake(Waker),
    Abort(AbortHandle),
    /// Drop this, which would take too long under the lock.
    Free(Box<dyn Send>),
    /// Have the allocator return to the system what a burst has freed.
    TrimHeap,
}

pub(crate) type Actions = SmallVec<[Action; 2]>;

/// What a thread looks after at intervals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patrol {
    /// Streams that have work on the device, and no thread.
    ParkedStreams,
    /// Tasks that wait for room behind one that ignores its wake-up.
    WaitQueues,
}
