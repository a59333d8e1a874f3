//! The tasks that wait for room under a soft limit, first come first served.
//!
//! Room is not set aside for a task that waits. The first is woken, looks for itself, and on passing
//! wakes the next.
//!
//! A future that is forgotten, or just not polled, would hold up all behind it, so one that ignores
//! its wake-up for a whole [tick](WaitQueue::tick) is stepped over. It keeps its ticket, and so is
//! first again if it is ever polled.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::protocol::{Action, Actions};
use super::timeline::StreamKey;

#[derive(Default)]
pub(super) struct WaitQueue {
    /// By ticket. A task that has no waker has been woken.
    tasks: BTreeMap<u64, (StreamKey, Option<Waker>)>,
    /// The same tickets by stream, so that failing one stream takes no search of all the tasks.
    by_stream: BTreeSet<(StreamKey, u64)>,
    next_ticket: u64,
    /// All up to this ticket had been woken at the last tick, and none has looked since.
    suspects: Option<u64>,
}

impl WaitQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Whether the holder of `ticket` passes. If not, it gets a ticket, and `waker` is swapped for
    /// any that it left before: the caller clones and drops wakers, outside the scheduler's lock.
    pub(super) fn try_pass(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        (stream, waker): (StreamKey, &mut Option<Waker>),
        actions: &mut Actions,
    ) -> bool {
        let number = ticket.unwrap_or(self.next_ticket);
        if has_room && self.tasks.range(..number).next().is_none() {
            self.leave(ticket, has_room, actions);
            return true;
        }
        self.next_ticket = self.next_ticket.max(number + 1);
        *ticket = Some(number);
        self.suspects.take_if(|last| number <= *last);
        self.by_stream.insert((stream, number));
        let old = self.tasks.insert(number, (stream, waker.take()));
        *waker = old.and_then(|(_, waker)| waker);
        false
    }

    pub(super) fn leave(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        actions: &mut Actions,
    ) {
        let Some(number) = ticket.take() else { return };
        // Waking the waker keeps its destructor outside the lock.
        actions.extend(self.remove(number).map(Action::Wake));
        if has_room {
            self.wake_first(1, actions);
        }
    }

    fn remove(&mut self, number: u64) -> Option<Waker> {
        let (stream, waker) = self.tasks.remove(&number)?;
        self.by_stream.remove(&(stream, number));
        waker
    }

    pub(super) fn wake_first(&mut self, count: usize, actions: &mut Actions) {
        for (_, waker) in self.tasks.values_mut().take(count) {
            actions.extend(waker.take().map(Action::Wake));
        }
    }

    /// Wakes, in order, all who wait on behalf of a stream that `which` picks.
    pub(super) fn wake_all(&mut self, which: impl Fn(StreamKey) -> bool, actions: &mut Actions) {
        let chosen = self.tasks.values_mut().filter(|(stream, _)| which(*stream));
        actions.extend(chosen.filter_map(|(_, waker)| waker.take().map(Action::Wake)));
    }

    /// Wakes, in order, all who wait on behalf of `stream`.
    pub(super) fn wake_stream(&mut self, stream: StreamKey, actions: &mut Actions) {
        for (_, number) in self.by_stream.range((stream, 0)..=(stream, u64::MAX)) {
            let task = self.tasks.get_mut(number);
            actions.extend(task.and_then(|(_, waker)| waker.take().map(Action::Wake)));
        }
    }

    /// Steps over the tasks at the front that have ignored their wake-up since the last tick.
    pub(super) fn tick(&mut self, actions: &mut Actions) {
        let mut stepped_over = 0;
        while let Some((&first, _)) = self.tasks.first_key_value()
            && Some(first) <= self.suspects
        {
            // A suspect has been woken, so it has no waker to drop here.
            self.remove(first);
            stepped_over += 1;
        }
        // Doubling gets past any number of abandoned futures in a few ticks.
        self.wake_first(2 * stepped_over, actions);
        let woken = (self.tasks.iter()).take_while(|(_, (_, waker))| waker.is_none());
        let last = woken.last().map(|(number, _)| *number);
        self.suspects = last.filter(|_| self.is_held_up());
    }

    /// Whether others wait behind a task that has been woken. The queue then needs ticks.
    pub(super) fn is_held_up(&self) -> bool {
        self.tasks.len() > 1 && (self.tasks.values().next()).is_some_and(|first| first.1.is_none())
    }
}
