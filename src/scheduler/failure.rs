//! Failing streams and devices, and answering the futures of what will never run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::native_queues::NativeQueues;
use super::operation::{Payloads, Schedulable};
use super::protocol::{Action, Retired, Role, Step};
use super::state::{Health, Scheduler};
use super::stream::{Activity, Stream};
use super::timeline::{StreamKey, StreamTimeline};
use super::watch::{ALL, release};
use crate::types::config::Load;
use crate::types::error::Error;

/// The most operations that a sweeper looks at in one step.
const MAX_SWEPT: u64 = 1024;

impl<P: Payloads> Scheduler<P> {
    /// Fails the operations of a stream from number `from` on, and tells all who wait for them.
    pub(super) fn fail(&mut self, key: StreamKey, from: u64, cause: Error) {
        let stream = &mut self.streams[key];
        stream.sweep.next = 0;
        stream.timeline.fail(from, cause);
        self.wake_tasks_of(key);
        self.notify_watchers(key, u64::MAX, ALL);
    }

    /// Skips what the submitter has not taken, and aborts a running async callback.
    pub(crate) fn cancel(&mut self, key: StreamKey, cause: Error) {
        self.interrupt(key, self.streams[key].taken, cause);
    }

    /// Fails every operation that has not retired, and all that come later.
    pub(crate) fn lose(&mut self, fault: &Error) {
        if self.is_lost() {
            return;
        }
        self.health = Health::Lost(fault.clone());
        self.home.is_lost.store(true, Relaxed);
        self.wake_tasks(|_| true);
        for key in self.keys_of(|_| true) {
            let from = self.streams[key].timeline.retired();
            self.interrupt(key, from, fault.clone());
        }
    }

    /// Fails a stream from outside, whatever its submitter is busy with.
    fn interrupt(&mut self, key: StreamKey, from: u64, cause: Error) {
        self.fail(key, from, cause);
        let stream = &mut self.streams[key];
        self.actions.extend(stream.abort.take().map(Action::Abort));
        if stream.load.operations > 0 {
            stream.wake(&mut self.actions);
            self.request_sweep(key);
        }
    }

    /// Starts a sweeper, if the stream has failed operations that may be unresolved.
    pub(super) fn request_sweep(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        if first_unswept(stream) < stream.admitted() && !stream.sweep.is_running {
            stream.sweep.is_running = true;
            stream.start(Role::Sweeper, &mut self.actions);
        }
    }

    /// The sweeper's step.
    pub(super) fn sweep(&mut self, key: StreamKey) -> Step<P> {
        let stream = &mut self.streams[key];
        let (first, retired) = (first_unswept(stream), stream.timeline.retired());
        let end = stream.admitted().min(first.saturating_add(MAX_SWEPT));
        let Some(cause) = stream.timeline.failure().filter(|_| first < end) else {
            stream.sweep.is_running = false;
            // Observers are held back while there is a sweeper.
            stream.wake(&mut self.actions);
            return Step::Leave;
        };
        stream.sweep.next = end;
        let replies = (first..end).filter_map(|number| {
            // Those that the submitter has are in neither list. They get a later sweep if need be.
            let op = match number.checked_sub(stream.taken) {
                Some(index) => stream.pending.get_mut(index as usize),
                None => stream.in_flight.get_mut((number - retired) as usize),
            };
            op?.take_reply()
        });
        Step::Fail(replies.collect(), cause)
    }

    /// Loses the device after a panic, which may have left any of this state half changed or a role
    /// with no thread. So it relies on none of it, and retires everything at once as still running.
    /// The caller settles what is returned. Threads that have a role get their operations back as
    /// retired at their next step.
    pub(crate) fn wreck(&mut self, fault: &Error) -> Vec<(Arc<StreamTimeline>, Retired<P>)> {
        if matches!(self.health, Health::Wrecked(_)) {
            return Vec::new();
        }
        let fault = self.health.fault().unwrap_or(fault).clone();
        self.health = Health::Wrecked(fault.clone());
        self.home.is_lost.store(true, Relaxed);
        self.counters.failed += self.load.operations as u64;
        (self.load, self.counters.in_flight) = (Load::default(), 0);
        self.wait_queue.wake_all(|_| true, &mut self.actions);
        let queues = std::mem::replace(&mut self.native_queues, NativeQueues::new());
        self.actions.push(Action::Free(Box::new(queues)));

        let (mut wreckage, mut local) = (Vec::new(), Vec::new());
        for (_, stream) in &mut self.streams {
            let timeline = stream.timeline.clone();
            timeline.fail(timeline.retired(), fault.clone());
            timeline.set_retired(u64::MAX);
            let mut blank = Stream::new(timeline.clone(), stream.options.clone());
            (blank.taken, blank.fenced, blank.settled) = (u64::MAX, u64::MAX, u64::MAX);
            // Any thread may yet come back with this key, so the record stays, and starts no other.
            blank.activity = Activity::SUBMITTING;
            let mut old = std::mem::replace(stream, blank);
            release(
                &mut old.watchers,
                (u64::MAX, ALL),
                &mut local,
                &mut self.actions,
            );
            old.wait_queue.wake_all(|_| true, &mut self.actions);
            self.actions.extend(old.abort.take().map(Action::Abort));
            let mut retired = Retired::default();
            let ops = old.in_flight.drain(..).chain(old.pending.drain(..));
            give_up(ops, &timeline, &mut retired);
            let observers = std::mem::take(&mut old.observers);
            retired.observers.extend(observers.into_values().flatten());
            retired.observed = u64::MAX;
            retired.kept.extend(old.kept.drain(..).map(|kept| kept.1));
            // Its native queue may be busy, and freeing that would free what the driver uses.
            std::mem::forget(std::mem::take(&mut old.loan));
            self.actions.push(Action::Free(Box::new(old)));
            wreckage.push((timeline, retired));
        }
        // Joins go on, since they may stand for the work of other devices too.
        self.notify_all(local);
        wreckage
    }
}

/// Retires `ops`, of a wrecked scheduler, as failed and as still running.
pub(super) fn give_up<P: Payloads>(
    ops: impl IntoIterator<Item = P::Op>,
    timeline: &StreamTimeline,
    retired: &mut Retired<P>,
) {
    retired.first = timeline.failed_from();
    for mut op in ops {
        op.header_mut().may_be_running = true;
        retired.ops.push(op);
    }
}

fn first_unswept<P: Payloads>(stream: &Stream<P>) -> u64 {
    let timeline = &stream.timeline;
    (stream.sweep.next).max(timeline.failed_from().max(timeline.retired()))
}
