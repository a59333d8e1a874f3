//! Knowing the age of a device's oldest operation, with no look at its streams.
//!
//! Operations that are queued within [`GRAIN`] of each other form a *cohort*, which is only counted.

use std::collections::BTreeMap;

use super::operation::Nanos;

/// An age is too high by less than this.
pub(super) const GRAIN: Nanos = 1_000_000;

/// The unfinished operations of one device.
#[derive(Default)]
#[repr(C)]
pub(super) struct Ages {
    /// When the newest cohort began, and how many it has left. A device that keeps up needs no other.
    newest: (Nanos, usize),
    /// The same for each earlier cohort that has any left.
    earlier: BTreeMap<Nanos, usize>,
}

impl Ages {
    /// Counts an operation. It was `queued` before the lock was taken, so that time may have to be moved
    /// up to keep the order.
    pub(super) fn add(&mut self, queued: &mut Nanos) {
        let (began, count) = self.newest;
        *queued = began.max(*queued);
        if count > 0 && *queued - began < GRAIN {
            self.newest.1 += 1;
            return;
        }
        if count > 0 {
            self.earlier.insert(began, count);
        }
        self.newest = (*queued, 1);
    }

    /// Counts an operation out. A stand-in may have the time of an older operation, whose cohort may be
    /// empty by then. It is taken from the next one that is not.
    pub(super) fn remove(&mut self, queued: Nanos) {
        let earlier = &self.earlier;
        let own = || earlier.range(..=queued).next_back();
        let cohort = (queued < self.newest.0).then(|| own().or(earlier.first_key_value()));
        match cohort.flatten() {
            None => self.newest.1 -= 1,
            Some((&began, 1)) => _ = self.earlier.remove(&began),
            Some((&began, &count)) => _ = self.earlier.insert(began, count - 1),
        }
    }

    /// When the oldest cohort began.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        let newest = (self.newest.1 > 0).then_some(self.newest.0);
        self.earlier.keys().next().copied().or(newest)
    }
}
