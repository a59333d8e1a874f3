//! Knowing the age of a device's oldest operation, with no look at its streams.
//!
//! Operations that are queued within [`GRAIN`] of each other form a *cohort*, which is only counted.

use std::collections::VecDeque;

use super::operation::Nanos;
use super::state::MAX_IDLE_CAPACITY;

/// An age is too high by less than this.
pub(super) const GRAIN: Nanos = 1_000_000;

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

    /// Counts out the operations that were `queued` at these times. A stand-in may have the time of an
    /// older operation, whose cohort may be empty by now. It is then taken from another, so that the sum
    /// stays right.
    pub(super) fn remove(&mut self, queued: impl Iterator<Item = Nanos>) {
        // The loop must not write to `newest`, whose cache line other threads spin on for the lock.
        let ((began, mut count), earlier) = (self.newest, &mut self.earlier);
        for queued in queued {
            if queued >= began || earlier.is_empty() {
                count -= 1;
                continue;
            }
            let later = earlier.partition_point(|it| it.0 <= queued);
            let index = later.saturating_sub(1);
            earlier[index].1 -= 1;
            if earlier[index].1 == 0 {
                earlier.remove(index);
            }
        }
        self.newest.1 = count;
        if earlier.is_empty() {
            earlier.shrink_to(MAX_IDLE_CAPACITY);
        }
    }

    /// When the oldest cohort began.
    pub(super) fn oldest(&self) -> Option<Nanos> {
        let (began, count) = *self.earlier.front().unwrap_or(&self.newest);
        (count > 0).then_some(began)
    }
}
