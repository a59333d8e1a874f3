//! The turn: what to hand to a stream's lane next, and taking the result back.

use std::cmp::Reverse;
use std::sync::Arc;

use futures::future::AbortRegistration;

use super::retire::Retired;
use super::{Effects, Machine};
use crate::backend::{Lane, Mark};
use crate::queue::op::Op;
use crate::queue::progress::{Edge, StreamKey};
use crate::types::error::Error;

/// The most operations in a batch, and between two marks. It spreads the cost of the lock and of a
/// mark thinly, and bounds how far retirement lags behind the device.
const BATCH: usize = 64;

/// The most operations in a lane. A CUDA launch blocks behind about a thousand entries, and an
/// operation with its mark and its waits may take several.
const MOST_IN_FLIGHT: usize = 256;

/// The most skipped operations to retire in one hold of the lock.
const SKIP_CHUNK: usize = 256;

/// What the turn does next, after it has settled what it was given.
pub(in crate::queue) enum Step {
    /// Hand the operations to the lane, then [hand in](Machine::hand_in) the result.
    Submit(Batch),
    /// Run the operations, which are callbacks from this number on, then hand in the result.
    Call(u64, Option<AbortRegistration>),
    /// Poll this mark, which covers this many operations, until it is reached or the stream is
    /// signalled.
    Poll(u64, Arc<dyn Mark>),
    /// Wait briefly for a signal: more work is likely, and saves a wake-up or a mark. It is in a hurry
    /// if someone waits for a mark that nobody polls meanwhile.
    Linger { in_a_hurry: bool },
    /// Step again.
    Settle,
    /// The turn is given up, and the worker is now the sleeper.
    Sleep,
    /// The turn is given up.
    Leave,
}

pub(in crate::queue) struct Batch {
    pub(in crate::queue) lane: Box<dyn Lane>,
    /// Marks of other lanes that the first operation must run after.
    pub(in crate::queue) waits: Vec<Arc<dyn Mark>>,
    /// Whether a mark must follow.
    pub(in crate::queue) needs_mark: bool,
    /// The oldest mark, to poll once afterwards.
    pub(in crate::queue) oldest: Option<(u64, Arc<dyn Mark>)>,
    /// Whether another worker must first be made the sleeper, because this one may be kept long.
    pub(in crate::queue) needs_sleeper: bool,
}

/// How a batch or a callback went.
#[derive(Default)]
pub(in crate::queue) struct Handover {
    pub(in crate::queue) lane: Option<Box<dyn Lane>>,
    /// How many of the operations were begun. The rest were stopped by a failure, or should not
    /// have been taken.
    pub(in crate::queue) begun: usize,
    /// Why the last one that was begun failed.
    pub(in crate::queue) error: Option<Error>,
    /// The mark that follows them, if one does: `Some(None)` says that they have finished.
    pub(in crate::queue) mark: Option<Option<Arc<dyn Mark>>>,
    /// Whether they end a long run of callbacks that nobody waits for.
    pub(in crate::queue) is_flood: bool,
}

/// What the edges of an operation allow.
enum Clearance {
    /// It may be submitted behind these marks.
    Behind(Vec<Arc<dyn Mark>>),
    Stalled,
    Failed(Error),
}

impl Machine {
    /// Decides the turn's next step. The operations to run are put in `hand`, which is empty, and
    /// those to settle in `out`. A worker that is not `patient` has waited in vain, or may not spin.
    pub(in crate::queue) fn step(
        &mut self,
        key: StreamKey,
        patient: bool,
        (hand, out): (&mut Vec<Op>, &mut Retired),
        effects: &mut Effects,
    ) -> Step {
        self.streams[key].is_awaited = false;
        if !self.streams[key].has_sleeper {
            self.retire_finished(key, out, effects);
        }
        let stream = &self.streams[key];
        let is_lost = stream.device.is_lost();
        let unmarked = stream.marked < stream.submitted() && !is_lost;
        if is_lost && stream.has_sleeper {
            // No future depends on the driver waking the sleeper after a fault.
            self.request_sweep(key, effects);
            self.release_observers(key, u64::MAX, out);
        }
        if is_lost {
            self.streams[key].release_kept(u64::MAX, effects);
        }
        let stream = &self.streams[key];
        if unmarked && stream.is_mark_due() {
            return self.batch(key, Vec::new(), hand, false);
        }
        if let Some(step) = self.advance(key, false, (hand, out), effects) {
            return step;
        }

        self.return_lane(key, effects);
        let stream = &mut self.streams[key];
        // A worker that lingers would keep the next operation of an inline stream from its caller.
        let expects_more =
            patient && stream.pending.is_empty() && !stream.orphaned && !stream.is_inline;
        if unmarked {
            return if expects_more {
                Step::Linger {
                    in_a_hurry: stream.is_watched(),
                }
            } else {
                self.batch(key, Vec::new(), hand, false)
            };
        }
        if !stream.has_sleeper {
            if let Some((count, Some(mark))) = stream.marks.front() {
                if patient {
                    return Step::Poll(*count, mark.clone());
                }
                (stream.has_turn, stream.has_sleeper) = (false, true);
                return Step::Sleep;
            }
            if expects_more {
                return Step::Linger { in_a_hurry: false };
            }
            if !out.is_empty() {
                return Step::Settle;
            }
        }
        stream.has_turn = false;
        self.remove_if_done(key, effects);
        Step::Leave
    }

