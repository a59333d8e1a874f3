//! Failing streams and devices, and answering the futures of what will never run.

use super::native_queues::Loan;
use super::operation::{Payloads, Schedulable};
use super::protocol::{Action, Role, Step};
use super::state::{Health, Scheduler};
use super::stream::Stream;
use super::timeline::{Dependency, StreamKey};
use super::watch::ALL;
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

    /// Skips what the device has not been given, and aborts a running async callback or collective.
    pub(crate) fn cancel(&mut self, key: StreamKey, cause: Error) {
        let from = self.streams[key].taken + self.submitted_ahead(key) as u64;
        self.interrupt(key, from, cause);
    }

    /// How many of the stream's pending operations count as given to the device. They are those that
    /// a GPU's submitter would have taken by now, as far as the profile asks.
    fn submitted_ahead(&self, key: StreamKey) -> usize {
        let stream = &self.streams[key];
        let is_off_device = |it: &Stream<P>| it.is_in_callback() || it.last_collective().is_some();
        if matches!(stream.loan, Loan::Requested) || is_off_device(stream) {
            return 0;
        }
        let is_given = |dependency: &Dependency| {
            let producer = self.find(dependency.timeline.address);
            let producer = producer.map(|key| &self.streams[key]);
            dependency.is_retired()
                || producer.is_some_and(|it| it.taken >= dependency.count && !is_off_device(it))
        };
        let would_go = |op: &&P::Op| {
            op.header().class().is_ordered_by_device()
                && op.header().dependencies.iter().all(is_given)
        };
        let ahead = stream.pending.iter().take(self.profile.submits_ahead);
        ahead.take_while(would_go).count()
    }

    /// Fails every operation that has not retired, and all that come later.
    pub(crate) fn lose(&mut self, fault: &Error) {
        if self.is_lost() {
            return;
        }
        self.health = Health::Lost;
        self.home.fault.get_or_init(|| fault.clone());
        self.wake_tasks(|_| true);
        for key in self.keys_of(|_| true) {
            let from = self.streams[key].timeline.retired();
            self.interrupt(key, from, fault.clone());
        }
    }

    /// Fails a stream from outside, whatever its submitter is busy with.
    pub(super) fn interrupt(&mut self, key: StreamKey, from: u64, cause: Error) {
        self.fail(key, from, cause);
        let stream = &mut self.streams[key];
        self.actions.extend(stream.abort.take().map(Action::Abort));
        stream.is_interrupted = true;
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
            op?.reply_mut().take()
        });
        Step::Fail(replies.collect(), cause)
    }
}

fn first_unswept<P: Payloads>(stream: &Stream<P>) -> u64 {
    let timeline = &stream.timeline;
    (stream.sweep.next).max(timeline.failed_from().max(timeline.retired()))
}
