//! What one rank knows of a communicator, and what must be done about it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::matching::Matcher;
use crate::collective::mesh::Urgency;
use crate::collective::message::{Failure, Note, Status};
use crate::collective::task::Task;
use crate::runtime::Oneshot;
use crate::runtime::ops::Ticket;
use crate::types::error::Error;

/// After a failure, a rank waits this long for the others to know of it, before it stops its engine.
/// An NCCL kernel that is aborted releases its peers' kernels, which then end with rubbish.
pub(super) const NOTICE: Duration = Duration::from_millis(500);

/// Something to do once the lock is released. Effects are carried out in order.
pub(in crate::collective) enum Effect {
    Send(usize, Note, Urgency),
    Start(Arc<Task>),
    Stop,
    /// Tell the job that this rank will be in no later communicator, so that no shrink waits for it.
    Resign,
    /// Fail a call that has begun.
    Fail(Ticket, Error),
    /// Fail the future of a call that its stream has not come to.
    Answer(Arc<Oneshot<()>>, Error),
    /// Keep all other work off the memory of a task whose engine has not stopped.
    Quarantine(Arc<Task>, Error),
    /// Let go of the task, and then let the call retire.
    Conclude(Option<Arc<Task>>, Option<Ticket>),
    /// The communicator has formed or failed, or its engine has stopped.
    Changed,
}

/// A call that has not been concluded.
pub(super) struct Call {
    pub(super) task: Arc<Task>,
    /// `None` for the join, which is in no stream.
    pub(super) answer: Option<Arc<Oneshot<()>>>,
    /// It has one from when its stream comes to it.
    pub(super) ticket: Option<Ticket>,
    /// Why it will not run. That fails the communicator once the calls before it have ended.
    pub(super) refusal: Option<Error>,
    pub(super) made: Duration,
    pub(super) timeout: Duration,
    /// When the engine finished it.
    pub(super) finished: Duration,
}

impl Call {
    pub(super) fn is_ready(&self) -> bool {
        self.refusal.is_none() && (self.ticket.is_some() || self.answer.is_none())
    }
}

#[derive(Clone, Default)]
pub(super) struct Peer {
    /// Whether it has announced a call since it last said that it was done.
    pub(super) is_busy: bool,
    /// Whether this rank has announced a call to it since it last said so itself.
    pub(super) is_owed_done: bool,
    /// Whether it has left, or its link has ended.
    pub(super) is_gone: bool,
    /// Whether its link has ended. One that has only left may still wait for this rank to be done.
    pub(super) is_cut_off: bool,
    /// How many of this rank's dealings with it have been concluded.
    pub(super) dealings: u64,
    /// If it knows of a failure, how many of those it had finished before.
    pub(super) failed_after: Option<u64>,
    /// Its answer to the latest probe.
    pub(super) status: Option<Status>,
}

/// The latest probe of the other ranks.
#[derive(Default)]
pub(super) struct Probe {
    pub(super) number: u64,
    /// When it was sent, while some have not answered.
    pub(super) open_since: Option<Duration>,
    /// The number of the call whose deadline it was for.
    pub(super) for_call: Option<u64>,
    /// When that call fails.
    pub(super) closes: Duration,
}

/// A failure that is put off for a moment.
pub(super) struct Doom {
    pub(super) failure: Failure,
    /// The engine's error, if that is the cause. A peer may be about to give the real one.
    pub(super) engine_error: Option<Error>,
    pub(super) at: Duration,
}

/// Each phase but the first and the last ends at the latest by the time that it holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Live,
    /// The communicator has failed or been dropped, and its peers may still need the engine.
    Closing(Duration),
    Stopping(Duration),
    Stopped,
}

/// Ranks are called by their numbers in this communicator. Of the calls, each count covers the oldest:
/// `finished <= started <= agreed <= announced`.
pub(in crate::collective) struct Protocol {
    pub(super) rank: usize,
    /// By rank, this one's own included.
    pub(super) peers: Vec<Peer>,
    pub(super) calls: VecDeque<Call>,
    /// The number of the first of `calls`.
    pub(super) first: u64,
    pub(super) announced: usize,
    pub(super) agreed: usize,
    pub(super) started: usize,
    pub(super) finished: usize,
    pub(super) matcher: Matcher,
    /// The rank that the oldest call which has not been agreed waits for.
    pub(super) awaited: Option<usize>,
    /// When the last call was concluded.
    pub(super) progressed: Duration,
    /// No rank knew of a failure at this time.
    pub(super) confirmed: Duration,
    pub(super) probe: Probe,
    pub(super) doom: Option<Doom>,
    pub(super) failure: Option<Error>,
    /// The rank that a shrink leaves out for it.
    pub(super) culprit: Option<usize>,
    /// Once every handle is gone, how long the engine is kept for peers that are still busy.
    pub(super) linger: Option<Duration>,
    pub(super) phase: Phase,
    pub(super) now: Duration,
    pub(in crate::collective) effects: Vec<Effect>,
}

impl Protocol {
    pub(in crate::collective) fn new(rank: usize, size: usize) -> Self {
        let (calls, probe, effects) = Default::default();
        Self {
            rank,
            peers: vec![Peer::default(); size],
            calls,
            first: 0,
            announced: 0,
            agreed: 0,
            started: 0,
            finished: 0,
            matcher: Matcher::new(rank, size),
            awaited: None,
            progressed: Duration::ZERO,
            confirmed: Duration::ZERO,
            probe,
            doom: None,
            failure: None,
            culprit: None,
            linger: None,
            phase: Phase::Live,
            now: Duration::ZERO,
            effects,
        }
    }

    pub(in crate::collective) fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    pub(in crate::collective) fn now(&self) -> Duration {
        self.now
    }

    pub(in crate::collective) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Whether its first call, which is the join, has succeeded.
    pub(in crate::collective) fn has_formed(&self) -> bool {
        self.first > 0
    }

    pub(in crate::collective) fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    pub(in crate::collective) fn culprit(&self) -> Option<usize> {
        self.culprit
    }

    /// The other ranks that have not gone.
    pub(super) fn present(&self) -> impl Iterator<Item = (usize, &Peer)> {
        let is_present = |(rank, peer): &(usize, &Peer)| *rank != self.rank && !peer.is_gone;
        self.peers.iter().enumerate().filter(is_present)
    }

    /// Sends each rank that can be reached the note that `note` gives for it.
    pub(super) fn tell(
        &mut self,
        urgency: Urgency,
        mut note: impl FnMut(usize, &mut Peer) -> Option<Note>,
    ) {
        for (rank, peer) in self.peers.iter_mut().enumerate() {
            if rank != self.rank && !peer.is_cut_off {
                (self.effects)
                    .extend(note(rank, peer).map(|note| Effect::Send(rank, note, urgency)));
            }
        }
    }

    pub(super) fn call_mut(&mut self, number: u64) -> Option<&mut Call> {
        self.calls.get_mut(number.checked_sub(self.first)? as usize)
    }

    pub(super) fn own_status(&self) -> Status {
        match (self.calls.get(self.finished), self.awaited) {
            (None, _) => Status::Idle,
            (Some(_), Some(rank)) if self.finished == self.agreed => Status::WaitsFor(rank),
            (Some(_), _) if self.finished < self.started => Status::InEngine,
            (Some(_), _) => Status::Held,
        }
    }
}
