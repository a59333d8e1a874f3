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
mod effects;
mod failure;
mod inline;
mod join;
mod keep;
mod lanes;
mod ready;
mod retire;
mod step;
mod stream;

use std::cmp::Reverse;
use std::sync::Arc;

use slab::Slab;

pub(crate) use admit::Refusal;
pub(super) use effects::Effects;
pub(crate) use lanes::LaneClass;
pub(super) use ready::Line;
pub(super) use retire::{Retired, Sleep};
pub(super) use step::{Batch, Handover, Step};

use super::device::{DeviceCore, Scope};
use super::gate::Gate;
use super::progress::{Progress, StreamKey};
use crate::threads::prefetch::{self, Alone};
use crate::types::config::{DeviceConfig, Load, QueueLimits, StreamConfig, WaitPolicy};
use crate::types::counters::Counters;

use inline::Minder;
use lanes::Lanes;
use stream::{Observers, Stream};

pub(super) type DeviceKey = usize;

pub(super) struct Machine {
    streams: Slab<Stream>,
    devices: Slab<Device>,
    /// Whether a worker is ticking the lines of tasks that wait for room.
    has_ticker: bool,
    minder: Minder,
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
        if let Err(fault) = device.check() {
            progress.fail(0, fault);
        }
        entry.insert(Stream::new(progress.clone(), device, scope, config));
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
        prefetch::lines(std::ptr::from_ref(stream).addr(), size_of::<Stream>());
        stream.progress.fetch_newcomer();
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
