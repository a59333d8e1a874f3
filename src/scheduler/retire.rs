//! Taking back operations that have run, and retiring them, which lets go of their memory and of
//! all that waits for them.

use super::native_queues::Loan;
use super::operation::{Payloads, Schedulable};
use super::protocol::{Action, Batch, Fencing, Report, Retired};
use super::state::{MAX_IDLE_CAPACITY, Scheduler};
use super::stream::Checkpoint;
use super::timeline::StreamKey;
use super::watch::ALL;
use crate::types::config::Load;
use crate::types::operation::OperationKind;

impl<P: Payloads> Scheduler<P> {
    /// Takes in what came of a thread's last step.
    pub(super) fn accept(&mut self, key: StreamKey, report: &mut Report<P>) {
        let reached = match report {
            Report::Nothing => return,
            Report::Reached(count) => Some(*count),
            Report::Ran(batch) => {
                self.take_back(key, batch);
                batch.outcome.reached.take()
            }
        };
        if let Report::Ran(batch) = std::mem::replace(report, Report::Nothing) {
            debug_assert!(batch.waits.is_empty() && batch.oldest.is_none());
            self.spare_batches.keep(batch);
        }
        // A later fence may cover no more operations than the oldest, and yet be behind a wait.
        if let Some(oldest) = self.streams[key].checkpoints.front_mut() {
            oldest.is_reached |= reached == Some(oldest.count);
        }
    }

    /// Leaves `batch` empty.
    fn take_back(&mut self, key: StreamKey, batch: &mut Batch<P>) {
        self.end_handover(key, batch);
        let (stream, outcome) = (&mut self.streams[key], &mut batch.outcome);
        let begun = std::mem::take(&mut outcome.begun);
        let unbegun = batch.ops.len() - begun;
        if unbegun > 0 {
            for op in batch.ops.drain(begun..).rev() {
                stream.pending.push_front(op);
            }
            stream.taken -= unbegun as u64;
            self.counters.in_flight -= unbegun as u64;
            // Someone may have come to wait for one of them while the submitter had them.
            let wanted = std::mem::take(&mut stream.fence_wanted);
            stream.want(wanted);
        }
        if stream.in_flight.capacity() == 0 {
            (stream.in_flight, stream.checkpoints) = self.spare_lists.pop().unwrap_or_default();
        }
        (batch.ops.drain(..)).for_each(|op| stream.in_flight.push_back(op));
        stream.abort = None;
        // A sweeper passes over the operations that the submitter has.
        stream.sweep.next = 0;
        if let (Loan::Held { queue, .. }, Some(used)) = (&mut stream.loan, batch.queue.take()) {
            *queue = Some(used);
        }
        let count = stream.submitted();
        let has_fence = matches!(outcome.fencing, Fencing::Fenced(_));
        let fence = match std::mem::replace(&mut outcome.fencing, Fencing::Unfenced) {
            Fencing::Unfenced => None,
            Fencing::Fenced(fence) => Some(Some(fence)),
            Fencing::Finished => Some(None),
            Fencing::Reported => {
                stream.fenced = count;
                None
            }
        };
        if let Some(fence) = fence {
            stream.fenced = count;
            stream.checkpoints.push_back(Checkpoint {
                count,
                fence,
                is_reached: !has_fence,
            });
        }
        // The failure is published in the same step as the fence that covers it.
        if let Some(cause) = outcome.error.take() {
            self.fail(key, count - 1, cause);
        } else if let Some(cause) = (unbegun > 0).then(|| stream.timeline.failure()).flatten() {
            self.fail(key, count, cause);
        }
        if has_fence {
            self.notify_watchers(key, count, |watcher| watcher.wants_fence);
        }
    }

    /// Makes the operations of `batch` whole again, and counts the waits of those that were begun.
    fn end_handover(&mut self, key: StreamKey, batch: &mut Batch<P>) {
        let Some(mut handed) = self.streams[key].handed.take() else {
            return;
        };
        if let Some(last) = batch.ops.last_mut().filter(|_| handed.reply.is_some()) {
            last.header_mut().is_reply_kept = false;
            *last.reply_mut() = handed.reply.take();
        }
        let waits = batch.ops[..batch.outcome.begun].iter();
        let waits = waits.map(|op| handed.since.saturating_sub(op.header().summary.queued));
        self.queue_wait += waits.map(u128::from).sum::<u128>();
        self.return_thread(key);
        // The operations still hold all that these do.
        handed.behind.clear();
        handed.peer_memory.clear();
        handed.summaries.clear();
        self.spare_handed.keep(handed);
    }

