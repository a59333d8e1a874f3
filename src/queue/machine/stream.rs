//! The machine's record of one stream.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use futures::future::AbortHandle;

use super::Effects;
use super::inline::Parking;
use super::lanes::LaneHold;
use crate::backend::Mark;
use crate::queue::device::{DeviceCore, Scope};
use crate::queue::gate::Gate;
use crate::queue::inline::Inline;
use crate::queue::op::Op;
use crate::queue::progress::{Progress, StreamKey};
use crate::queue::simulation::Job;
use crate::queue::slot::{Manner, Reply};
use crate::types::config::{Load, Priority, StreamConfig, WaitPolicy};

/// Operations move from `pending`, through the turn's hands, to `flight`:
/// `retired <= marked <= retired + flight.len() <= taken <= taken + pending.len()`.
///
/// Admission writes only its first cache line, and reads only that and the next.
#[repr(C, align(64))]
pub(super) struct Stream {
    pub(super) pending: VecDeque<Op>,
    /// The number of the first pending operation.
    pub(super) taken: u64,
    pub(super) load: Load,
    pub(super) has_turn: bool,
    pub(super) has_sleeper: bool,

    pub(super) progress: Arc<Progress>,
    pub(super) device: Arc<DeviceCore>,
    pub(super) scope: Arc<Scope>,
    pub(super) priority: Priority,
    pub(super) is_inline: bool,
    pub(super) gate: Gate,

    pub(super) flight: VecDeque<Op>,
    /// Each mark with the number of operations that it covers. `None` is reached as soon as the
    /// marks before it are.
    pub(super) marks: VecDeque<(u64, Option<Arc<dyn Mark>>)>,
    /// The number of operations that some mark covers or has covered.
    pub(super) marked: u64,
    /// Someone waits for an operation that has been taken and has no mark yet.
    pub(super) mark_due: bool,
    pub(super) lane: LaneHold,

    /// Stalled streams, each with the number of this one's operations that it waits for, and its
    /// serial number.
    pub(super) dependents: BinaryHeap<Reverse<(u64, u64, StreamKey)>>,
    /// Futures of events, by the number of operations that they cover.
    pub(super) observers: BTreeMap<u64, Observers>,
    /// Ends the async callback that is running.
    pub(super) abort: Option<AbortHandle>,

    pub(super) has_sweeper: bool,
    /// The sweeper has dealt with the failed operations below this number.
    pub(super) swept: u64,
    /// Operations have retired whose futures are not resolved yet.
    pub(super) settling: bool,
    /// Whether the last callbacks were many in a row that nobody waited for.
    pub(super) is_flooded: bool,
    /// Every handle has been dropped.
    pub(super) orphaned: bool,
    /// Its one operation only stands for its edges: see [`join`](super::join).
    pub(super) is_join: bool,

    pub(super) parking: Parking,
    /// A future has found the turn taken, and counts on its holder not to park the stream.
    pub(super) is_awaited: bool,

    /// Users' values, each with the number of operations that it outlasts.
    pub(super) kept: VecDeque<(u64, Box<dyn Send>)>,
}

/// Each reply with the `inherits` of its edge.
pub(super) type Observers = Vec<(u64, Arc<dyn Reply>)>;

impl Stream {
    pub(super) fn new(
        progress: Arc<Progress>,
        device: Arc<DeviceCore>,
        scope: Arc<Scope>,
        config: &StreamConfig,
    ) -> Self {
        let is_inline = config.inline && device.simulation.is_none();
        Self {
            progress,
            device,
            scope,
            priority: config.priority,
            load: Load::default(),
            gate: Gate::default(),
            pending: VecDeque::new(),
            taken: 0,
            flight: VecDeque::new(),
            marks: VecDeque::new(),
            marked: 0,
            mark_due: false,
            lane: LaneHold::default(),
            dependents: BinaryHeap::new(),
            observers: BTreeMap::new(),
            abort: None,
            has_turn: false,
            has_sleeper: false,
            has_sweeper: false,
            swept: 0,
            settling: false,
            is_flooded: false,
            orphaned: false,
            is_inline,
            parking: Parking::Unlisted,
            is_awaited: false,
            is_join: false,
            kept: VecDeque::new(),
        }
    }

    pub(super) fn admitted(&self) -> u64 {
        self.taken + self.pending.len() as u64
    }

    /// The number of operations that have been handed over.
    pub(super) fn submitted(&self) -> u64 {
        self.progress.retired() + self.flight.len() as u64
    }

    /// Whether its lane may still have work. A batch that a failure stopped before its first
    /// operation leaves a mark with nothing in flight.
    pub(super) fn is_on_device(&self) -> bool {
        !self.flight.is_empty() || !self.marks.is_empty()
    }

    /// Whether all that was handed over has retired, and the turn may retire what comes next.
    pub(super) fn is_drained(&self) -> bool {
        !self.is_on_device() && !self.has_sleeper
    }

    /// Whether someone waits for the last operation that was handed over, should it have no mark.
    pub(super) fn is_mark_due(&self) -> bool {
        self.mark_due || self.flight.back().is_some_and(|op| op.needs_mark())
    }

    /// Whether anyone waits for work that has a mark.
    pub(super) fn is_watched(&self) -> bool {
        let last_under = |count: u64| {
            let index = count.checked_sub(self.progress.retired() + 1)?;
            self.flight.get(index as usize)
        };
        let mut lasts = self
            .marks
            .iter()
            .filter_map(|(count, _)| last_under(*count));
        lasts.any(|op| op.needs_mark()) || !self.observers.is_empty() || !self.dependents.is_empty()
    }

    /// Has the next operation go to the start of an emptied list, which is where its bookmark is.
    pub(super) fn rewind(&mut self) {
        if self.pending.is_empty() {
            self.pending.clear();
        }
    }

    /// Gets a worker to look at the stream.
    pub(super) fn wake(&mut self, effects: &mut Effects) {
        if std::mem::replace(&mut self.has_turn, true) {
            self.progress.signal();
        } else {
            self.pass_turn(effects);
        }
    }

    /// Has a worker take the turn, which is claimed.
    pub(super) fn pass_turn(&self, effects: &mut Effects) {
        let key = self.progress.key;
        match &self.device.simulation {
            None => effects.turns.push(key),
            Some(simulation) => effects.simulated.push((simulation.clone(), Job::Turn(key))),
        }
    }

    /// How its futures wait, given the device's policy.
    pub(super) fn manner(&self, policy: WaitPolicy) -> Manner {
        match (&self.device.simulation, policy) {
            (Some(simulation), _) => Manner::Attend(simulation.clone()),
            (None, _) if self.is_inline => Manner::Inline(Inline {
                stream: self.progress.clone(),
                device: self.device.clone(),
                policy,
            }),
            (None, WaitPolicy::Sleep) => Manner::Sleep,
            (None, _) => Manner::Spin,
        }
    }

    /// Notes that someone waits for the first `count` operations, so that they get a mark.
    pub(super) fn want(&mut self, count: u64) {
        if count > self.taken {
            self.pending[(count - 1 - self.taken) as usize].wanted = true;
        } else if count > self.marked {
            // While an operation lacks a mark, the turn is given up only by parking the stream.
            self.mark_due = true;
            self.progress.signal();
        }
    }
}
