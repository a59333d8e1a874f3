//! Deciding what each thread that has a role in a stream does next.

use super::operation::{Payloads, Schedulable};
use super::protocol::{Patrol, Prospect, Report, Retired, Role, Step, Thread};
use super::state::{Health, Scheduler};
use super::stream::{Activity, Stream};
use super::timeline::StreamKey;
use crate::types::config::WaitPolicy;

/// As many as a device has shared native queues by default.
const MAX_SPARE_LISTS: usize = 8;

impl<P: Payloads> Scheduler<P> {
    /// Takes the `report` of a thread that has `role` in the stream, and decides its next step.
    ///
    /// With no `thread`, a submitter cannot go on, and its role passes to the device's executor.
    pub(crate) fn step(
        &mut self,
        (key, role, thread): (StreamKey, Role, Option<Thread>),
        report: &mut Report<P>,
        out: &mut Retired<P>,
    ) -> Step<P> {
        let is_evicted = match role {
            Role::Submitter | Role::CompletionWaiter => self.streams[key].evicted.is_some(),
            Role::Sweeper | Role::Salvager => false,
        };
        if is_evicted || self.health == Health::Wrecked {
            self.turn_away(key, std::mem::replace(report, Report::Nothing), out);
            return Step::Leave;
        }
        self.accept(key, report);
        let step = match (role, thread) {
            (Role::Sweeper, _) => Some(self.sweep(key)),
            (Role::CompletionWaiter, _) => Some(self.wait_or_leave(key, out)),
            (Role::Submitter | Role::Salvager, None) => None,
            (Role::Submitter | Role::Salvager, Some(Thread::Borrowed { awaits })) => {
                self.submit_or_park(key, awaits, out)
            }
            (Role::Submitter | Role::Salvager, Some(thread @ Thread::Own { may_spin, .. })) => {
                let may_spin = may_spin && self.policy != WaitPolicy::Sleep;
                let step = self.submit(key, thread, out);
                Some(step.unwrap_or_else(|| self.finish(key, (thread, may_spin), out)))
            }
        };
        match step {
            Some(Step::Continue(next)) => Step::Continue(self.streams[key].cast(next)),
            Some(step) => step,
            None => {
                self.streams[key].start(Role::Submitter, &mut self.actions);
                Step::Leave
            }
        }
    }

    /// The submitter's step, if it has anything to give to the device, to call or to skip.
    fn submit(&mut self, key: StreamKey, thread: Thread, out: &mut Retired<P>) -> Option<Step<P>> {
        let has_waiter = self.streams[key].activity.has_waiter();
        if !has_waiter {
            self.retire_finished(key, out);
        }
        if self.streams[key].timeline.has_failed() {
            self.fail_collectives(key);
        }
        if self.is_lost() {
            self.release_kept(key, u64::MAX, out);
            if has_waiter {
                // No future depends on the driver waking the completion waiter after a fault.
                self.request_sweep(key);
                self.release_observers(key, u64::MAX, out);
            }
        } else if let stream = &self.streams[key]
            && stream.has_unfenced()
            && (stream.fence_wanted > stream.fenced || stream.is_last_awaited())
        {
            return Some(self.fence(key, thread));
        }
        self.advance(key, thread, out)
    }

    /// The step of a submitter that has nothing to start: it sees the work in flight to its end.
    fn finish(
        &mut self,
        key: StreamKey,
        (thread, may_spin): (Thread, bool),
        out: &mut Retired<P>,
    ) -> Step<P> {
        self.return_queue(key);
        let is_lost = self.is_lost();
        let stream = &mut self.streams[key];
        // A thread that lingers would keep the next operation from a caller that offers its own, and
        // a core from the engine of a collective.
        let expects_more = may_spin
            && stream.pending.is_empty()
            && stream.has_handles
            && !stream.options.borrows_threads
            && stream.last_collective().is_none();
        if stream.has_unfenced() && !is_lost {
            if !expects_more {
                return self.fence(key, thread);
            }
            return Step::Linger(match is_fenced_work_awaited(stream) {
                true => Prospect::WorkBeforeFence,
                false => Prospect::Work,
            });
        }
        if stream.activity.has_waiter() {
            stream.activity = Activity::Waiting;
            return Step::Leave;
        }
        match stream.oldest_fence() {
            Some((count, fence)) if may_spin => Step::Poll(count, fence),
            Some(_) => {
                stream.activity = Activity::Waiting;
                Step::Continue(Role::CompletionWaiter)
            }
            None if expects_more => Step::Linger(Prospect::Work),
            None if may_spin && stream.is_about_to_start() => Step::Linger(Prospect::Producer),
            None if !out.is_empty() => Step::Continue(Role::Submitter),
            None => {
                stream.activity = Activity::Idle;
                if self.spare_lists.len() < MAX_SPARE_LISTS
                    && stream.in_flight.capacity() > 0
                    && !stream.is_on_device()
                {
                    self.spare_lists.push((
                        std::mem::take(&mut stream.in_flight),
                        std::mem::take(&mut stream.checkpoints),
                    ));
                }
                self.remove_if_done(key);
                Step::Leave
            }
        }
    }

    /// The completion waiter's step.
    fn wait_or_leave(&mut self, key: StreamKey, out: &mut Retired<P>) -> Step<P> {
        self.retire_finished(key, out);
        let stream = &mut self.streams[key];
        if let Some((count, fence)) = stream.oldest_fence() {
            // The stream may have stalled for room in its native queue.
            if !out.ops.is_empty() && !stream.pending.is_empty() {
                stream.wake(&mut self.actions);
            }
            return Step::Wait(count, fence);
        }
        if !out.is_empty() {
            return Step::Continue(Role::CompletionWaiter);
        }
        if std::mem::replace(&mut stream.activity, Activity::SUBMITTING).has_submitter() {
            stream.timeline.signal();
            return Step::Leave;
        }
        Step::Continue(Role::Submitter)
    }

    /// Makes one round of `patrol`, and says whether another is needed.
    pub(crate) fn patrol(&mut self, patrol: Patrol) -> bool {
        let goes_on = match patrol {
            Patrol::ParkedStreams => self.unpark_stale(),
            Patrol::WaitQueues => self.tick_wait_queues(),
        };
        self.patrols.retain(|&each| goes_on || each != patrol);
        goes_on
    }
}

/// Whether anyone waits for work that has a fence.
fn is_fenced_work_awaited<P: Payloads>(stream: &Stream<P>) -> bool {
    let mut lasts = (stream.checkpoints.iter()).filter_map(|each| stream.last_under(each));
    lasts.any(Schedulable::needs_fence) || stream.has_followers()
}
