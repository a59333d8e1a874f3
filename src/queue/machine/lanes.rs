//! Lending a device's lanes to its streams.
//!
//! A stream has a lane to itself from its first ready operation until it has drained, so no stream
//! is ever queued on the device behind another's work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{DeviceKey, Effects, Machine};
use crate::backend::Lane;
use crate::queue::progress::StreamKey;
use crate::types::config::Priority;

/// CUDA's default number of hardware queues. More streams than that share queues anyway.
const DEFAULT_LANES: usize = 8;

/// While others wait for a lane, a stream gives its own up after this many operations. Each change
/// of hands drains the lane, which is a small cost beside this many launches.
const QUANTUM: usize = 32;

/// A waiting stream is overtaken by this many later ones at most for each level of priority between
/// them, so that none starves.
const OVERTAKES: u64 = 1024;

pub(super) struct Lanes {
    pub(super) limit: usize,
    lent: usize,
    idle: Vec<Box<dyn Lane>>,
    /// Streams by their place: the number of arrivals before them, plus a handicap.
    line: BinaryHeap<Reverse<(u64, StreamKey)>>,
    arrivals: u64,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            limit: DEFAULT_LANES,
            lent: 0,
            idle: Vec::new(),
            line: BinaryHeap::new(),
            arrivals: 0,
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
}

impl Machine {
    /// Whether the stream has a lane for more work. If not, it is woken when that changes.
    pub(super) fn claim_lane(&mut self, key: StreamKey, effects: &mut Effects) -> bool {
        let stream = &self.streams[key];
        let device = stream.device.key;
        if stream.lane.lane.is_some() {
            if stream.lane.used < QUANTUM || self.devices[device].lanes.line.is_empty() {
                return true;
            }
            if stream.is_on_device() {
                return false;
            }
            self.return_lane(key, effects);
        }
        let lanes = &mut self.devices[device].lanes;
        if lanes.lent < lanes.limit {
            self.lend_lane(key);
            return true;
        }
        if !std::mem::replace(&mut self.streams[key].lane.is_in_line, true) {
            let levels = match self.streams[key].priority {
                Priority::High => 0,
                Priority::Normal => 1,
                Priority::Low => 2,
            };
            lanes.arrivals += 1;
            lanes
                .line
                .push(Reverse((lanes.arrivals + levels * OVERTAKES, key)));
        }
        false
    }

    /// Takes the stream's lane back, if it has one with nothing in flight.
    pub(super) fn return_lane(&mut self, key: StreamKey, effects: &mut Effects) {
        let stream = &mut self.streams[key];
        let is_idle = !stream.is_on_device();
        if let Some(lane) = stream.lane.lane.take_if(|_| is_idle) {
            let device = stream.device.key;
            let lanes = &mut self.devices[device].lanes;
            lanes.lent -= 1;
            lanes.idle.push(lane);
            self.grant_lanes(device, effects);
        }
    }

    /// Lends lanes down the line, so that there is a line only while none is free.
    pub(super) fn grant_lanes(&mut self, device: DeviceKey, effects: &mut Effects) {
        while let lanes = &mut self.devices[device].lanes
            && lanes.lent < lanes.limit
            && let Some(Reverse((_, next))) = lanes.line.pop()
        {
            self.lend_lane(next);
            self.streams[next].lane.is_in_line = false;
            self.streams[next].wake(effects);
        }
    }

    fn lend_lane(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let device = &mut self.devices[stream.device.key];
        device.lanes.lent += 1;
        let mut lane = device
            .lanes
            .idle
            .pop()
            .unwrap_or_else(|| stream.device.backend.lane());
        lane.prepare(stream.priority, device.policy);
        stream.lane.lane = Some(lane);
        stream.lane.used = 0;
    }
}
