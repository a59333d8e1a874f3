//! The scheduler's record of one stream.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::future::AbortHandle;

use super::native_queues::{Loan, QueueClass};
use super::operation::{Class, Nanos, Payloads, Schedulable, Summary};
use super::protocol::{Action, Actions, Offer, Role};
use super::timeline::{Address, Dependencies, Dependency, Owner, StreamTimeline};
use super::wait_queue::WaitQueue;
use crate::types::config::{Load, Priority};
use crate::types::shutdown::ShutdownGroup;

/// What a stream is made with.
#[derive(Clone, Default)]
pub(crate) struct StreamOptions {
    pub(crate) group: Arc<ShutdownGroup>,
    pub(crate) priority: Priority,
    pub(crate) class: QueueClass,
    /// Whether the threads that queue its work offer to submit it too.
    pub(crate) borrows_threads: bool,
}

/// Which threads see to a stream's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// None does. The stream is empty, stalled or parked.
    Idle,
    /// A submitter does. `may_park` is false once a future counts on it to see the work through.
    Submitting {
        may_park: bool,
    },
    /// A completion waiter does.
    Waiting,
    SubmittingAndWaiting,
}

impl Activity {
    pub(super) const SUBMITTING: Self = Self::Submitting { may_park: true };

    pub(super) fn has_submitter(self) -> bool {
        matches!(self, Self::Submitting { .. } | Self::SubmittingAndWaiting)
    }

    pub(super) fn has_waiter(self) -> bool {
        matches!(self, Self::Waiting | Self::SubmittingAndWaiting)
    }
}

/// How long a stream has been on the patrol's list of parked streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parking {
    Unlisted,
    /// Since the last patrol it has joined the list, or a borrowed thread has retired some work.
    Fresh,
    Stale,
}

/// The sweeper's work on a failed stream.
#[derive(Default)]
pub(super) struct Sweep {
    pub(super) is_running: bool,
    /// The failed operations below this number have been dealt with.
    pub(super) next: u64,
}

/// What the scheduler keeps of the operations that the submitter has, since that may never come back.
pub(super) struct Handed<P: Payloads> {
    pub(super) since: Nanos,
    pub(super) summaries: Vec<Summary>,
    /// That of the last, if it is awaited. No other is.
    pub(super) reply: Option<P::Reply>,
    /// What the first waits for on the device.
    pub(super) behind: Dependencies,
    pub(super) peer_memory: Vec<P::PeerMemory>,
}

impl<P: Payloads> Default for Handed<P> {
    fn default() -> Self {
        Self {
            since: 0,
            summaries: Vec::new(),
            reply: None,
            behind: Dependencies::new(),
            peer_memory: Vec::new(),
        }
    }
}

/// A stream's hold on one of the threads for host callbacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Permit {
    None,
    /// With its place in the queue. The stream is woken when it is granted one.
    Requested(u64),
    Held,
}

/// A point behind the first `count` operations of a stream.
pub(super) struct Checkpoint<F> {
    pub(super) count: u64,
    /// `None` if those operations had finished when they were reported.
    pub(super) fence: Option<F>,
    pub(super) is_reached: bool,
}

pub(super) type Checkpoints<P> = VecDeque<Checkpoint<<P as Payloads>::Fence>>;

/// The streams and joins that have stalled until some work retires, by how many operations they
/// wait for.
pub(super) type Watchers = BTreeMap<(u64, Address), Watcher>;

pub(super) struct Watcher {
    /// Its scheduler, if that is another device's.
    pub(super) owner: Option<Arc<Owner>>,
    /// Whether it could go on as soon as that work has a fence.
    pub(super) wants_fence: bool,
}

/// Operations move from `pending`, through the submitter, to `in_flight`:
/// `settled <= retired <= fenced <= submitted() <= taken <= admitted()`.
#[repr(C, align(64))]
pub(super) struct Stream<P: Payloads> {
    pub(super) pending: VecDeque<P::Op>,
    /// The number of the first pending operation.
    pub(super) taken: u64,
    pub(super) load: Load,
    pub(super) activity: Activity,
    pub(super) parking: Parking,
    /// False once every handle has been dropped.
    pub(super) has_handles: bool,
    /// How many operations it may have in flight while native queues are scarce: as many as have
    /// lately taken one turn. It is 0 until that has been measured.
    pub(super) window: u16,
    /// How many of its newest operations are host callbacks, as far as this can count.
    pub(super) callbacks_in_a_row: u16,

