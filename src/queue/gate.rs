//! The line of tasks that wait for room under a soft limit.
//!
//! Room is not reserved. The first in line is woken, looks for itself, and on passing wakes the
//! next. A future that is forgotten, or just not polled, would hold up all behind it, so one that
//! ignores its wake-up for a whole [tick](Gate::tick) is stepped over. It keeps its ticket, and so
//! is first again if it is ever polled.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;

use super::machine::Effects;
use super::progress::StreamKey;

#[derive(Default)]
pub(super) struct Gate {
    /// By ticket. One that has no waker has been woken.
    line: BTreeMap<u64, (StreamKey, Option<Waker>)>,
    /// The same tickets by stream, so that failing one stream takes no search of the whole line.
    by_stream: BTreeSet<(StreamKey, u64)>,
    next_ticket: u64,
    /// All up to this ticket had been woken at the last tick, and none has looked since.
    suspects: Option<u64>,
}

impl Gate {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    /// Whether the holder of `ticket` passes. If not, it has a ticket, and `waker` is swapped for
    /// any that it left before: the caller clones and drops wakers, outside the machine's lock.
    pub(super) fn try_pass(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        (stream, waker): (StreamKey, &mut Option<Waker>),
        effects: &mut Effects,
    ) -> bool {
        let number = ticket.unwrap_or(self.next_ticket);
        if has_room && self.line.range(..number).next().is_none() {
            self.leave(ticket, has_room, effects);
            return true;
        }
        self.next_ticket = self.next_ticket.max(number + 1);
        *ticket = Some(number);
        self.suspects.take_if(|last| number <= *last);
        self.by_stream.insert((stream, number));
        *waker = self
            .line
            .insert(number, (stream, waker.take()))
            .and_then(|(_, old)| old);
        effects.needs_ticks |= self.is_held_up();
        false
    }

    pub(super) fn leave(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        effects: &mut Effects,
    ) {
        let Some(number) = ticket.take() else { return };
        // Waking its waker keeps that one's destructor outside the lock.
        effects.wakers.extend(self.remove(number));
        if has_room {
            self.wake_first(1, effects);
        }
    }

    fn remove(&mut self, number: u64) -> Option<Waker> {
        let (stream, waker) = self.line.remove(&number)?;
        self.by_stream.remove(&(stream, number));
        waker
    }

    pub(super) fn wake_first(&mut self, count: usize, effects: &mut Effects) {
        let first = self.line.values_mut().take(count);
        effects
            .wakers
            .extend(first.filter_map(|(_, waker)| waker.take()));
        effects.needs_ticks |= self.is_held_up();
    }

    /// Wakes, in order, all who wait on behalf of a stream that `which` picks.
    pub(super) fn wake_all(&mut self, which: impl Fn(StreamKey) -> bool, effects: &mut Effects) {
        let chosen = self.line.values_mut().filter(|(stream, _)| which(*stream));
        effects
            .wakers
            .extend(chosen.filter_map(|(_, waker)| waker.take()));
        effects.needs_ticks |= self.is_held_up();
    }

    /// Wakes, in order, all who wait on behalf of `stream`.
    pub(super) fn wake_stream(&mut self, stream: StreamKey, effects: &mut Effects) {
        for (_, number) in self.by_stream.range((stream, 0)..=(stream, u64::MAX)) {
            let place = self.line.get_mut(number);
            effects
                .wakers
                .extend(place.and_then(|(_, waker)| waker.take()));
        }
        effects.needs_ticks |= self.is_held_up();
    }

    /// Steps over those at the front who have ignored their wake-up since the last tick.
    pub(super) fn tick(&mut self, effects: &mut Effects) {
        let mut stepped_over = 0;
        while let Some((&first, _)) = self.line.first_key_value()
            && Some(first) <= self.suspects
        {
            // A suspect has been woken, so it has no waker to drop here.
            self.remove(first);
            stepped_over += 1;
        }
        // Doubling gets past any number of abandoned futures in a few ticks.
        self.wake_first(2 * stepped_over, effects);
        let woken = self
            .line
            .iter()
            .take_while(|(_, (_, waker))| waker.is_none());
        self.suspects = woken
            .last()
            .map(|(number, _)| *number)
            .filter(|_| self.is_held_up());
        effects.needs_ticks |= self.suspects.is_some();
    }

    /// Whether others wait behind one who has been woken.
    fn is_held_up(&self) -> bool {
        self.line.len() > 1
            && self
                .line
                .values()
                .next()
                .is_some_and(|(_, waker)| waker.is_none())
    }
}
