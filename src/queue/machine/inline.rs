//! The turn of an inline stream, taken by the thread that queues work or awaits it.
//!
//! Such a thread cannot stay until the work ends, and waking a worker for each operation would cost
//! more than inline mode saves. So it *parks* the stream: it leaves work on the device with nobody
//! watching. Whoever next queues, awaits or depends on that work takes the turn again. Failing all
//! of those, the *minder*, a worker that ticks only while streams are being parked, does.

use super::retire::Retired;
use super::{Effects, Machine, Step};
use crate::queue::op::Op;
use crate::queue::progress::{Progress, StreamKey};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Parking {
    /// It is not on the minder's list.
    #[default]
    Unlisted,
    /// Since the last tick it has joined the list, or a caller has retired some of its work.
    Fresh,
    Stale,
}

pub(super) struct Minder {
    /// Keys may be stale, or reused.
    list: Vec<StreamKey>,
    is_running: bool,
}

impl Minder {
    pub(super) const fn new() -> Self {
        Self {
            list: Vec::new(),
            is_running: false,
        }
    }
}

impl Machine {
    /// Takes the turn of a stream that has work, unless a worker is seeing to it.
    pub(in crate::queue) fn claim_turn(&mut self, stream: &Progress) -> bool {
        let same = |known: &&mut super::Stream| std::ptr::eq(&*known.progress, stream);
        let stream = self.streams.get_mut(stream.key).filter(same);
        stream.is_some_and(|stream| {
            let is_free = !stream.has_turn && !stream.has_sleeper && stream.is_on_device();
            stream.is_awaited = stream.has_turn;
            stream.has_turn |= is_free;
            is_free
        })
    }

    /// Like [`step`](Self::step), for a thread that is not ours, which `waits` for the work or has
    /// only queued it. The step is never to call, to linger or to sleep.
    pub(in crate::queue) fn step_inline(
        &mut self,
        key: StreamKey,
        waits: bool,
        (hand, out): (&mut Vec<Op>, &mut Retired),
        effects: &mut Effects,
    ) -> Step {
        // The caller may hold a lock that a kept value's destructor takes.
        if !self.streams[key].kept.is_empty() {
            return self.give_up(key, effects);
        }
        self.retire_finished(key, out, effects);
        if !out.is_empty() {
            let parking = &mut self.streams[key].parking;
            if *parking == Parking::Stale {
                *parking = Parking::Fresh;
            }
            return Step::Settle;
        }
        let stream = &self.streams[key];
        let next = stream.pending.front();
        if stream.progress.has_failed() || next.is_some_and(|op| !op.may_run_inline()) {
            return self.give_up(key, effects);
        }
        let is_due = stream.is_mark_due() && (next.is_some() || stream.mark_due);
        if stream.marked < stream.submitted() && (waits || is_due) {
            return self.batch(key, Vec::new(), hand, true);
        }
        if next.is_some() {
            let step = self.advance(key, true, (hand, out), effects);
            return step.unwrap_or_else(|| self.give_up(key, effects));
        }
        self.return_lane(key, effects);
        let stream = &mut self.streams[key];
        if let Some((count, Some(mark))) = stream.marks.front().filter(|_| waits) {
            return Step::Poll(*count, mark.clone());
        }
        if stream.is_on_device() {
            // Nothing would tell these that the stream has been parked.
            if stream.is_awaited || !stream.dependents.is_empty() || !stream.observers.is_empty() {
                return self.give_up(key, effects);
            }
            if stream.parking == Parking::Unlisted {
                stream.parking = Parking::Fresh;
                self.minder.list.push(key);
                effects.starts_minder |= !std::mem::replace(&mut self.minder.is_running, true);
            }
        }
        (stream.has_turn, stream.is_awaited) = (false, false);
        self.remove_if_done(key, effects);
        Step::Leave
    }

    fn give_up(&self, key: StreamKey, effects: &mut Effects) -> Step {
        self.resume(key, effects);
        Step::Leave
    }

    /// The minder's step: gives each parked stream that has stood still for a tick to a worker.
    /// `false` ends its role.
    pub(in crate::queue) fn mind(&mut self, effects: &mut Effects) -> bool {
        self.minder.list.retain(|&key| {
            let Some(stream) = self.streams.get_mut(key) else {
                return false;
            };
            if stream.parking == Parking::Fresh {
                stream.parking = Parking::Stale;
                return true;
            }
            stream.parking = Parking::Unlisted;
            stream.unpark(effects);
            false
        });
        self.minder.is_running = !self.minder.list.is_empty();
        self.minder.is_running
    }
}

impl super::Stream {
    /// Gets a worker to watch its work, if nobody does.
    pub(super) fn unpark(&mut self, effects: &mut Effects) {
        if !self.has_turn && !self.has_sleeper && self.is_on_device() {
            self.wake(effects);
        }
    }
}
