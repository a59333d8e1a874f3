//! The scheduler: a state machine over every stream and device of the process.
//!
//! It makes no driver call, reads no clock and runs no user code. What must happen next it returns
//! as a [`Step`], or adds to [`Effects`], for the caller to do once the lock is released. One lock
//! covers it all, so that an operation gets its number and its edges at one instant, and edges
//! point only backwards, across devices too.
//!
//! Three roles act on a stream, and each is held by one worker at most:
//! - the *turn* hands operations over, and retires them unless there is a sleeper;
//! - the *sleeper* waits in the driver for the stream's marks, and retires what they cover;
//! - the *sweeper* resolves the futures of operations that have failed but cannot retire yet.

mod admit;
mod callbacks;
mod failure;
mod inline;
mod join;
mod keep;
mod lanes;
mod ready;
mod retire;
mod step;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use futures::future::AbortHandle;
use slab::Slab;
use smallvec::SmallVec;

pub(crate) use admit::Refusal;
pub(crate) use lanes::LaneClass;
pub(super) use ready::Line;
pub(super) use retire::{Retired, Sleep};
pub(super) use step::{Batch, Handover, Step};

use super::device::{DeviceCore, Scope};
use super::gate::Gate;
use super::inline::Inline;
use super::op::Op;
use super::progress::{Progress, StreamKey};
use super::simulation::{Job, Simulation};
use super::slot::{Manner, Reply};
use crate::backend::Mark;
use crate::threads::prefetch::Alone;
use crate::types::config::{DeviceConfig, Load, Priority, QueueLimits, StreamConfig, WaitPolicy};
use crate::types::counters::Counters;

use inline::{Minder, Parking};
use lanes::{LaneHold, Lanes};

pub(super) type DeviceKey = usize;

pub(super) struct Machine {
    streams: Slab<Stream>,
    devices: Slab<Device>,
    /// Whether a worker is ticking the lines of tasks that wait for room.
    has_ticker: bool,
    minder: Minder,
}

/// What to do after the lock is released.
#[derive(Default)]
pub(super) struct Effects {
    /// Streams whose turn a worker must take.
    pub(super) turns: SmallVec<[StreamKey; 2]>,
    /// Streams that need a sweeper.
    pub(super) sweeps: Vec<StreamKey>,
    /// Turns and sweeps of Mock streams.
    pub(super) simulated: Vec<(Arc<Simulation>, Job)>,
    /// Whether some line of waiting tasks is held up.
    pub(super) needs_ticks: bool,
    pub(super) starts_minder: bool,
    pub(super) wakers: Vec<Waker>,
    pub(super) aborts: Vec<AbortHandle>,
    /// Values whose destructors take the lock, or are a user's.
    pub(super) garbage: Vec<Box<dyn Send>>,
}

impl Effects {
    /// Whether there is nothing to do, and so nothing has been allocated.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let Self {
            turns,
            sweeps,
            simulated,
            needs_ticks,
            starts_minder,
            wakers,
            aborts,
            garbage,
        } = self;
        let lists = [
            turns.len(),
            sweeps.capacity(),
            simulated.capacity(),
            wakers.capacity(),
            aborts.capacity(),
            garbage.capacity(),
        ];
        lists.into_iter().fold(0, |any, len| any | len) == 0 && !needs_ticks && !starts_minder
    }
}

/// Admission writes only its first cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Device {
    load: Load,
    /// But for the memory, and what is queued.
    counters: Counters,
    gate: Gate,
    lanes: Lanes,
    settings: Alone<Settings>,
}

#[derive(Default)]
struct Settings {
    limits: QueueLimits,
    policy: WaitPolicy,
}

/// Operations move from `pending`, through the turn's hands, to `flight`:
/// `retired <= marked <= retired + flight.len() <= taken <= taken + pending.len()`.
///
/// Admission writes only its first cache line, and reads only that and the next.
#[repr(C, align(64))]
struct Stream {
    pending: VecDeque<Op>,
    /// The number of the first pending operation.
    taken: u64,
    load: Load,
    has_turn: bool,
    has_sleeper: bool,

