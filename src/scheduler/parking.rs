//! Submitters on borrowed threads, and the streams that they park.
//!
//! A thread that queues work or awaits it cannot stay until the work ends, and waking a worker for
//! each operation would cost more than borrowing the thread saves. So it *parks* the stream: it
//! leaves work on the device with no thread to see it end. Whoever next queues, awaits or depends on
//! that work becomes the submitter, or starts one. Failing all of those, a patrol starts one.

use super::operation::{Payloads, Schedulable};
use super::protocol::{Patrol, Retired, Role, Step, Thread};
use super::state::Scheduler;
use super::stream::{Activity, Parking};
use super::timeline::{Address, StreamKey};

impl<P: Payloads> Scheduler<P> {
    /// Makes a thread that awaits work the submitter of its stream, if that is parked, and says
    /// whether it has. If not, the stream will not be parked before the work has retired.
    pub(crate) fn claim(&mut self, address: Address) -> bool {
        let Some(key) = self.find(address) else {
            return false;
        };
        let stream = &mut self.streams[key];
        match &mut stream.activity {
            Activity::Submitting { may_park } => *may_park = false,
            Activity::Waiting | Activity::SubmittingAndWaiting => {}
            Activity::Idle => {
                if stream.is_on_device() {
                    stream.activity = Activity::SUBMITTING;
                    return true;
                }
            }
        }
        false
    }

    /// The step of a submitter on a borrowed thread, which is never to call, to linger or to sleep.
    /// `None` means that the stream needs a thread of our own.
    pub(super) fn submit_or_park(
        &mut self,
        key: StreamKey,
        awaits: bool,
        out: &mut Retired<P>,
    ) -> Option<Step<P>> {
        let thread = Thread::Borrowed { awaits };
        // The thread may hold a lock that the destructor of a user's value takes. A stream that waits
        // for a proof has no thread, and yet may have such values in flight.
        if !self.streams[key].kept.is_empty() || self.streams[key].has_unproven() {
            return None;
        }
        self.retire_finished(key, out);
        let stream = &mut self.streams[key];
        if !out.is_empty() {
            if stream.parking == Parking::Stale {
                stream.parking = Parking::Fresh;
            }
            return Some(Step::Continue(Role::Submitter));
        }
        let next = stream.pending.front().map(|op| op.header().class());
        if stream.timeline.has_failed() || next.is_some_and(|class| !class.suits_borrowed_thread())
        {
            return None;
        }
        let is_due =
            stream.fence_wanted > stream.fenced || next.is_some() && stream.is_last_awaited();
        if stream.has_unfenced() && (awaits || is_due) {
            return Some(self.fence(key, thread));
        }
        if next.is_some() {
            return self.advance(key, thread, out);
        }
        self.return_queue(key);
        let stream = &mut self.streams[key];
        if let Some((count, fence)) = awaits.then(|| stream.oldest_fence()).flatten() {
            return Some(Step::Poll(count, fence));
        }
        if stream.is_on_device() {
            // Nothing would tell those who wait already that the stream has been parked.
            if stream.activity != Activity::SUBMITTING || stream.has_followers() {
                return None;
            }
            if stream.parking == Parking::Unlisted {
                stream.parking = Parking::Fresh;
                self.parked.push(key);
                self.request_patrol(Patrol::ParkedStreams);
            }
        }
        self.streams[key].activity = Activity::Idle;
        self.remove_if_done(key);
        Some(Step::Leave)
    }

    /// Starts a submitter for each parked stream that has stood still since the last patrol, and says
    /// whether any is still listed.
    pub(super) fn unpark_stale(&mut self) -> bool {
        self.parked.retain(|&key| {
            let Some(stream) = self.streams.get_mut(key) else {
                return false;
            };
            if stream.parking == Parking::Fresh {
                stream.parking = Parking::Stale;
                return true;
            }
            stream.parking = Parking::Unlisted;
            stream.unpark(&mut self.actions);
            false
        });
        !self.parked.is_empty()
    }
}
