//! Which callbacks a turn takes at once.
//!
//! Host callbacks that nobody waits for go together, since nobody can tell that they retire
//! together. Only `ready` can, which counts those that have run until the last has; so a batch is a
//! small part of the soft limits.

use futures::future::AbortHandle;

use super::{Effects, Machine, Step};
use crate::queue::op::{Op, Work};
use crate::queue::progress::StreamKey;

const MOST_AT_ONCE: usize = 64;
const PARTS_OF_LIMIT: usize = 16;

impl Machine {
    /// Takes the first pending operation, which is a callback, and maybe more.
    ///
    /// In a flood it takes them unseen, because looking at each means a cache miss under the lock.
    /// The worker then looks, and gives them all back unless they may go together.
    pub(super) fn take_callbacks(
        &mut self,
        key: StreamKey,
        hand: &mut Vec<Op>,
        effects: &mut Effects,
    ) -> Step {
        let stream = &mut self.streams[key];
        let device = &mut self.devices[stream.device.key];
        let limits = device.settings.0.limits;
        let limit = limits.stream.operations.min(limits.device.operations);
        let room = match stream.device.simulation {
            None => MOST_AT_ONCE.min(limit / PARTS_OF_LIMIT),
            Some(_) => 0,
        };
        let is_async = matches!(stream.pending[0].work, Work::AsyncCallback { .. });
        if stream.is_flooded && !is_async {
            hand.extend(stream.pending.drain(..room.min(stream.pending.len())));
        }
        while let Some(op) = stream
            .pending
            .pop_front_if(|op| hand.len() < room && op.is_unwatched_callback())
        {
            hand.push(op);
        }
        if hand.is_empty() {
            hand.extend(stream.pending.pop_front());
        }
        let (abort, registration) = is_async.then(AbortHandle::new_pair).unzip();
        let first = stream.taken;
        stream.rewind();
        stream.abort = abort;
        stream.taken += hand.len() as u64;
        device.counters.in_flight += hand.len() as u64;
        self.return_lane(key, effects);
        Step::Call(first, registration)
    }
}
