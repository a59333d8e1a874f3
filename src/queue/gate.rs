//! The line of tasks that wait for room under a soft limit.
//!
//! Room is not reserved. The first in line is woken, looks for itself, and on passing wakes the
//! next. Each retirement wakes one more, so a woken future that is never polled stops nobody.

use std::collections::BTreeMap;
use std::task::Waker;

use super::progress::StreamKey;

#[derive(Default)]
pub(super) struct Gate {
    asleep: BTreeMap<u64, (StreamKey, Waker)>,
    /// Ticket holders, asleep or woken.
    in_line: usize,
    next_ticket: u64,
}

impl Gate {
    /// Whether the holder of `ticket` passes. If not, it has a ticket and will be woken.
    pub(super) fn try_pass(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        (stream, waker): (StreamKey, &Waker),
        wakers: &mut Vec<Waker>,
    ) -> bool {
        let is_first = match *ticket {
            Some(number) => !self.asleep.contains_key(&number),
            None => self.in_line == 0,
        };
        if is_first && has_room {
            self.leave(ticket, has_room, wakers);
            return true;
        }
        let is_new = ticket.is_none();
        let number = *ticket.get_or_insert_with(|| {
            self.in_line += 1;
            self.next_ticket += 1;
            self.next_ticket
        });
        // Waking the waker that is replaced keeps its destructor outside the machine's lock.
        match self.asleep.get_mut(&number) {
            Some((_, old)) if old.will_wake(waker) => {}
            Some((_, old)) => wakers.push(std::mem::replace(old, waker.clone())),
            None => drop(self.asleep.insert(number, (stream, waker.clone()))),
        }
        if is_new && has_room {
            self.offer(wakers);
        }
        false
    }

    pub(super) fn leave(
        &mut self,
        ticket: &mut Option<u64>,
        has_room: bool,
        wakers: &mut Vec<Waker>,
    ) {
        let Some(number) = ticket.take() else { return };
        self.in_line -= 1;
        wakers.extend(self.asleep.remove(&number).map(|(_, waker)| waker));
        if has_room {
            self.offer(wakers);
        }
    }

    /// Wakes the first who is asleep.
    pub(super) fn offer(&mut self, wakers: &mut Vec<Waker>) {
        wakers.extend(self.asleep.pop_first().map(|(_, (_, waker))| waker));
    }

    /// Wakes, in order, all who wait on behalf of a stream that `which` picks.
    pub(super) fn wake_all(&mut self, which: impl Fn(StreamKey) -> bool, wakers: &mut Vec<Waker>) {
        if !self.asleep.is_empty() {
            let woken = self.asleep.extract_if(.., |_, (stream, _)| which(*stream));
            wakers.extend(woken.map(|(_, (_, waker))| waker));
        }
    }
}