    /// Starts the first pending operation, or skips failed ones. `None` means that there is none,
    /// or that the stream has stalled and is woken when it can go on.
    pub(super) fn advance(
        &mut self,
        key: StreamKey,
        is_inline: bool,
        (hand, out): (&mut Vec<Op>, &mut Retired),
        effects: &mut Effects,
    ) -> Option<Step> {
        let stream = &self.streams[key];
        let runs_on_host = stream.pending.front()?.runs_on_host() || stream.is_join;
        if stream.progress.has_failed() {
            return self.skip(key, out, effects);
        }
        let waits = match self.clearance(key, !runs_on_host, effects) {
            Clearance::Behind(waits) => waits,
            Clearance::Stalled => return None,
            Clearance::Failed(cause) => {
                self.fail(key, self.streams[key].taken, cause, effects);
                // Skipping drops closures, which is for a worker to do.
                return if is_inline {
                    None
                } else {
                    self.skip(key, out, effects)
                };
            }
        };
        let stream = &mut self.streams[key];
        if stream.is_join {
            return self.skip(key, out, effects);
        }
        if runs_on_host && !stream.is_drained() || stream.flight.len() >= MOST_IN_FLIGHT {
            return None;
        }
        if stream.pending[0].is_callback() {
            return Some(self.take_callbacks(key, hand, effects));
        }
        if !self.claim_lane(key, effects) {
            return None;
        }
        let stream = &mut self.streams[key];
        let room = match stream.device.simulation {
            None => BATCH - (stream.submitted() - stream.marked) as usize,
            // Each operation takes its own time, and other streams may come between any two.
            Some(_) => 1,
        };
        while let Some(op) = stream.pending.pop_front_if(|op| {
            let may_follow = if is_inline {
                op.may_run_inline()
            } else {
                !op.keeps_worker()
            };
            hand.is_empty() || may_follow && op.edges.iter().all(Edge::is_spent)
        }) {
            op.fetch_parts();
            let is_last = op.keeps_worker() || op.needs_mark();
            hand.push(op);
            if is_last || hand.len() >= room {
                break;
            }
        }
        stream.taken += hand.len() as u64;
        stream.lane.used += hand.len();
        stream.rewind();
        self.devices[stream.device.key].counters.in_flight += hand.len() as u64;
        Some(self.batch(key, waits, hand, is_inline))
    }

    /// The step that submits `hand`. If that is empty, it only marks the lane.
    ///
    /// Inline, the future does not exist yet and may well be dropped, so its mark can wait.
    pub(super) fn batch(
        &mut self,
        key: StreamKey,
        waits: Vec<Arc<dyn Mark>>,
        hand: &[Op],
        is_inline: bool,
    ) -> Step {
        let stream = &mut self.streams[key];
        let is_full = stream.taken - stream.marked >= BATCH as u64;
        let keeps_worker = hand.first().is_some_and(|op| op.keeps_worker());
        // A lane that runs on the host has finished by the time it is marked, at no cost.
        let is_free = stream.device.backend.is_host_memory() || stream.device.simulation.is_some();
        let is_wanted = |op: &Op| {
            if is_inline {
                op.wanted
            } else {
                op.needs_mark()
            }
        };
        let needs_mark = is_free || is_full || keeps_worker || hand.last().is_none_or(is_wanted);
        let needs_sleeper = keeps_worker && !stream.has_sleeper && !stream.marks.is_empty();
        stream.has_sleeper |= needs_sleeper;
        let oldest = stream
            .marks
            .front()
            .filter(|_| needs_mark && !stream.has_sleeper);
        let oldest = oldest.and_then(|(count, mark)| Some((*count, mark.clone()?)));
        let lane = stream
            .lane
            .lane
            .take()
            .expect("a stream keeps its lane until it has drained");
        Step::Submit(Batch {
            lane,
            waits,
            needs_mark,
            oldest,
            needs_sleeper,
        })
    }

