//! Waiting for room under the soft limits.

use std::task::{Poll, Waker};

use super::operation::Payloads;
use super::protocol::{Actions, Patrol};
use super::state::Scheduler;
use super::stream::Stream;
use super::timeline::StreamKey;
use super::wait_queue::WaitQueue;
use crate::types::error::Result;

/// Which soft limit a task waits at. Each has its own wait queue, so that the tasks of a full stream
/// do not hold up those of other streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Stream,
    Device,
}

impl<P: Payloads> Scheduler<P> {
    pub(crate) fn has_room(&self, key: StreamKey, limit: Limit) -> bool {
        let stream = &self.streams[key];
        let (mut load, reserved, limit) = match limit {
            Limit::Stream => (stream.load, stream.reserved, self.limits.stream),
            Limit::Device => (self.load, self.reserved, self.limits.device),
        };
        load.operations += reserved;
        load.is_under(limit)
    }

    fn reserved(&mut self, (key, limit): (StreamKey, Limit)) -> &mut usize {
        match limit {
            Limit::Stream => &mut self.streams[key].reserved,
            Limit::Device => &mut self.reserved,
        }
    }

    /// Takes the room of one operation under a limit, until it is [released](Self::release_room).
    pub(crate) fn reserve_room(&mut self, at: (StreamKey, Limit)) {
        *self.reserved(at) += 1;
    }

    pub(crate) fn release_room(&mut self, at: (StreamKey, Limit)) {
        // A wreck has replaced the stream's record with a blank one.
        *self.reserved(at) = self.reserved(at).saturating_sub(1);
        self.offer_room(at.0);
    }

    /// Has `change` alter a wait queue, and asks for patrols if the queue is then held up.
    fn change_wait_queue<T>(
        &mut self,
        (key, limit): (StreamKey, Limit),
        change: impl FnOnce(&mut WaitQueue, &mut Actions) -> T,
    ) -> T {
        let queue = match limit {
            Limit::Stream => &mut self.streams[key].wait_queue,
            Limit::Device => &mut self.wait_queue,
        };
        let result = change(queue, &mut self.actions);
        if queue.is_held_up() {
            self.request_patrol(Patrol::WaitQueues);
        }
        result
    }

    /// Lets a task pass the limit, or gives it a `ticket` and takes its `waker`.
    pub(crate) fn poll_room(
        &mut self,
        (key, limit): (StreamKey, Limit),
        ticket: &mut Option<u64>,
        waker: &mut Option<Waker>,
    ) -> Poll<Result<()>> {
        let stream = &self.streams[key];
        stream.options.group.check()?;
        stream.timeline.failure().map_or(Ok(()), Err)?;
        let has_room = self.has_room(key, limit);
        let passes = self.change_wait_queue((key, limit), |queue, actions| {
            queue.try_pass(ticket, has_room, (key, waker), actions)
        });
        if passes {
            return Poll::Ready(Ok(()));
        }
        // Only retirement makes room, and that takes a fence.
        let stream = &mut self.streams[key];
        stream.want(stream.taken);
        stream.unpark(&mut self.actions);
        Poll::Pending
    }

    /// Gives up the place of a task that no longer waits.
    pub(crate) fn return_ticket(
        &mut self,
        (key, limit): (StreamKey, Limit),
        ticket: &mut Option<u64>,
    ) {
        let has_room = self.has_room(key, limit);
        self.change_wait_queue((key, limit), |queue, actions| {
            queue.leave(ticket, has_room, actions);
        });
    }

    /// Wakes the first task at each limit that has room, now that the stream has given some back.
    pub(super) fn offer_room(&mut self, key: StreamKey) {
        let queues = [&self.streams[key].wait_queue, &self.wait_queue];
        if queues.iter().all(|queue| queue.is_empty()) {
            return;
        }
        for limit in [Limit::Stream, Limit::Device] {
            if self.has_room(key, limit) {
                self.change_wait_queue((key, limit), |queue, actions| {
                    queue.wake_first(1, actions);
                });
            }
        }
    }

    /// Has every task that waits on behalf of the stream look again.
    pub(super) fn wake_tasks_of(&mut self, key: StreamKey) {
        for limit in [Limit::Stream, Limit::Device] {
            self.change_wait_queue((key, limit), |queue, actions| {
                queue.wake_stream(key, actions);
            });
        }
    }

    /// Has every task that waits on behalf of the chosen streams look again, in the order of arrival.
    pub(super) fn wake_tasks(&mut self, which: impl Fn(&Stream<P>) -> bool) {
        for key in self.keys_of(&which) {
            self.change_wait_queue((key, Limit::Stream), |queue, actions| {
                queue.wake_stream(key, actions);
            });
        }
        // A forgotten future leaves its key behind, after its stream is gone.
        let is_chosen = |key| self.streams.get(key).is_none_or(|it| which(it));
        self.wait_queue.wake_all(is_chosen, &mut self.actions);
        if self.wait_queue.is_held_up() {
            self.request_patrol(Patrol::WaitQueues);
        }
    }

    /// Ticks every wait queue, and says whether one needs more ticks.
    pub(super) fn tick_wait_queues(&mut self) -> bool {
        let of_streams = self
            .streams
            .iter_mut()
            .map(|(_, each)| &mut each.wait_queue);
        let mut is_held_up = false;
        for queue in of_streams.chain([&mut self.wait_queue]) {
            queue.tick(&mut self.actions);
            is_held_up |= queue.is_held_up();
        }
        is_held_up
    }
}