    progress: Arc<Progress>,
    device: Arc<DeviceCore>,
    scope: Arc<Scope>,
    priority: Priority,
    is_inline: bool,
    gate: Gate,

    flight: VecDeque<Op>,
    /// Each mark with the number of operations that it covers. `None` is reached as soon as the
    /// marks before it are.
    marks: VecDeque<(u64, Option<Arc<dyn Mark>>)>,
    /// The number of operations that some mark covers or has covered.
    marked: u64,
    /// Someone waits for an operation that has been taken and has no mark yet.
    mark_due: bool,
    lane: LaneHold,

    /// Stalled streams, each with the number of this one's operations that it waits for, and its
    /// serial number.
    dependents: BinaryHeap<Reverse<(u64, u64, StreamKey)>>,
    /// Futures of events, by the number of operations that they cover.
    observers: BTreeMap<u64, Observers>,
    /// Ends the async callback that is running.
    abort: Option<AbortHandle>,

    has_sweeper: bool,
    /// The sweeper has dealt with the failed operations below this number.
    swept: u64,
    /// Operations have retired whose futures are not resolved yet.
    settling: bool,
    /// Whether the last callbacks were many in a row that nobody waited for.
    is_flooded: bool,
    /// Every handle has been dropped.
    orphaned: bool,
    /// Its one operation only stands for its edges: see [`join`].
    is_join: bool,

    parking: Parking,
    /// A future has found the turn taken, and counts on its holder not to park the stream.
    is_awaited: bool,

    /// Users' values, each with the number of operations that it outlasts.
    kept: VecDeque<(u64, Box<dyn Send>)>,
}

/// Each reply with the `inherits` of its edge.
type Observers = Vec<(u64, Arc<dyn Reply>)>;

impl Stream {
    fn admitted(&self) -> u64 {
        self.taken + self.pending.len() as u64
    }

    /// The number of operations that have been handed over.
    fn submitted(&self) -> u64 {
        self.progress.retired() + self.flight.len() as u64
    }

    /// Whether its lane may still have work. A batch that a failure stopped before its first
    /// operation leaves a mark with nothing in flight.
    fn is_on_device(&self) -> bool {
        !self.flight.is_empty() || !self.marks.is_empty()
    }

    /// Whether all that was handed over has retired, and the turn may retire what comes next.
    fn is_drained(&self) -> bool {
        !self.is_on_device() && !self.has_sleeper
    }

    /// Whether someone waits for the last operation that was handed over, should it have no mark.
    fn is_mark_due(&self) -> bool {
        self.mark_due || self.flight.back().is_some_and(|op| op.needs_mark())
    }

