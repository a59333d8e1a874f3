//! What is due now, and what is due later.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use fastrand::Rng;

/// When an item is due, and the number of its arrival.
type Key = (u64, u64);

/// Times are in nanoseconds.
pub(super) struct Agenda<T> {
    now: u64,
    due: Vec<T>,
    /// By time, then by arrival. Every time is after `now`.
    later: BTreeMap<Key, T>,
    /// In the same order. Time does not move for the sake of these alone, so a watchdog keeps no idle
    /// Mock awake. One that is due comes after all else that is.
    alarms: BTreeMap<Key, T>,
    /// Like alarms, except that time does move for their sake.
    deadlines: BTreeMap<Key, T>,
    /// What waits for the test, and not for a time.
    held: Vec<T>,
    arrivals: u64,
    rng: Rng,
}

impl<T> Agenda<T> {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            now: 0,
            due: Vec::new(),
            later: BTreeMap::new(),
            alarms: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            held: Vec::new(),
            arrivals: 0,
            rng: Rng::with_seed(seed),
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.now
    }

    /// Whether nothing is left to happen by itself, apart from deadlines.
    pub(super) fn is_settled(&self) -> bool {
        !self.has_due() && self.next_work().is_none()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.is_settled() && self.deadlines.is_empty()
    }

    pub(super) fn has_due(&self) -> bool {
        let has_due =
            |items: &BTreeMap<Key, T>| items.keys().next().is_some_and(|key| key.0 <= self.now);
        !self.due.is_empty() || has_due(&self.alarms) || has_due(&self.deadlines)
    }

    /// The time of the first item that is not due yet.
    pub(super) fn next_time(&self) -> Option<u64> {
        (self.next_work().into_iter())
            .chain(self.first_ahead(&self.deadlines))
            .min()
    }

    fn next_work(&self) -> Option<u64> {
        let is_at_work = !self.later.is_empty() || !self.held.is_empty();
        let alarm = self.first_ahead(&self.alarms).filter(|_| is_at_work);
        self.first_ahead(&self.later).into_iter().chain(alarm).min()
    }

    fn first_ahead(&self, items: &BTreeMap<Key, T>) -> Option<u64> {
        let ahead = (Excluded((self.now, u64::MAX)), Unbounded);
        items.range(ahead).next().map(|(key, _)| key.0)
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

    /// Adds an item that is due after `delay`, if time gets that far.
    pub(super) fn push_alarm(&mut self, delay: u64, item: T) {
        self.arrivals += 1;
        (self.alarms).insert((self.now.saturating_add(delay), self.arrivals), item);
    }

    pub(super) fn push_deadline(&mut self, delay: u64, item: T) -> Key {
        self.arrivals += 1;
        let key = (self.now.saturating_add(delay), self.arrivals);
        self.deadlines.insert(key, item);
        key
    }

    pub(super) fn cancel_deadline(&mut self, key: Key) -> Option<T> {
        self.deadlines.remove(&key)
    }

    pub(super) fn hold(&mut self, item: T) {
        self.held.push(item);
    }

    /// Makes all that is held due now.
    pub(super) fn release(&mut self) {
        self.due.append(&mut self.held);
    }

    /// One of the items that are due, at random.
    pub(super) fn take(&mut self) -> Option<T> {
        match self.rng.choice(0..self.due.len()) {
            Some(index) => Some(self.due.swap_remove(index)),
            None => [&mut self.alarms, &mut self.deadlines]
                .into_iter()
                .find_map(|items| {
                    let first = items.first_entry().filter(|it| it.key().0 <= self.now)?;
                    Some(first.remove())
                }),
        }
    }

    /// True once in `times`, at random.
    pub(super) fn once_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// Moves the clock towards `time`, as far as the next item.
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.next_time().unwrap_or(time).min(time).max(self.now);
        let reached = self.later.extract_if(..=(self.now, u64::MAX), |_, _| true);
        self.due.extend(reached.map(|(_, item)| item));
    }

    /// Makes the chosen items due now.
    pub(super) fn hasten(&mut self, mut chosen: impl FnMut(&T) -> bool) {
        let hastened = self.later.extract_if(.., |_, item| chosen(item));
        self.due.extend(hastened.map(|(_, item)| item));
        self.due
            .extend(self.held.extract_if(.., |item| chosen(item)));
    }
}