    pub(super) timeline: Arc<StreamTimeline>,
    pub(super) options: StreamOptions,
    pub(super) wait_queue: WaitQueue,
    /// How many operations permits have reserved under its soft limit.
    pub(super) reserved: usize,

    pub(super) handed: Option<Box<Handed<P>>>,
    pub(super) in_flight: VecDeque<P::Op>,
    pub(super) checkpoints: Checkpoints<P>,
    /// How many operations some checkpoint covers or has covered.
    pub(super) fenced: u64,
    /// Someone waits for this many operations, which were no longer pending when that was asked.
    pub(super) fence_wanted: u64,
    /// How many operations are known to have had their futures resolved.
    pub(super) settled: u64,
    /// The last [unproven](super::proof) operation is among this many.
    pub(super) unproven: u64,
    /// The [collectives](super::collectives) among this many operations have ended.
    pub(super) concluded: u64,
    /// Whether it has been failed from outside, and no collective in flight has been told of that.
    pub(super) is_interrupted: bool,
    pub(super) loan: Loan<P::Queue>,
    pub(super) permit: Permit,
    /// Whether it is among the scheduler's [runs](super::runs).
    pub(super) is_running: bool,
    /// How many operations the watchdog has found ended before they could retire.
    pub(super) ended: u64,
    /// Once its threads have been [evicted](super::abandon), how many of them have not come back.
    pub(super) evicted: Option<u8>,

    pub(super) watchers: Watchers,
    /// Futures of events, by how many operations they cover. Each fails if one of so many does.
    pub(super) observers: BTreeMap<u64, Vec<(u64, P::Reply)>>,
    /// Users' values, each with the number of operations that it outlasts.
    pub(super) kept: VecDeque<(u64, Box<dyn Send>)>,
    /// Ends the async callback that is running.
    pub(super) abort: Option<AbortHandle>,
    pub(super) sweep: Sweep,
    pub(super) offers: Vec<Offer<P::Fence>>,
}

impl<P: Payloads> Stream<P> {
    pub(super) fn new(timeline: Arc<StreamTimeline>, options: StreamOptions) -> Self {
        Self {
            pending: VecDeque::new(),
            taken: 0,
            load: Load::default(),
            activity: Activity::Idle,
            parking: Parking::Unlisted,
            has_handles: true,
            window: 0,
            callbacks_in_a_row: 0,
            ended: 0,
            timeline,
            options,
            wait_queue: WaitQueue::default(),
            reserved: 0,
            handed: None,
            permit: Permit::None,
            is_running: false,
            evicted: None,
            in_flight: VecDeque::new(),
            checkpoints: VecDeque::new(),
            fenced: 0,
            fence_wanted: 0,
            settled: 0,
            unproven: 0,
            concluded: 0,
            is_interrupted: false,
            loan: Loan::None,
            watchers: Watchers::new(),
            observers: BTreeMap::new(),
            kept: VecDeque::new(),
            abort: None,
            sweep: Sweep::default(),
            offers: Vec::new(),
        }
    }

    pub(super) fn admitted(&self) -> u64 {
        self.taken + self.pending.len() as u64
    }

    /// How many operations the submitter has reported as begun.
    pub(super) fn submitted(&self) -> u64 {
        self.timeline.retired() + self.in_flight.len() as u64
    }

    pub(super) fn is_in_callback(&self) -> bool {
        let first = self.handed.as_ref().map(|handed| handed.summaries[0]);
        first.is_some_and(|first| !first.class.needs_native_queue())
    }

    /// Whether its pending operations are all to be skipped.
    pub(super) fn is_skipping(&self) -> bool {
        self.timeline.failed_from() <= self.taken
    }

    /// Whether its native queue may still have work. A batch that a failure stopped before its
    /// first operation leaves a fence with nothing in flight.
    pub(super) fn is_on_device(&self) -> bool {
        !self.in_flight.is_empty() || !self.checkpoints.is_empty()
    }

