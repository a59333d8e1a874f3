//! Retiring operations, which lets go of their memory and of all that waits for them.

use std::sync::Arc;

use super::{Effects, Machine, Observers};
use crate::backend::Mark;
use crate::queue::op::Op;
use crate::queue::progress::StreamKey;
use crate::types::counters::Counters;
use crate::types::operation::OperationKind;

/// A queue that a flood has grown beyond this gives its memory back once it is empty.
const KEPT_CAPACITY: usize = 4096;

/// What a worker must settle, in this order, before it next acts on the stream.
#[derive(Default)]
pub(in crate::queue) struct Retired {
    /// Consecutive operations, which end at the stream's retired count.
    pub(in crate::queue) ops: Vec<Op>,
    pub(in crate::queue) observers: Observers,
}

impl Retired {
    pub(in crate::queue) fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.observers.is_empty()
    }
}

impl Machine {
    /// The oldest mark, which covers `count` operations, has been reached. A later one may cover no
    /// more, and yet be behind a wait.
    pub(in crate::queue) fn reached(&mut self, key: StreamKey, count: u64) {
        if let Some((covered, mark)) = self.streams[key].marks.front_mut()
            && *covered == count
        {
            *mark = None;
        }
    }

    /// The sleeper's step.
    pub(in crate::queue) fn sleep_step(
        &mut self,
        key: StreamKey,
        out: &mut Retired,
        effects: &mut Effects,
    ) -> Sleep {
        self.retire_finished(key, out, effects);
        let stream = &mut self.streams[key];
        if let Some((count, Some(mark))) = stream.marks.front().cloned() {
            // The stream may have stalled for room in its lane.
            if !out.ops.is_empty() && !stream.pending.is_empty() {
                stream.wake(effects);
            }
            return Sleep::On(count, mark);
        }
        if !out.is_empty() {
            return Sleep::Settle;
        }
        stream.has_sleeper = false;
        stream.progress.signal();
        if std::mem::replace(&mut stream.has_turn, true) {
            Sleep::Leave
        } else {
            Sleep::TakeTurn
        }
    }

    /// Retires what the reached marks cover. The caller has settled all that it retired before.
    pub(super) fn retire_finished(
        &mut self,
        key: StreamKey,
        out: &mut Retired,
        effects: &mut Effects,
    ) {
        let stream = &mut self.streams[key];
        stream.settling = false;
        let before = stream.progress.retired();
        let mut count = before;
        while let Some((covered, _)) = stream.marks.pop_front_if(|(_, mark)| mark.is_none()) {
            count = covered;
        }
        if stream.device.is_lost() {
            // No further mark will be reached, so the driver may still touch this memory.
            let unfinished = stream.flight.range((count - before) as usize..);
            unfinished.for_each(|op| op.abandon());
            stream.marks.clear();
            count = stream.submitted();
            stream.marked = count;
        }
        for _ in before..count {
            out.ops.extend(stream.flight.pop_front());
        }
        self.publish(key, count, out, effects);
    }

    /// Publishes that `count` operations have retired, the newest of which are last in `out`.
    pub(super) fn publish(
        &mut self,
        key: StreamKey,
        count: u64,
        out: &mut Retired,
        effects: &mut Effects,
    ) {
        let newly = (count - self.streams[key].progress.retired()) as usize;
        self.release_observers(key, count, out);
        if newly == 0 {
            return;
        }
        let stream = &mut self.streams[key];
        let ops = &out.ops[out.ops.len() - newly..];
        let bytes: usize = ops.iter().map(|op| op.bytes).sum();
        let device = &mut self.devices[stream.device.key];
        let failed = count.saturating_sub(stream.progress.failed_from());
        if !stream.is_join {
            tally(&mut device.counters, ops, newly.min(failed as usize));
        }
        let shared = (!stream.is_join).then_some(&mut device.load);
        for load in shared.into_iter().chain([&mut stream.load]) {
            load.operations -= newly;
            load.bytes -= bytes;
        }
        stream.progress.set_retired(count);
        stream.settling = true;
        stream.release_kept(count, effects);
        if stream.pending.is_empty() && stream.pending.capacity() > KEPT_CAPACITY {
            effects
                .garbage
                .push(Box::new(std::mem::take(&mut stream.pending)));
        }
        self.wake_dependents(key, count, effects);
        self.offer_room(key, effects);
    }

    /// Hands out the observers of `count` operations or fewer, unless a sweeper may still hold the
    /// reply to one of those operations.
    pub(super) fn release_observers(&mut self, key: StreamKey, count: u64, out: &mut Retired) {
        let stream = &mut self.streams[key];
        while let Some(entry) = stream.observers.first_entry()
            && *entry.key() <= count
            && !(stream.has_sweeper && *entry.key() > stream.progress.failed_from())
        {
            out.observers.append(&mut entry.remove());
        }
    }
}

/// Counts `ops` as retired. The last `failed` of them have failed.
fn tally(counters: &mut Counters, ops: &[Op], failed: usize) {
    let done = &ops[..ops.len() - failed];
    counters.in_flight -= ops.len() as u64;
    counters.done += done.len() as u64;
    counters.failed += failed as u64;
    for (kind, bytes) in done.iter().filter_map(|op| op.work.summary()) {
        match kind {
            OperationKind::Upload => counters.uploaded_bytes += bytes as u64,
            OperationKind::Download => counters.downloaded_bytes += bytes as u64,
            OperationKind::Copy => counters.copied_bytes += bytes as u64,
            _ => {}
        }
    }
}

/// What a sleeper does next, after it has settled what it was given.
pub(in crate::queue) enum Sleep {
    /// Wait for this mark, which covers this many operations.
    On(u64, Arc<dyn Mark>),
    /// Step again.
    Settle,
    TakeTurn,
    Leave,
}
