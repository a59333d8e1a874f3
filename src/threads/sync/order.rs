//! The order in which the locks of the core are taken. A debug build checks it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use super::IS_MODEL;
use crate::types::sync::{Mutex, MutexGuard, lock};

/// A thread takes a lock only if its rank is later than that of every lock that it holds.
///
/// Every lock without a rank comes before all of these, and so does all foreign code. The one
/// exception is the lock around a timeline's cause, under which nothing else happens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    /// The start of the first worker.
    Startup,
    /// The hazard map of an allocation. A thread may hold several, and takes them by address.
    Hazards,
    /// The scheduler of a device. A thread never holds two.
    Scheduler,
    /// A pool of workers.
    Workers,
    /// A oneshot, or a device's pool of operations.
    Leaf,
}

const RANKS: usize = Rank::Leaf as usize + 1;

/// A model's threads share their thread-locals.
const IS_CHECKED: bool = cfg!(debug_assertions) && !IS_MODEL;

thread_local! {
    /// How many locks of each rank this thread holds.
    static HELD: [Cell<u32>; RANKS] = const { [const { Cell::new(0) }; RANKS] };
}

/// Panics in a debug build if this thread holds a lock of rank `first` or later.
#[inline]
#[track_caller]
fn assert_none_from(first: usize, wanted: impl std::fmt::Debug) {
    if IS_CHECKED && !std::thread::panicking() {
        let held = HELD.with(|held| held.each_ref().map(Cell::get));
        assert!(
            held[first..].iter().all(|&count| count == 0),
            "lock order: {wanted:?} comes before some of the locks held, which by rank are {held:?}"
        );
    }
}

/// Panics in a debug build if this thread, which is about to run `what`, holds a lock with a rank.
#[inline]
#[track_caller]
pub(crate) fn assert_unlocked(what: &str) {
    assert_none_from(0, what);
}

/// A mutex with a place in the lock order.
pub(crate) struct OrderedMutex<T> {
    mutex: Mutex<T>,
    #[cfg(debug_assertions)]
    rank: Rank,
}

impl<T> OrderedMutex<T> {
    #[cfg_attr(
        not(debug_assertions),
        expect(unused_variables, reason = "only a debug build keeps the rank")
    )]
    pub(crate) fn new(rank: Rank, value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            #[cfg(debug_assertions)]
            rank,
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn lock(&self) -> OrderedGuard<'_, T> {
        OrderedGuard {
            #[cfg(debug_assertions)]
            _held: Held::new(self.rank),
            guard: lock(&self.mutex),
        }
    }

    /// Whether a thread holds it now. This never waits, so it has no place in the order.
    pub(crate) fn is_locked(&self) -> bool {
        matches!(
            self.mutex.try_lock(),
            Err(std::sync::TryLockError::WouldBlock)
        )
    }
}

pub(crate) struct OrderedGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    #[cfg(debug_assertions)]
    _held: Held,
}

impl<T> Deref for OrderedGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for OrderedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Counts as one lock that this thread holds.
#[cfg(debug_assertions)]
struct Held(usize);

#[cfg(debug_assertions)]
impl Held {
    #[track_caller]
    fn new(rank: Rank) -> Self {
        let index = rank as usize;
        assert_none_from(index + usize::from(rank == Rank::Hazards), rank);
        HELD.with(|held| held[index].update(|count| count + 1));
        Self(index)
    }
}

#[cfg(debug_assertions)]
impl Drop for Held {
    fn drop(&mut self) {
        HELD.with(|held| held[self.0].update(|count| count - 1));
    }
}

#[cfg(all(test, debug_assertions, not(loom)))]
mod tests {
    use super::*;
    use crate::threads::{caught, foreign};

    /// Whether a thread may run `inner` while it holds a lock of rank `outer`.
    fn allows(outer: Rank, inner: impl FnOnce()) -> bool {
        let mutex = OrderedMutex::new(outer, ());
        let _outer = mutex.lock();
        caught(inner).is_ok()
    }

    #[test]
    fn only_later_ranks_and_further_hazard_maps_may_be_locked() {
        let take = |rank| move || drop(OrderedMutex::new(rank, ()).lock());
        assert!(allows(Rank::Hazards, take(Rank::Hazards)));
        assert!(allows(Rank::Hazards, take(Rank::Scheduler)));
        assert!(!allows(Rank::Scheduler, take(Rank::Hazards)));
        assert!(!allows(Rank::Scheduler, take(Rank::Scheduler)));
    }

    #[test]
    fn foreign_code_and_locks_without_a_rank_come_first() {
        assert!(!allows(Rank::Leaf, || drop(foreign(|| ()))));
        let other = std::sync::Mutex::new(());
        assert!(!allows(Rank::Hazards, || drop(crate::threads::lock(
            &other
        ))));
    }
}