    /// Takes back the operations in `hand`, with how they went.
    pub(in crate::queue) fn hand_in(
        &mut self,
        key: StreamKey,
        hand: &mut Vec<Op>,
        handover: Handover,
        effects: &mut Effects,
    ) {
        let stream = &mut self.streams[key];
        let was_stopped = handover.begun < hand.len();
        while hand.len() > handover.begun
            && let Some(mut op) = hand.pop()
        {
            // Someone may have come to wait for it while it was in hand.
            op.wanted |= stream.mark_due;
            stream.pending.push_front(op);
            stream.taken -= 1;
            self.devices[stream.device.key].counters.in_flight -= 1;
        }
        stream.flight.extend(hand.drain(..));
        stream.abort = None;
        stream.is_flooded = handover.is_flood;
        // A sweeper passes over what is in hand.
        stream.swept = 0;
        let has_device_mark = matches!(handover.mark, Some(Some(_)));
        if handover.lane.is_some() {
            stream.lane.lane = handover.lane;
        }
        let count = stream.submitted();
        if let Some(mark) = handover.mark {
            stream.marks.push_back((count, mark));
            (stream.marked, stream.mark_due) = (count, false);
        }
        // The failure is published under the same hold of the lock as the mark that covers it.
        if let Some(cause) = handover.error {
            self.fail(key, count - 1, cause, effects);
        } else if was_stopped && let Some(cause) = stream.progress.failure() {
            self.fail(key, count, cause, effects);
        }
        // Streams of this device can now wait for the mark there.
        if has_device_mark {
            self.wake_dependents(key, count, effects);
        }
    }

    /// Looks at the edges of the first pending operation, and drops those that are met. If it has
    /// to stall, it leaves word with the stream that it waits for.
    fn clearance(&mut self, key: StreamKey, on_device: bool, effects: &mut Effects) -> Clearance {
        let stream = &mut self.streams[key];
        if stream.pending[0].edges.is_empty() {
            return Clearance::Behind(Vec::new());
        }
        let (device, skipping) = (stream.device.key, stream.progress.has_failed());
        let serial = stream.progress.serial;
        let mut edges = std::mem::take(&mut stream.pending[0].edges);
        let mut waits = Vec::new();
        let mut index = edges.len();
        let clearance = loop {
            let Some(previous) = index.checked_sub(1) else {
                break Clearance::Behind(waits);
            };
            index = previous;
            let edge = &edges[index];
            if !skipping && let Some(cause) = edge.failure() {
                break Clearance::Failed(cause);
            }
            if edge.is_retired() {
                edges.swap_remove(index);
                continue;
            }
            // Work that a mark covers can now fail only by a fault of its device. Within that
            // device, the fault fails this operation too. The edge stays, in case it is skipped.
            let producer = &mut self.streams[edge.stream.key];
            let covering = producer
                .marks
                .iter()
                .find(|(count, _)| *count >= edge.count);
            let may_follow = producer.device.key == device && producer.lane.is_shared();
            match covering.filter(|_| on_device && may_follow) {
                Some((_, Some(mark))) => waits.push(mark.clone()),
                _ => {
                    producer.dependents.push(Reverse((edge.count, serial, key)));
                    producer.unpark(effects);
                    break Clearance::Stalled;
                }
            }
        };
        self.streams[key].pending[0].edges = edges;
        clearance
    }

    /// Retires failed operations and joins, unrun, as soon as all that they come after has retired.
    fn skip(&mut self, key: StreamKey, out: &mut Retired, effects: &mut Effects) -> Option<Step> {
        if !self.streams[key].is_drained() {
            self.request_sweep(key, effects);
            return None;
        }
        let before = self.streams[key].taken;
        while out.ops.len() < SKIP_CHUNK
            && !self.streams[key].pending.is_empty()
            && matches!(self.clearance(key, false, effects), Clearance::Behind(_))
        {
            let stream = &mut self.streams[key];
            out.ops.extend(stream.pending.pop_front());
            stream.taken += 1;
            stream.marked = stream.taken;
            self.devices[stream.device.key].counters.in_flight += u64::from(!stream.is_join);
        }
        let count = self.streams[key].taken;
        self.publish(key, count, out, effects);
        self.return_lane(key, effects);
        if count > before || out.ops.len() >= SKIP_CHUNK {
            return Some(Step::Settle);
        }
        // The rest waits for other streams, but its futures need not.
        self.request_sweep(key, effects);
        self.release_observers(key, u64::MAX, out);
        None
    }
}
