//! The scheduler's state, and making and finding its streams.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::ages::Ages;
use super::native_queues::{NativeQueues, QueueClass};
use super::operation::{Nanos, Payloads};
use super::protocol::{Action, Actions, Batch, Patrol};
use super::stream::{Checkpoints, Handed, Stream, StreamOptions, Watchers};
use super::timeline::{Address, Dependencies, Home, Node, StreamKey, StreamTimeline};
use super::wait_queue::WaitQueue;
use crate::types::config::{Load, Priority, QueueLimits, WaitPolicy};
use crate::types::counters::Counters;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::title::StreamName;

/// As many as CUDA can have hardware queues.
const MAX_DEDICATED: usize = 32;

/// A list that a flood has grown beyond this gives its memory back.
pub(super) const MAX_IDLE_CAPACITY: usize = 4096;

/// This many streams take some 50 MB, which is worth asking the allocator to give back.
const LARGE_BURST: usize = 1 << 16;

/// A few thousand threads are within every system's limits, and more than a service blocks at once.
const DEFAULT_CALLBACK_THREADS: usize = 4096;

/// How a device likes to get its work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// The most operations in a batch, and between two fences.
    pub(crate) max_batch: usize,
    /// Whether work has finished by the time it is submitted, so that a fence costs nothing.
    pub(crate) has_free_fences: bool,
    /// Whether its native queues can wait for the fences of other devices.
    pub(crate) waits_for_peers: bool,
    /// How many of a stream's pending operations a cancel comes too late for, as if a driver had them.
    pub(crate) submits_ahead: usize,
}

/// The fault itself is in the scheduler's [`Home`], where other devices can read it.
#[derive(PartialEq)]
pub(super) enum Health {
    Sound,
    /// Every stream has failed, and no fence will be reached. Operations still retire in order.
    Lost,
    /// As `Lost`, and the scheduler has given up all its operations: see [`Scheduler::wreck`].
    Wrecked,
}

/// One dependency that stands for many: it retires when they all have, and fails if one does.
///
/// If each of M streams reads what N others write, there are M times N conflicts. With a join
/// between them there are M plus N dependencies. A join has nothing to run, so it needs no thread,
/// and neither a shutdown nor the loss of its device fails it.
pub(super) struct Join {
    pub(super) timeline: Arc<StreamTimeline>,
    pub(super) dependencies: Dependencies,
    pub(super) watchers: Watchers,
}

/// A stream that has work on the device, or on its way there.
pub(super) struct Run {
    pub(super) key: StreamKey,
    /// When its oldest work could begin: when it was handed over, or the work before was seen to end.
    pub(super) since: Nanos,
    /// Whether that work is known not to wait on the device for another stream.
    pub(super) is_clear: bool,
}

/// The streams that are running, and what is measured of them.
#[derive(Default)]
pub(super) struct Runs {
    /// There is one at most for each native queue.
    pub(super) current: Vec<Run>,
    /// When `current` last ceased to be empty.
    pub(super) busy_since: Nanos,
    /// How long it was not empty before that.
    pub(super) busy: Nanos,
    /// The longest time in which a run has made no progress, and then has.
    pub(super) longest_ended: Nanos,
    /// The watchdog's limit.
    pub(super) limit: Option<Nanos>,
    pub(super) has_alarm: bool,
}

/// The bound on host callbacks that run at once.
pub(super) struct CallbackThreads {
    pub(super) limit: usize,
    pub(super) held: usize,
    /// The streams that wait, by their places.
    pub(super) requests: BTreeMap<u64, StreamKey>,
}

