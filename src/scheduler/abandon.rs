//! Going on without threads that may never come back.
//!
//! The loss of a device waits for each submitter to report. That is not enough when one is stuck in a
//! kernel or in the driver. To *evict* a stream's threads is to take their roles away: stand-ins take
//! the place of the operations that the submitter has, and a salvager retires them, and then the rest of
//! the stream in its order. An evicted thread that does come back is turned away.

use std::sync::Arc;

use super::native_queues::{Loan, NativeQueues};
use super::operation::{Class, Header, Payloads, Schedulable};
use super::protocol::{Action, Report, Retired, Role};
use super::state::{Health, Scheduler};
use super::stream::{Activity, Stream};
use super::timeline::{Address, StreamKey, StreamTimeline};
use super::watch::{ALL, release};
use crate::types::error::Error;

impl<P: Payloads> Scheduler<P> {
    /// Loses the device, unless it is lost, and evicts the threads of all its streams.
    ///
    /// Work that may still be running then retires. The caller must keep other work off the memory that
    /// this returns before it carries out the actions, which start the salvagers.
    pub(crate) fn abandon(&mut self, fault: &Error) -> Vec<P::PeerMemory> {
        let is_busy =
            |stream: &Stream<P>| stream.activity != Activity::Idle || stream.is_on_device();
        let mut memory = Vec::new();
        for key in self.keys_of(is_busy) {
            self.evict(key, &mut memory);
        }
        self.lose(fault);
        memory
    }

    /// Fails each stream whose submitter is in the midst of a `chosen` copy between devices, and evicts
    /// it, since it may be stuck in another device's driver. The result is as for
    /// [`abandon`](Self::abandon).
    pub(crate) fn abandon_copies(
        &mut self,
        fault: &Error,
        chosen: impl Fn(Address, &P::PeerMemory) -> bool,
    ) -> Vec<P::PeerMemory> {
        let is_within_it = |stream: &Stream<P>| {
            (stream.handed.as_ref()).is_some_and(|handed| {
                handed.summaries[0].class == Class::Unordered
                    && (handed.peer_memory.iter()).any(|it| chosen(stream.timeline.address, it))
            })
        };
        let mut memory = Vec::new();
        for key in self.keys_of(is_within_it) {
            self.evict(key, &mut memory);
            self.interrupt(key, self.streams[key].timeline.retired(), fault.clone());
        }
        memory
    }

    /// Adds to `memory` what the stream's work may still touch. The caller fails the stream.
    fn evict(&mut self, key: StreamKey, memory: &mut Vec<P::PeerMemory>) {
        let stream = &mut self.streams[key];
        if stream.evicted.is_some() || self.health == Health::Wrecked {
            return;
        }
        let activity = std::mem::replace(&mut stream.activity, Activity::SUBMITTING);
        stream.evicted = Some(u8::from(activity.has_submitter()) + u8::from(activity.has_waiter()));
        stream.start(Role::Salvager, &mut self.actions);
        let uses_peer = stream.in_flight.iter().filter(|op| op.header().uses_peer);
        memory.extend(uses_peer.map(Schedulable::peer_memory));
        if let Some(mut handed) = stream.handed.take() {
            memory.append(&mut handed.peer_memory);
            let last = handed.summaries.len() - 1;
            for (index, &summary) in handed.summaries.iter().enumerate() {
                let reply = handed.reply.take_if(|_| index == last);
                (stream.in_flight).push_back(P::stand_in(Header::of(summary), reply));
            }
        }
        // No other stream must be lent a native queue that may be stuck.
        if let Loan::Held { queue, .. } = &mut stream.loan {
            std::mem::forget(queue.take());
        }
        self.return_thread(key);
    }

    /// The last step of a thread that has been evicted, or whose scheduler is wrecked. It gets the
    /// operations of its `report` back, to settle.
    pub(super) fn turn_away(&mut self, key: StreamKey, report: Report<P>, out: &mut Retired<P>) {
        let stream = &mut self.streams[key];
        if let Report::Ran(batch) = report {
            give_up(batch.ops, &stream.timeline, out);
            std::mem::forget((batch.queue, batch.outcome.fencing));
            (self.actions).extend(
                batch
                    .outcome
                    .error
                    .map(|error| Action::Free(Box::new(error))),
            );
        }
        if let Some(away) = &mut stream.evicted {
            *away -= 1;
            self.remove_if_done(key);
        }
    }

    /// Loses the device after a panic, which may have left any of this state half changed or a role
    /// with no thread. So it relies on none of it, and retires everything at once as still running.
    /// The caller settles what is returned.
    pub(crate) fn wreck(&mut self, fault: &Error) -> Vec<(Arc<StreamTimeline>, Retired<P>)> {
        if self.health == Health::Wrecked {
            return Vec::new();
        }
        let fault = self.home.fault.get_or_init(|| fault.clone()).clone();
        self.health = Health::Wrecked;
        self.counters.failed += self.load.operations as u64;
        (self.load, self.ages, self.counters.in_flight) = Default::default();
        self.runs.current.clear();
        self.callback_threads.requests.clear();
        self.wait_queue.wake_all(|_| true, &mut self.actions);
        let queues = std::mem::replace(&mut self.native_queues, NativeQueues::new());
        self.actions.push(Action::Free(Box::new(queues)));

        let (mut wreckage, mut local) = (Vec::new(), Vec::new());
        for (_, stream) in &mut self.streams {
            let timeline = stream.timeline.clone();
            timeline.fail(timeline.retired(), fault.clone());
            timeline.set_retired(u64::MAX);
            let mut blank = Box::new(Stream::new(timeline.clone(), stream.options.clone()));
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
            let kept_reply = old.handed.as_mut().and_then(|handed| handed.reply.take());
            retired
                .observers
                .extend(kept_reply.map(|reply| (u64::MAX, reply)));
            let observers = std::mem::take(&mut old.observers);
            retired.observers.extend(observers.into_values().flatten());
            retired.observed = u64::MAX;
            retired.kept.extend(old.kept.drain(..).map(|kept| kept.1));
            // Its native queue may be busy, and freeing that would free what the driver uses.
            std::mem::forget(std::mem::take(&mut old.loan));
            self.actions.push(Action::Free(old));
            wreckage.push((timeline, retired));
        }
        // Joins go on, since they may stand for the work of other devices too.
        self.notify_all(local);
        wreckage
    }
}

/// Retires `ops`, of a stream that has failed, as failed and as still running.
fn give_up<P: Payloads>(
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
