//! The stacks that each thread keeps for the fibers of its blocks, within one bound for the process.
//!
//! A thread has a *share* of the bound, and maps stacks up to it as its blocks need them. Between
//! launches the share lies in the thread's own cache, so a launch that fits it takes no common lock
//! and writes nothing that another thread uses. Only a thread whose share is too small goes to the
//! [`Budget`]. If that has run out, the thread takes over idle shares. A share is given back, and its
//! stacks are unmapped, when its thread ends.
//!
//! The lock of the budget is taken before that of a cache.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, mem};

use crossbeam_utils::CachePadded;

use super::stacks::Guarded;
use crate::lock;

/// A stack takes two of a process's mappings, of which Linux allows 65,530 by default.
const MAX_STACKS: usize = 24 << 10;
/// Threads that only speed a launch up stop short of the bound, so that other launches can start.
const MAX_STACKS_FOR_HELPERS: usize = MAX_STACKS - (4 << 10);

static BUDGET: CachePadded<Budget> = CachePadded::new(Budget::new());

thread_local! {
    static OWNER: Rc<Owner> = Owner::new(&BUDGET);
}

/// The right to `size` stacks, with those that have been mapped.
#[derive(Debug, Default)]
struct Share {
    size: usize,
    mapped: Vec<Guarded>,
}

impl Share {
    fn merge(&mut self, mut other: Self) {
        self.size += other.size;
        match self.mapped.is_empty() {
            true => self.mapped = other.mapped,
            false => self.mapped.append(&mut other.mapped),
        }
    }

    /// Takes out a share of `size`, with the stacks that were used last.
    fn split_off(&mut self, size: usize) -> Self {
        self.size -= size;
        let mapped = match self.mapped.len().saturating_sub(size) {
            0 => mem::take(&mut self.mapped),
            kept => self.mapped.split_off(kept),
        };
        Self { size, mapped }
    }
}

/// Holds the part of a thread's share that no block is using.
type Cache = CachePadded<Mutex<Share>>;

#[derive(Debug)]
struct Budget {
    caches: Mutex<Vec<Arc<Cache>>>,
    /// The sum of all shares. It is written only under the lock of `caches`.
    granted: AtomicUsize,
    /// The threads in [`Owner::grow`]. One is counted before it locks any cache, so whoever fills a
    /// cache after that sees the count.
    seekers: AtomicUsize,
    returned: Condvar,
}

impl Budget {
    const fn new() -> Self {
        Self {
            caches: Mutex::new(Vec::new()),
            granted: AtomicUsize::new(0),
            seekers: AtomicUsize::new(0),
            returned: Condvar::new(),
        }
    }
}

/// One thread's place in the budget.
#[derive(Debug)]
struct Owner {
    budget: &'static Budget,
    cache: Arc<Cache>,
}

impl Owner {
    fn new(budget: &'static Budget) -> Rc<Self> {
        let cache = Arc::<Cache>::default();
        lock(&budget.caches).push(cache.clone());
        Rc::new(Self { budget, cache })
    }

    fn current() -> Rc<Self> {
        // A thread that is ending may have lost its thread-locals already.
        (OWNER.try_with(Rc::clone)).unwrap_or_else(|_| Self::new(&BUDGET))
    }

    fn reserve(self: Rc<Self>, size: usize, is_helper: bool) -> Option<Stacks> {
        let limit = match is_helper {
            true => MAX_STACKS_FOR_HELPERS,
            false => MAX_STACKS,
        };
        let mut cached = lock(&self.cache);
        let serves = cached.size >= size && self.budget.granted.load(Relaxed) <= limit;
        let share = serves.then(|| cached.split_off(size));
        drop(cached);
        let share = share.or_else(|| self.grow(size, limit, !is_helper))?;
        Some(Stacks { share, owner: self })
    }

    /// A share of `size`, with which all shares together are within `limit`.
    #[cold]
    fn grow(&self, size: usize, limit: usize, may_wait: bool) -> Option<Share> {
        let budget = self.budget;
        let mut caches = lock(&budget.caches);
        budget.seekers.fetch_add(1, Relaxed);
        let share = loop {
            let granted = budget.granted.load(Relaxed);
            let fits = |share: &Share| granted - share.size + size <= limit;
            let (mut share, mut others) = (mem::take(&mut *lock(&self.cache)), caches.iter());
            while !fits(&share)
                && let Some(cache) = others.next()
            {
                share.merge(mem::take(&mut *lock(cache)));
            }
            if fits(&share) {
                budget.granted.store(granted - share.size + size, Relaxed);
                share.size = size;
                share.mapped.truncate(size);
                break Some(share);
            }
            lock(&self.cache).merge(share);
            if !may_wait {
                break None;
            }
            caches = (budget.returned.wait(caches)).unwrap_or_else(PoisonError::into_inner);
        };
        budget.seekers.fetch_sub(1, Relaxed);
        share
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let Share { size, mapped } = mem::take(&mut *lock(&self.cache));
        drop(mapped);
        let mut caches = lock(&self.budget.caches);
        caches.retain(|cache| !Arc::ptr_eq(cache, &self.cache));
        self.budget.granted.fetch_sub(size, Relaxed);
        self.budget.returned.notify_all();
    }
}

