//! Lending a device's lanes to its streams.
//!
//! A stream has a lane to itself from its first ready operation until it has drained, so no stream
//! is ever queued on the device behind another's work.
//!
//! Work from outside the library may wait for anything, such as another machine. It has lanes apart
//! from the shared ones, and no other lane is told to wait for them, so in our queue it holds up
//! only the work that depends on it. A GPU may still put several lanes in one hardware queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{DeviceKey, Effects, Machine};
use crate::backend::Lane;
use crate::queue::progress::StreamKey;
use crate::types::config::Priority;
use crate::types::error::{Error, ErrorKind, Result};

/// CUDA's default number of hardware queues. More streams than that share queues anyway.
const DEFAULT_LANES: usize = 8;

/// While others wait for a lane, a stream gives its own up after this many operations. Each change
/// of hands drains the lane, which is a small cost beside this many launches.
const QUANTUM: usize = 64;

/// A waiting stream is overtaken by this many later ones at most for each level of priority between
/// them, so that none starves.
const OVERTAKES: u64 = 1024;

/// As many as CUDA can have hardware queues.
const MOST_DEDICATED: usize = 32;

/// Each of these lanes has a thread asleep for it, until the application's work ends.
const MOST_IMPORTS: usize = 64;

/// Where a stream gets its lane.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum LaneClass {
    #[default]
    Shared,
    /// From a pool for the streams that wait for an application's own work.
    Import,
    /// It keeps one for life.
    Dedicated,
}

pub(super) struct Lanes {
    shared: Pool,
    imports: Pool,
    /// The dedicated streams, and the lanes that earlier ones have left.
    dedicated: Vec<StreamKey>,
    spare: Vec<Box<dyn Lane>>,
}

#[derive(Default)]
struct Pool {
    limit: usize,
    lent: usize,
    idle: Vec<Box<dyn Lane>>,
    /// Streams by their place: the number of arrivals before them, plus a handicap. No two are
    /// equal, so the keys decide nothing.
    line: BinaryHeap<Reverse<(u64, StreamKey)>>,
    arrivals: u64,
}

impl Default for Lanes {
    fn default() -> Self {
        let pool = |limit| Pool {
            limit,
            ..Pool::default()
        };
        Self {
            shared: pool(DEFAULT_LANES),
            imports: pool(MOST_IMPORTS),
            dedicated: Vec::new(),
            spare: Vec::new(),
        }
    }
}

impl Lanes {
    pub(super) fn set_limit(&mut self, limit: usize) {
        self.shared.limit = limit;
    }

    fn pool(&mut self, class: LaneClass) -> Option<&mut Pool> {
        match class {
            LaneClass::Shared => Some(&mut self.shared),
            LaneClass::Import => Some(&mut self.imports),
            LaneClass::Dedicated => None,
        }
    }
}

#[derive(Default)]
pub(super) struct LaneHold {
    /// The stream's lane, except while the turn has it in hand.
    pub(super) lane: Option<Box<dyn Lane>>,
    /// Operations handed to it since it was lent.
    pub(super) used: usize,
    pub(super) is_in_line: bool,
    class: LaneClass,
}

impl LaneHold {
    /// Whether its marks are sure to be reached, so that another lane may wait for them.
    pub(super) fn is_shared(&self) -> bool {
        self.class == LaneClass::Shared
    }
}

impl Machine {
    /// Gives a new stream its class, before it has any work.
    pub(in crate::queue) fn set_lane_class(
        &mut self,
        key: StreamKey,
        class: LaneClass,
    ) -> Result<()> {
        if class == LaneClass::Dedicated {
            let dedicated = &mut self.devices[self.streams[key].device.key].lanes.dedicated;
            // One that is dropped and drained leaves the list a moment after its last future resolves.
            let counts = |&&key: &&StreamKey| {
                !self.streams[key].orphaned || self.streams[key].load.operations > 0
            };
            if dedicated.iter().filter(counts).count() >= MOST_DEDICATED {
                let message = format!("{MOST_DEDICATED} are in use, which is the limit");
                return Err(Error::new(ErrorKind::QueueFull, message));
            }
            dedicated.push(key);
        }
        self.streams[key].lane.class = class;
        Ok(())
    }

    /// Whether the stream has a lane for more work. If not, it is woken when that changes.
    pub(super) fn claim_lane(&mut self, key: StreamKey, effects: &mut Effects) -> bool {
        let stream = &self.streams[key];
        let (device, class) = (stream.device.key, stream.lane.class);
        let Some(pool) = self.devices[device].lanes.pool(class) else {
            if !stream.is_on_device() {
                self.lend_lane(key);
            }
            return true;
        };
        if stream.lane.lane.is_some() {
            if stream.lane.used < QUANTUM || pool.line.is_empty() {
                return true;
            }
            if stream.is_on_device() {
                return false;
            }
            self.return_lane(key, effects);
            return self.claim_lane(key, effects);
        }
        if pool.lent < pool.limit {
            self.lend_lane(key);
            return true;
        }
        if !std::mem::replace(&mut self.streams[key].lane.is_in_line, true) {
            let levels = match self.streams[key].priority {
                Priority::High => 0,
                Priority::Normal => 1,
                Priority::Low => 2,
            };
            pool.arrivals += 1;
            pool.line.push(Reverse((
                4 * (pool.arrivals + levels * OVERTAKES) + levels,
                key,
            )));
        }
        false
    }

    /// Takes the stream's lane back, if it has one on loan with nothing in flight.
    pub(super) fn return_lane(&mut self, key: StreamKey, effects: &mut Effects) {
        let stream = &mut self.streams[key];
        let (device, is_idle) = (stream.device.key, !stream.is_on_device());
        if let Some(pool) = self.devices[device].lanes.pool(stream.lane.class)
            && let Some(lane) = stream.lane.lane.take_if(|_| is_idle)
        {
            pool.lent -= 1;
            pool.idle.push(lane);
            self.grant_lanes(device, effects);
        }
    }

    /// Keeps the lane of a dedicated stream that is being removed, for the next such stream.
    /// Freeing what a lane owns would wait for the whole device.
    pub(super) fn release_lane(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        if stream.lane.class == LaneClass::Dedicated {
            let lanes = &mut self.devices[stream.device.key].lanes;
            lanes.dedicated.retain(|&other| other != key);
            lanes.spare.extend(stream.lane.lane.take());
        }
    }

    /// Lends lanes down each line, so that there is a line only while none is free.
    pub(super) fn grant_lanes(&mut self, device: DeviceKey, effects: &mut Effects) {
        for class in [LaneClass::Shared, LaneClass::Import] {
            while let Some(pool) = self.devices[device].lanes.pool(class)
                && pool.lent < pool.limit
                && let Some(Reverse((_, next))) = pool.line.pop()
            {
                self.lend_lane(next);
                self.streams[next].lane.is_in_line = false;
                self.streams[next].wake(effects);
            }
        }
    }

    /// Readies a lane for a stream that has nothing on the device.
    fn lend_lane(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let device = &mut self.devices[stream.device.key];
        let idle = match device.lanes.pool(stream.lane.class) {
            Some(pool) => {
                pool.lent += 1;
                pool.idle.pop()
            }
            None => stream.lane.lane.take().or_else(|| device.lanes.spare.pop()),
        };
        let mut lane = idle.unwrap_or_else(|| stream.device.backend.lane());
        lane.prepare(stream.priority, device.settings.0.policy);
        stream.lane.lane = Some(lane);
        stream.lane.used = 0;
    }
}
