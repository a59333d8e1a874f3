//! Knowing the age of a device's oldest operation, with no look at its streams.
//!
//! An operation and those that are queued within [`GRAIN`] after it form a *cohort*, which is only counted.

use std::collections::VecDeque;

use super::operation::Nanos;

/// An age is too high by less than this.
pub(super) const GRAIN: Nanos = 1_000_000;

/// Room for more cohorts than this is given back once a backlog has gone.
const MAX_IDLE_COHORTS: usize = 1024;

/// The unfinished operations of one device.
#[derive(Default)]
#[repr(C)]
pub(super) struct Ages {
    /// When the newest cohort began, and how many it has left. A device that keeps up needs no other.
    newest: (Nanos, usize),
    /// The same for each earlier cohort that has any left, oldest first.
    earlier: VecDeque<(Nanos, usize)>,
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
            self.earlier.push_back(self.newest);
        }
        self.newest = (*queued, 1);
    }

    /// Counts out the operations that were `queued` at these times. The stand-ins for a flood all have the
    /// time of its first operation, so each is taken from the first cohort from then on that has any left.
    pub(super) fn remove(&mut self, queued: impl ExactSizeIterator<Item = Nanos>) {
        // The loop must not write to `newest`, whose cache line other threads spin on for the lock.
        let (mut count, earlier) = (self.newest.1, &mut self.earlier);
        if earlier.is_empty() {
            return self.newest.1 -= queued.len();
        }
        for queued in queued {
            let index = earlier.partition_point(|it| it.0 + GRAIN <= queued);
            match earlier.get_mut(index) {
                None => count -= 1,
                Some((_, 1)) => _ = earlier.remove(index),
                Some((_, left)) => *left -= 1,
            }
        }
        self.newest.1 = count;
        if earlier.is_empty() {
            earlier.shrink_to(MAX_IDLE_COHORTS);
        }
    }

    /// When the oldest cohort began.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        let (began, count) = *self.earlier.front().unwrap_or(&self.newest);
        (count > 0).then_some(began)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_with_too_early_a_time_leave_older_work_its_age() {
        let mut ages = Ages::default();
        for mut queued in [0, 60 * GRAIN, 62 * GRAIN, 64 * GRAIN] {
            ages.add(&mut queued);
        }
        ages.remove([60 * GRAIN; 3].into_iter());
        assert_eq!(ages.oldest(), Some(0));
        ages.remove([0].into_iter());
        assert_eq!(ages.oldest(), None);
    }
}
