//! Failing streams and devices, and answering the futures of what will never run.

use std::sync::Arc;

use super::{DeviceKey, Effects, Machine};
use crate::queue::progress::StreamKey;
use crate::queue::simulation::Job;
use crate::queue::slot::Reply;
use crate::types::error::Error;

/// The most operations that a sweeper looks at in one hold of the lock.
const SWEEP_CHUNK: u64 = 1024;

impl Machine {
    /// Fails the operations of a stream from number `from` on, and tells all who wait for them.
    pub(super) fn fail(&mut self, key: StreamKey, from: u64, cause: Error, effects: &mut Effects) {
        let stream = &mut self.streams[key];
        stream.swept = 0;
        if let Some(unused) = stream.progress.fail(from, cause) {
            effects.garbage.push(Box::new(unused));
        }
        stream.gate.wake_all(|_| true, effects);
        self.devices[stream.device.key]
            .gate
            .wake_stream(key, effects);
        self.wake_dependents(key, u64::MAX, effects);
    }

    /// Skips what has not been handed over, and aborts a running async callback.
    pub(in crate::queue) fn cancel(&mut self, key: StreamKey, cause: Error, effects: &mut Effects) {
        self.interrupt(key, self.streams[key].taken, cause, effects);
    }

    /// Fails every operation of the device that has not retired.
    pub(in crate::queue) fn lose(
        &mut self,
        device: DeviceKey,
        fault: &Error,
        effects: &mut Effects,
    ) {
        self.devices[device].gate.wake_all(|_| true, effects);
        for key in self.keys_of(|stream| stream.device.key == device) {
            let from = self.streams[key].progress.retired();
            self.interrupt(key, from, fault.clone(), effects);
        }
    }

    /// Fails a stream from outside, whatever its turn is busy with.
    fn interrupt(&mut self, key: StreamKey, from: u64, cause: Error, effects: &mut Effects) {
        self.fail(key, from, cause, effects);
        let stream = &mut self.streams[key];
        effects.aborts.extend(stream.abort.take());
        if stream.load.operations > 0 {
            stream.wake(effects);
            self.request_sweep(key, effects);
        }
    }

    /// Starts a sweeper, if the stream has failed operations that may be unresolved.
    pub(super) fn request_sweep(&mut self, key: StreamKey, effects: &mut Effects) {
        let stream = &mut self.streams[key];
        let first = stream
            .swept
            .max(stream.progress.failed_from())
            .max(stream.progress.retired());
        if first < stream.admitted() && !std::mem::replace(&mut stream.has_sweeper, true) {
            match &stream.device.simulation {
                None => effects.sweeps.push(key),
                Some(simulation) => effects
                    .simulated
                    .push((simulation.clone(), Job::Sweep(key))),
            }
        }
    }

    /// The sweeper's step: more replies to fail, and the cause. `None` ends its role.
    pub(in crate::queue) fn sweep(
        &mut self,
        key: StreamKey,
        effects: &mut Effects,
    ) -> Option<(Vec<Arc<dyn Reply>>, Error)> {
        let stream = &mut self.streams[key];
        let retired = stream.progress.retired();
        let first = stream.swept.max(stream.progress.failed_from()).max(retired);
        let end = stream.admitted().min(first.saturating_add(SWEEP_CHUNK));
        let Some(cause) = stream.progress.failure().filter(|_| first < end) else {
            stream.has_sweeper = false;
            // Observers are held back while there is a sweeper.
            stream.wake(effects);
            return None;
        };
        stream.swept = end;
        let replies = (first..end).filter_map(|number| {
            // Those in the turn's hands are in neither list; they get a sweep of their own if need be.
            let op = match number.checked_sub(stream.taken) {
                Some(index) => stream.pending.get_mut(index as usize),
                None => stream.flight.get_mut((number - retired) as usize),
            };
            op?.reply.take()
        });
        Some((replies.collect(), cause))
    }
}