    /// Whether all that was submitted has retired, and the submitter may retire what comes next.
    pub(super) fn is_drained(&self) -> bool {
        !self.is_on_device() && !self.activity.has_waiter()
    }

    /// Its last operation in flight, if that is a collective. All the others then are too.
    pub(super) fn last_collective(&self) -> Option<&P::Op> {
        (self.in_flight.back()).filter(|last| last.header().class() == Class::Collective)
    }

    /// Whether some operations in flight have no checkpoint behind them.
    pub(super) fn has_unfenced(&self) -> bool {
        self.fenced < self.submitted()
    }

    /// Whether it has [unproven](super::proof) work in flight.
    pub(super) fn has_unproven(&self) -> bool {
        self.unproven > self.timeline.retired()
    }

    pub(super) fn offer_for(&self, dependency: &Dependency) -> Option<&Offer<P::Fence>> {
        self.offers
            .iter()
            .find(|offer| offer.met.covers(dependency))
    }

    /// Whether its next operation has stalled only on work that is about to end.
    pub(super) fn is_about_to_start(&self) -> bool {
        let dependencies = self.pending.front().map(|op| &op.header().dependencies);
        dependencies.is_some_and(|all| !all.is_empty() && all.iter().all(Dependency::is_imminent))
    }

    /// The last operation that `checkpoint` covers, if that is still in flight.
    pub(super) fn last_under(&self, checkpoint: &Checkpoint<P::Fence>) -> Option<&P::Op> {
        let index = checkpoint.count.checked_sub(self.timeline.retired() + 1)?;
        self.in_flight.get(index as usize)
    }

    /// Whether someone waits for the last operation in flight.
    pub(super) fn is_last_awaited(&self) -> bool {
        self.in_flight.back().is_some_and(Schedulable::needs_fence)
    }

    /// The oldest fence that is not known to be reached, with how many operations it covers.
    pub(super) fn oldest_fence(&self) -> Option<(u64, P::Fence)> {
        let oldest = self.checkpoints.front().filter(|first| !first.is_reached)?;
        Some((oldest.count, oldest.fence.clone()?))
    }

    /// Whether an event's future or another stream waits for any of its work.
    pub(super) fn has_followers(&self) -> bool {
        !self.observers.is_empty() || !self.watchers.is_empty()
    }

    /// Gets a submitter to look at the stream.
    pub(super) fn wake(&mut self, actions: &mut Actions) {
        self.activity = match self.activity {
            Activity::Idle => Activity::SUBMITTING,
            Activity::Waiting => Activity::SubmittingAndWaiting,
            Activity::Submitting { .. } | Activity::SubmittingAndWaiting => {
                return self.timeline.signal();
            }
        };
        self.start(Role::Submitter, actions);
    }

    /// Has an executor take `role`, which has been reserved.
    pub(super) fn start(&self, role: Role, actions: &mut Actions) {
        actions.push(Action::Start(self.timeline.clone(), self.cast(role)));
    }

    /// What the thread that takes `role` from now on is called.
    pub(super) fn cast(&self, role: Role) -> Role {
        match (role, self.evicted) {
            (Role::Submitter, Some(_)) => Role::Salvager,
            (Role::Submitter | Role::CompletionWaiter | Role::Sweeper | Role::Salvager, _) => role,
        }
    }

    /// Gets a submitter to see its work through, if the stream is parked.
    pub(super) fn unpark(&mut self, actions: &mut Actions) {
        // One whose fence has been reached waits for a proof, and will be told. So will one with
        // collectives in flight.
        let is_unproven = self
            .checkpoints
            .front()
            .is_some_and(|first| first.is_reached);
        let needs_thread = self.is_on_device() && !is_unproven && self.last_collective().is_none();
        if self.activity == Activity::Idle && needs_thread {
            self.wake(actions);
        }
    }

    /// Notes that someone waits for the first `count` operations, so that they get a fence.
    pub(super) fn want(&mut self, count: u64) {
        if count > self.taken {
            let index = (count - 1 - self.taken) as usize;
            self.pending[index].header_mut().is_wanted = true;
        } else if count > self.fenced {
            // While an operation lacks a fence, the stream has a submitter or is parked.
            self.fence_wanted = self.fence_wanted.max(count);
            self.timeline.signal();
        }
    }
}