    /// Whether anyone waits for work that has a mark.
    fn is_watched(&self) -> bool {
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
    fn rewind(&mut self) {
        if self.pending.is_empty() {
            self.pending.clear();
        }
    }

    /// Gets a worker to look at the stream.
    fn wake(&mut self, effects: &mut Effects) {
        if std::mem::replace(&mut self.has_turn, true) {
            self.progress.signal();
        } else {
            self.pass_turn(effects);
        }
    }

    /// Has a worker take the turn, which is claimed.
    fn pass_turn(&self, effects: &mut Effects) {
        let key = self.progress.key;
        match &self.device.simulation {
            None => effects.turns.push(key),
            Some(simulation) => effects.simulated.push((simulation.clone(), Job::Turn(key))),
        }
    }

    /// How its futures wait, given the device's policy.
    fn manner(&self, policy: WaitPolicy) -> Manner {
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
    fn want(&mut self, count: u64) {
        if count > self.taken {
            self.pending[(count - 1 - self.taken) as usize].wanted = true;
        } else if count > self.marked {
            // While an operation lacks a mark, the turn is given up only by parking the stream.
            self.mark_due = true;
            self.progress.signal();
        }
    }
}

impl Machine {
    pub(super) const fn new() -> Self {
        Self {
            streams: Slab::new(),
            devices: Slab::new(),
            has_ticker: false,
            minder: Minder::new(),
        }
    }

    pub(super) fn add_device(&mut self) -> DeviceKey {
        self.devices.insert(Device::default())
    }

    /// Called once the device has no streams.
    pub(super) fn remove_device(&mut self, device: DeviceKey) -> Device {
        self.devices.remove(device)
    }

    pub(super) fn configure(
        &mut self,
        key: DeviceKey,
        config: &DeviceConfig,
        effects: &mut Effects,
    ) {
        let device = &mut self.devices[key];
        device.settings.0.policy = config.wait_policy.unwrap_or(device.settings.0.policy);
        if let Some(limits) = config.queue_limits {
            device.settings.0.limits = limits;
            self.wake_lines(|stream| stream.device.key == key, effects);
        }
        if let Some(lanes) = config.lanes {
            self.devices[key].lanes.set_limit(lanes);
            self.grant_lanes(key, effects);
        }
    }

    pub(super) fn add_stream(
        &mut self,
        device: Arc<DeviceCore>,
        scope: Arc<Scope>,
        config: &StreamConfig,
    ) -> Arc<Progress> {
        let entry = self.streams.vacant_entry();
        let progress = Arc::new(Progress::new(entry.key()));
        let is_inline = config.inline && device.simulation.is_none();
        if let Err(fault) = device.check() {
            progress.fail(0, fault);
        }
        entry.insert(Stream {
            progress: progress.clone(),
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
        });
        progress
    }

    /// The last handle of the stream is gone. Its work goes on.
    pub(super) fn orphan(&mut self, key: StreamKey, effects: &mut Effects) {
        self.streams[key].orphaned = true;
        self.remove_if_done(key, effects);
    }

    /// An async callback gives back the turn that it took along.
    pub(super) fn resume(&self, key: StreamKey, effects: &mut Effects) {
        self.streams[key].pass_turn(effects);
    }

    pub(super) fn counters(&self, device: DeviceKey) -> Counters {
        let Device { load, counters, .. } = self.devices[device];
        Counters {
            queued: load.operations as u64 - counters.in_flight,
            ..counters
        }
    }

    /// What a worker needs of a stream in which it has a role.
    pub(super) fn context(&self, key: StreamKey) -> (Arc<Progress>, Arc<DeviceCore>, WaitPolicy) {
        let stream = &self.streams[key];
        (
            stream.progress.clone(),
            stream.device.clone(),
            self.devices[stream.device.key].settings.0.policy,
        )
    }

    /// The chosen streams, oldest first.
    fn keys_of(&self, which: impl Fn(&Stream) -> bool) -> Vec<StreamKey> {
        let chosen = self.streams.iter().filter(|(_, stream)| which(stream));
        let mut keys: Vec<_> = chosen.map(|(key, _)| key).collect();
        keys.sort_unstable_by_key(|&key| self.streams[key].progress.serial);
        keys
    }

    fn remove_if_done(&mut self, key: StreamKey, effects: &mut Effects) {
        let stream = &self.streams[key];
        let in_use = stream.has_turn || stream.has_sleeper || stream.has_sweeper;
        if stream.orphaned && !in_use && !stream.lane.is_in_line && stream.load.operations == 0 {
            self.release_lane(key);
            effects.garbage.push(Box::new(self.streams.remove(key)));
        }
    }

    /// Wakes the streams that wait for `count` operations of `key` or fewer.
    fn wake_dependents(&mut self, key: StreamKey, count: u64, effects: &mut Effects) {
        while let Some(&Reverse((needed, serial, dependent))) = self.streams[key].dependents.peek()
            && needed <= count
        {
            self.streams[key].dependents.pop();
            // The entry may be stale. A needless turn does no harm.
            if let Some(dependent) = self.streams.get_mut(dependent)
                && dependent.progress.serial == serial
            {
                dependent.wake(effects);
            }
        }
    }
}