    /// Retires what the reached checkpoints cover. The caller has settled all that it retired before.
    #[inline]
    pub(super) fn retire_finished(&mut self, key: StreamKey, out: &mut Retired<P>) {
        let is_lost = self.is_lost() || self.streams[key].evicted.is_some();
        let stream = &mut self.streams[key];
        stream.settled = stream.timeline.retired();
        let has_ended = (stream.checkpoints.front()).is_some_and(|first| first.is_reached)
            || stream.concluded > stream.settled
            || stream.is_running && stream.in_flight.is_empty();
        if has_ended || is_lost || !stream.observers.is_empty() {
            self.retire(key, is_lost, out);
        }
    }

    /// If the stream `is_lost`, that is all its work in flight.
    fn retire(&mut self, key: StreamKey, is_lost: bool, out: &mut Retired<P>) {
        let stream = &self.streams[key];
        let mut count = stream.concluded.clamp(stream.settled, stream.submitted());
        while let stream = &self.streams[key]
            && let Some(first) = stream.checkpoints.front().filter(|first| first.is_reached)
        {
            let reached = first.count;
            if stream.unproven > count && (is_lost || !self.prove(key, count, reached)) {
                break;
            }
            let first = self.streams[key].checkpoints.pop_front();
            if let Some(fence) = first.and_then(|first| first.fence) {
                out.fences.push(fence);
            }
            count = reached;
        }
        let stream = &mut self.streams[key];
        if is_lost {
            // No further fence will be reached.
            for op in (stream.in_flight).range_mut((count - stream.settled) as usize..) {
                op.header_mut().may_be_running = true;
            }
            let unreached = stream.checkpoints.drain(..).filter_map(|each| each.fence);
            out.fences.extend(unreached);
            count = stream.submitted();
            stream.fenced = count;
        }
        out.ops.reserve((count - stream.settled) as usize);
        for _ in stream.settled..count {
            let op = stream.in_flight.pop_front();
            out.ops.push(op.expect("it has been submitted"));
        }
        let has_progressed = count > stream.settled;
        self.continue_run(key, has_progressed);
        self.publish(key, count, out);
    }

    /// Publishes that `count` operations have retired, the newest of which are last in `out`.
    pub(super) fn publish(&mut self, key: StreamKey, count: u64, out: &mut Retired<P>) {
        self.release_observers(key, count, out);
        let stream = &mut self.streams[key];
        let (before, failed_from) = (stream.timeline.retired(), stream.timeline.failed_from());
        if count == before {
            return;
        }
        let ops = &out.ops;
        out.first = count - ops.len() as u64;
        let newly = &ops[(before - out.first) as usize..];
        (self.ages).remove(newly.iter().map(|op| op.header().summary.queued));
        // Other threads spin for the lock on the cache line of the load, so that is written once.
        let (counters, mut load) = (&mut self.counters, Load::default());
        newly.iter().for_each(|op| load += op.header().load());
        stream.load -= load;
        self.load -= load;
        let done = failed_from.clamp(before, count) - before;
        counters.in_flight -= count - before;
        counters.done += done;
        counters.failed += count - before - done;
        for header in newly[..done as usize].iter().map(Schedulable::header) {
            use OperationKind::*;
            match header.kind() {
                Some(Upload) => counters.uploaded_bytes += header.summary.bytes as u64,
                Some(Download) => counters.downloaded_bytes += header.summary.bytes as u64,
                Some(Copy) => counters.copied_bytes += header.summary.bytes as u64,
                Some(Launch | Replay | Native | Fill | Callback | Collective) | None => {}
            }
        }
        stream.timeline.set_retired(count);
        if stream.pending.is_empty() && stream.pending.capacity() > MAX_IDLE_CAPACITY {
            let list = std::mem::take(&mut stream.pending);
            self.actions.push(Action::Free(Box::new(list)));
        }
        self.release_kept(key, count, out);
        self.notify_watchers(key, count, ALL);
        self.offer_room(key);
    }

    /// Hands out the observers of `count` operations or fewer, unless a sweeper may still hold the
    /// reply to one of those operations.
    #[inline]
    pub(super) fn release_observers(&mut self, key: StreamKey, count: u64, out: &mut Retired<P>) {
        let stream = &mut self.streams[key];
        while let Some(entry) = stream.observers.first_entry()
            && *entry.key() <= count
            && !(stream.sweep.is_running && *entry.key() > stream.timeline.failed_from())
        {
            out.observed = out.observed.max(*entry.key());
            out.observers.append(&mut entry.remove());
        }
    }

    /// Hands out the kept values that wait for `count` operations or fewer.
    pub(super) fn release_kept(&mut self, key: StreamKey, count: u64, out: &mut Retired<P>) {
        let kept = &mut self.streams[key].kept;
        while let Some((_, value)) = kept.pop_front_if(|(needed, _)| *needed <= count) {
            out.kept.push(value);
        }
    }
}
