//! What is due now, and what is due later.

use std::collections::BTreeMap;

use fastrand::Rng;

/// Times are in nanoseconds.
pub(super) struct Agenda<T> {
    now: u64,
    due: Vec<T>,
    /// By time, then by arrival. Every time is after `now`.
    later: BTreeMap<(u64, u64), T>,
    arrivals: u64,
    rng: Rng,
}

impl<T> Agenda<T> {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            now: 0,
            due: Vec::new(),
            later: BTreeMap::new(),
            arrivals: 0,
            rng: Rng::with_seed(seed),
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.now
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty() && self.later.is_empty()
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// The time of the first item that is not due yet.
    pub(super) fn next_time(&self) -> Option<u64> {
        self.later.first_key_value().map(|(&(time, _), _)| time)
    }

    pub(super) fn push(&mut self, item: T) {
        self.due.push(item);
    }

    pub(super) fn push_after(&mut self, delay: u64, item: T) {
        let time = self.now.saturating_add(delay);
        if time == self.now {
            return self.push(item);
        }
        self.arrivals += 1;
        self.later.insert((time, self.arrivals), item);
    }

    /// One of the items that are due, at random.
    pub(super) fn take(&mut self) -> Option<T> {
        let index = self.rng.choice(0..self.due.len())?;
        Some(self.due.swap_remove(index))
    }

    /// True once in `times`, at random.
    pub(super) fn once_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Moves the clock towards `time`, as far as the next item.
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.next_time().unwrap_or(time).min(time).max(self.now);
        while let Some(first) = self.later.first_entry()
            && first.key().0 == self.now
        {
            self.due.push(first.remove());
        }
    }

    /// Makes the chosen items due now.
    pub(super) fn hasten(&mut self, mut chosen: impl FnMut(&T) -> bool) {
        let hastened = self.later.extract_if(.., |_, item| chosen(item));
        self.due.extend(hastened.map(|(_, item)| item));
    }
}
