//! The scheduler's state, and making and finding its streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use super::native_queues::{NativeQueues, QueueClass};
use super::operation::Payloads;
use super::protocol::{Action, Actions, Patrol};
use super::stream::{Checkpoints, Stream, StreamOptions, Watchers};
use super::timeline::{Address, Dependencies, Home, Node, StreamKey, StreamTimeline};
use super::wait_queue::WaitQueue;
use crate::types::config::{Load, Priority, QueueLimits, WaitPolicy};
use crate::types::counters::Counters;
use crate::types::error::{Error, ErrorKind, Result};

/// As many as CUDA can have hardware queues.
const MAX_DEDICATED: usize = 32;

/// How a device likes to get its work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// The most operations in a batch, and between two fences.
    pub(crate) max_batch: usize,
    /// Whether work has finished by the time it is submitted, so that a fence costs nothing.
    pub(crate) has_free_fences: bool,
    /// Whether its native queues can wait for the fences of other devices.
    pub(crate) waits_for_peers: bool,
}

pub(super) enum Health {
    Sound,
    /// Every stream has failed, and no fence will be reached. Operations still retire in order.
    Lost(Error),
    /// As `Lost`, and the scheduler has given up all its operations: see [`Scheduler::wreck`].
    Wrecked(Error),
}

impl Health {
    pub(super) fn fault(&self) -> Option<&Error> {
        match self {
            Self::Sound => None,
            Self::Lost(fault) | Self::Wrecked(fault) => Some(fault),
        }
    }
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

/// The streams of one device.
#[repr(C)]
pub(crate) struct Scheduler<P: Payloads> {
    pub(super) load: Load,
    /// `memory` and `queued` are not kept here; they are filled in on read.
    pub(super) counters: Counters,
    pub(super) native_queues: NativeQueues<P::Queue>,
    /// The `in_flight` and `checkpoints` of streams that have gone idle, for those that get busy.
    pub(super) spare_lists: Vec<(VecDeque<P::Op>, Checkpoints<P>)>,
    pub(super) wait_queue: WaitQueue,
    /// The keys of parked streams. Some may be stale, or reused.
    pub(super) parked: Vec<StreamKey>,
    /// The patrols that the watchdog is making.
    pub(super) patrols: Vec<Patrol>,
    /// What the calls so far have left to do. The caller takes these before it lets go of the lock.
    pub(crate) actions: Actions,
    pub(super) joins: Slab<Join>,
    timelines_made: u64,
    pub(super) streams: Slab<Stream<P>>,
    pub(super) health: Health,
    pub(super) home: Arc<Home>,
    pub(super) profile: Profile,
    pub(super) limits: QueueLimits,
    pub(crate) policy: WaitPolicy,
    /// The time, as of the last step that [needed it](Self::needs_time).
    pub(crate) now: Duration,
}

impl<P: Payloads> Scheduler<P> {
    /// The size of a stream's record, for the runtime to prefetch.
    pub(crate) const RECORD_BYTES: usize = size_of::<Stream<P>>();

    pub(crate) fn new(home: Home, profile: Profile) -> Self {
        Self {
            load: Load::default(),
            counters: Counters::default(),
            actions: Actions::new(),
            native_queues: NativeQueues::new(),
            spare_lists: Vec::new(),
            wait_queue: WaitQueue::default(),
            parked: Vec::new(),
            patrols: Vec::new(),
            joins: Slab::new(),
            timelines_made: 0,
            streams: Slab::new(),
            health: Health::Sound,
            home: Arc::new(home),
            profile,
            limits: QueueLimits::default(),
            policy: WaitPolicy::default(),
            now: Duration::ZERO,
        }
    }

    /// Makes a stream. Only a dedicated one can be refused.
    pub(crate) fn add_stream(&mut self, mut options: StreamOptions) -> Result<Arc<StreamTimeline>> {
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
        let timeline = self.new_timeline(Node::Stream(key));
        if let Some(fault) = self.health.fault() {
            timeline.fail(0, fault.clone());
        }
        self.streams.insert(Stream::new(timeline.clone(), options));
        Ok(timeline)
    }

    pub(super) fn new_timeline(&mut self, node: Node) -> Arc<StreamTimeline> {
        self.timelines_made += 1;
        StreamTimeline::new(self.home.clone(), self.timelines_made, node)
    }

    /// Where a stream's record and its first pending operation are kept, for the runtime to prefetch.
    pub(crate) fn addresses(&self, key: StreamKey) -> [usize; 2] {
        let stream = &self.streams[key];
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

    /// The device's counters, apart from those of its memory.
    pub(crate) fn counters(&self) -> Counters {
        Counters {
            queued: self.load.operations as u64 - self.counters.in_flight,
            ..self.counters
        }
    }

    pub(super) fn is_lost(&self) -> bool {
        self.health.fault().is_some()
    }

    /// The chosen streams, oldest first.
    pub(super) fn keys_of(&self, which: impl Fn(&Stream<P>) -> bool) -> Vec<StreamKey> {
        let chosen = self.streams.iter().filter(|(_, stream)| which(stream));
        let mut keys = Vec::from_iter(chosen.map(|(key, _)| key));
        keys.sort_unstable_by_key(|&key| self.streams[key].timeline.address);
        keys
    }

    /// Has the watchdog make `patrol`, unless it does already.
    pub(super) fn request_patrol(&mut self, patrol: Patrol) {
        if !self.patrols.contains(&patrol) {
            self.patrols.push(patrol);
            self.actions.push(Action::Patrol(patrol));
        }
    }
}