/// Boxes that are kept for reuse, so that a step allocates nothing.
#[allow(clippy::vec_box, reason = "each is boxed while it is in use")]
pub(super) struct Spares<T>(Vec<Box<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> Spares<T> {
    /// Two for each native queue that a device has by default.
    const MAX: usize = 16;

    pub(super) fn take(&mut self) -> Box<T> {
        self.0.pop().unwrap_or_default()
    }

    pub(super) fn keep(&mut self, spare: Box<T>) {
        if self.0.len() < Self::MAX {
            self.0.push(spare);
        }
    }
}

/// The streams of one device.
#[repr(C)]
pub(crate) struct Scheduler<P: Payloads> {
    pub(super) load: Load,
    pub(super) ages: Ages,
    /// `memory`, `queued` and `times` are not kept here; they are filled in on read.
    pub(super) counters: Counters,
    /// The time, as of the latest step or question.
    pub(super) now: Nanos,
    /// The sum of the times from admission until a submitter had the operation.
    pub(super) queue_wait: u128,
    pub(super) runs: Runs,
    pub(super) callback_threads: CallbackThreads,
    /// The records of submitters that have come back, for the next.
    pub(super) spare_handed: Spares<Handed<P>>,
    pub(super) spare_batches: Spares<Batch<P>>,
    pub(super) native_queues: NativeQueues<P::Queue>,
    /// The `in_flight` and `checkpoints` of streams that have gone idle, for those that get busy.
    pub(super) spare_lists: Vec<(VecDeque<P::Op>, Checkpoints<P>)>,
    pub(super) wait_queue: WaitQueue,
    /// How many operations permits have reserved under the device's soft limit.
    pub(super) reserved: usize,
    /// The keys of parked streams. Some may be stale, or reused.
    pub(super) parked: Vec<StreamKey>,
    /// The patrols that are being made.
    pub(super) patrols: Vec<Patrol>,
    /// What the calls so far have left to do. The caller takes these before it lets go of the lock.
    pub(crate) actions: Actions,
    pub(super) joins: Slab<Join>,
    /// The most streams, and joins, that there have been since their lists last shrank.
    pub(super) peaks: [usize; 2],
    timelines_made: u64,
    /// The records are boxed, so that a stream that outlasts a burst keeps little of its memory.
    pub(super) streams: Slab<Box<Stream<P>>>,
    pub(super) health: Health,
    pub(super) home: Arc<Home>,
    pub(super) profile: Profile,
    pub(super) limits: QueueLimits,
    pub(crate) policy: WaitPolicy,
}

impl<P: Payloads> Scheduler<P> {
    /// The size of a stream's record, for the runtime to prefetch.
    pub(crate) const RECORD_BYTES: usize = size_of::<Stream<P>>();

    pub(crate) fn new(home: Home, profile: Profile) -> Self {
        Self {
            load: Load::default(),
            ages: Ages::default(),
            counters: Counters::default(),
            actions: Actions::new(),
            native_queues: NativeQueues::new(),
            spare_lists: Vec::new(),
            wait_queue: WaitQueue::default(),
            reserved: 0,
            parked: Vec::new(),
            patrols: Vec::new(),
            joins: Slab::new(),
            peaks: [0; 2],
            timelines_made: 0,
            streams: Slab::new(),
            health: Health::Sound,
            home: Arc::new(home),
            profile,
            limits: QueueLimits::default(),
            policy: WaitPolicy::default(),
            now: 0,
            queue_wait: 0,
            runs: Runs::default(),
            callback_threads: CallbackThreads {
                limit: DEFAULT_CALLBACK_THREADS,
                held: 0,
                requests: BTreeMap::new(),
            },
            spare_handed: Spares::default(),
            spare_batches: Spares::default(),
        }
    }

    /// Tells it the time, which is needed before each question about times, and each step in a stream
    /// that [has work](Self::has_work).
    pub(crate) fn set_time(&mut self, now: Nanos) {
        // The clock was read before the lock was taken.
        self.now = self.now.max(now);
    }

    /// Whether the stream has an operation that has not retired.
    pub(crate) fn has_work(&self, key: StreamKey) -> bool {
        self.streams[key].load.operations > 0
    }

    /// Makes a stream. Only a dedicated one can be refused.
    pub(crate) fn add_stream(
        &mut self,
        name: StreamName,
        mut options: StreamOptions,
    ) -> Result<Arc<StreamTimeline>> {
        let key = self.streams.vacant_key();
        if (options.class, options.priority) == (QueueClass::Shared, Priority::High) {
            options.class = QueueClass::Urgent;
        }
        if options.class == QueueClass::Dedicated {
            // A stream that is dropped and drained is removed a moment after its last future resolves.
            let dedicated = &mut self.native_queues.dedicated_streams;
            let streams = dedicated.iter().map(|&key| &self.streams[key]);
            let live = streams.filter(|stream| stream.has_handles || stream.load.operations > 0);
            if live.count() >= MAX_DEDICATED {
                let message = format!("{MAX_DEDICATED} are in use, which is the limit");
                return Err(Error::new(ErrorKind::QueueFull, message));
            }
            dedicated.push(key);
        }
        let timeline = self.new_timeline(Node::Stream(key), Some(name));
        if let Some(fault) = self.home.fault.get() {
            timeline.fail(0, fault.clone());
        }
        self.streams
            .insert(Box::new(Stream::new(timeline.clone(), options)));
        Ok(timeline)
    }

    pub(super) fn new_timeline(
        &mut self,
        node: Node,
        name: Option<StreamName>,
    ) -> Arc<StreamTimeline> {
        self.timelines_made += 1;
        StreamTimeline::new(self.home.clone(), self.timelines_made, node, name)
    }

    /// Where a stream's record and its first pending operation are kept, for the runtime to prefetch.
    pub(crate) fn addresses(&self, key: StreamKey) -> [usize; 2] {
        let stream = &*self.streams[key];
        let pending = stream.pending.as_slices().0;
        [std::ptr::from_ref(stream).addr(), pending.as_ptr().addr()]
    }

    /// The key of the stream at `address`, unless that has been removed.
    pub(super) fn find(&self, address: Address) -> Option<StreamKey> {
        let Node::Stream(key) = address.node else {
            return None;
        };
        (self.streams.get(key)?.timeline.address == address).then_some(key)
    }

    pub(crate) fn options(&self, key: StreamKey) -> &StreamOptions {
        &self.streams[key].options
    }

    pub(super) fn is_lost(&self) -> bool {
        self.health != Health::Sound
    }

    /// The chosen streams, oldest first.
    pub(super) fn keys_of(&self, which: impl Fn(&Stream<P>) -> bool) -> Vec<StreamKey> {
        let chosen = self.streams.iter().filter(|(_, stream)| which(stream));
        let mut keys = Vec::from_iter(chosen.map(|(key, _)| key));
        keys.sort_unstable_by_key(|&key| self.streams[key].timeline.address);
        keys
    }

    /// Has `patrol` made, unless it is being made already.
    pub(super) fn request_patrol(&mut self, patrol: Patrol) {
        if !self.patrols.contains(&patrol) {
            self.patrols.push(patrol);
            self.actions.push(Action::Patrol(patrol));
        }
    }
}

/// Gives back the memory of `slab`, from which an entry has just gone, each time that it has fallen to
/// a quarter of its `peak`.
pub(super) fn shrink_after_burst<T>(slab: &mut Slab<T>, peak: &mut usize, actions: &mut Actions) {
    if slab.len() > *peak {
        *peak = slab.len();
    } else if *peak > MAX_IDLE_CAPACITY.max(4 * slab.len()) {
        *peak = slab.len();
        actions.extend((slab.capacity() > LARGE_BURST).then_some(Action::TrimHeap));
        slab.shrink_to_fit();
    }
}