/// The right of this thread to run blocks of some size, one at a time.
///
/// A thread takes it before it starts a block. A block that waited for stacks could hold a lock on
/// which the blocks that have the stacks spin.
#[derive(Debug)]
pub struct Stacks {
    share: Share,
    owner: Rc<Owner>,
}

impl Stacks {
    /// Reserves stacks for blocks of `threads`. It waits only while running blocks hold all that the
    /// process may have.
    pub fn reserve(threads: usize) -> Self {
        let reserved = Owner::current().reserve(threads, false);
        reserved.expect("only a helper is refused")
    }

    /// The same for a thread that the launch can do without. It gives `None` when stacks are short.
    pub fn reserve_as_helper(threads: usize) -> Option<Self> {
        Owner::current().reserve(threads, true)
    }

    /// How many helpers can run blocks of `threads` at once.
    pub fn max_helpers(threads: usize) -> usize {
        MAX_STACKS_FOR_HELPERS / threads.max(1)
    }

    /// Gives `count` of the stacks that are reserved, and maps those that are new.
    pub(super) fn get(&mut self, count: usize) -> io::Result<&[Guarded]> {
        let Share { size, mapped } = &mut self.share;
        debug_assert!(count <= *size, "{count} stacks, of {size} reserved");
        while mapped.len() < count {
            mapped.push(Guarded::stack()?);
        }
        Ok(&mapped[..count])
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        let Owner { budget, cache } = &*self.owner;
        lock(cache).merge(mem::take(&mut self.share));
        if budget.seekers.load(Relaxed) > 0 {
            let _caches = lock(&budget.caches);
            budget.returned.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;

    const WIDE: usize = 1024;
    const TIMEOUT: Duration = Duration::from_secs(10);

    fn new_budget() -> &'static Budget {
        Box::leak(Box::new(Budget::new()))
    }

    /// As many reservations as there are, each as if by another thread.
    fn all_for_helpers(budget: &'static Budget) -> Vec<Stacks> {
        std::iter::from_fn(|| Owner::new(budget).reserve(WIDE, true)).collect()
    }

    #[test]
    fn later_launches_of_a_thread_do_not_lock_the_budget() {
        let budget = new_budget();
        let (ask, asked) = mpsc::channel();
        let (answer, answered) = mpsc::channel();
        thread::spawn(move || {
            let owner = Owner::new(budget);
            for (size, is_helper) in asked {
                let mut stacks = owner.clone().reserve(size, is_helper).unwrap();
                let last = stacks.get(size).unwrap()[size - 1].start().addr();
                drop(stacks);
                answer.send(last).unwrap();
            }
        });
        let launch = |request| {
            ask.send(request).unwrap();
            answered.recv_timeout(TIMEOUT).unwrap()
        };
        let stack = launch((64, false));
        let _locked = lock(&budget.caches);
        assert_eq!([(64, false), (32, true)].map(launch), [stack; 2]);
    }

    #[test]
    fn helpers_leave_room_for_other_launches() {
        let budget = new_budget();
        let helpers = all_for_helpers(budget);
        assert_eq!((helpers.len(), Stacks::max_helpers(WIDE)), (20, 20));
        let owner = Owner::new(budget);
        drop(owner.clone().reserve(WIDE, false).unwrap());
        assert!(owner.reserve(WIDE, true).is_none());
    }

    #[test]
    fn idle_share_is_taken_over_with_its_stacks_when_the_budget_has_run_out() {
        let budget = new_budget();
        let mut helpers = all_for_helpers(budget);
        let mut last = helpers.pop().unwrap();
        let (_idle, start) = (last.owner.clone(), last.get(1).unwrap()[0].start());
        drop(last);
        let mut taken = Owner::new(budget).reserve(WIDE, true).unwrap();
        assert_eq!(taken.get(1).unwrap()[0].start(), start);
        assert_eq!(budget.granted.load(Relaxed), MAX_STACKS_FOR_HELPERS);
    }

    #[test]
    fn narrow_block_leaves_the_rest_of_a_wide_share_to_others() {
        let budget = new_budget();
        let owners = Vec::from_iter(
            all_for_helpers(budget)
                .iter()
                .map(|wide| wide.owner.clone()),
        );
        let _narrow = Vec::from_iter(owners.into_iter().map(|owner| owner.reserve(32, true)));
        assert_eq!(all_for_helpers(budget).len(), 19);
    }

    #[test]
    fn launch_beyond_the_bound_waits_until_a_share_is_idle() {
        let budget = new_budget();
        let owner = Owner::new(budget);
        let all = owner.clone().reserve(MAX_STACKS, false);
        let (answer, answered) = mpsc::channel();
        thread::spawn(move || answer.send(Owner::new(budget).reserve(1, false).is_some()));
        assert!(answered.recv_timeout(Duration::from_millis(100)).is_err());
        drop(all);
        assert_eq!(answered.recv_timeout(TIMEOUT), Ok(true));
    }

    #[test]
    fn share_is_given_back_when_its_thread_ends() {
        let budget = new_budget();
        drop(all_for_helpers(budget));
        assert_eq!(budget.granted.load(Relaxed), 0);
        assert!(lock(&budget.caches).is_empty());
    }
}
