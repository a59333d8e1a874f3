//! The stacks that each thread keeps for the fibers of its blocks.
//!
//! Between launches a thread's [`Slab`] lies in its own cache, so a launch that fits it takes no
//! common lock and writes nothing that another thread uses. Near the process's bound, a thread takes
//! over or unmaps the idle slabs of others. It never waits for a slab that is in use, whose kernel
//! may be another device's and may never end. Past the bound a launch gets a slab all the same, which
//! is unmapped as soon as the launch ends.
//!
//! The lock of the list of caches is taken before that of a cache.

use std::io;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use super::stacks::Slab;
use crate::lock;

/// A guard may take two of a process's mappings, of which Linux allows 65,530 by default.
const MAX_STACKS: usize = 24 << 10;
/// Threads that only speed a launch up stop short of the bound, to leave room for other launches.
pub(super) const MAX_STACKS_FOR_HELPERS: usize = MAX_STACKS - (4 << 10);

static POOL: CachePadded<Pool> = CachePadded::new(Pool::new());

thread_local! {
    static OWNER: Rc<Owner> = Owner::new(&POOL);
}

/// Unmaps the stacks on which no block is running. Later launches map them again.
pub fn release_idle_stacks() {
    POOL.release_idle();
}

/// Holds a thread's slab while no block uses it.
type Cache = CachePadded<Mutex<Option<Box<Counted>>>>;

#[derive(Debug)]
struct Pool {
    caches: Mutex<Vec<Arc<Cache>>>,
    /// The number of stacks in all slabs.
    mapped: AtomicUsize,
}

impl Pool {
    const fn new() -> Self {
        Self {
            caches: Mutex::new(Vec::new()),
            mapped: AtomicUsize::new(0),
        }
    }

    /// The slab of some thread that is not using it.
    fn take_idle(&self) -> Option<Box<Counted>> {
        let caches = lock(&self.caches);
        caches.iter().find_map(|cache| lock(cache).take())
    }

    fn release_idle(&self) {
        let caches = lock(&self.caches).clone();
        for cache in caches {
            // It is unmapped outside the lock, for which its thread's next launch would wait.
            let idle = lock(&cache).take();
            drop(idle);
        }
    }

    /// A slab of at least `count` stacks. Only a helper is refused for being over the bound.
    #[cold]
    fn slab(&'static self, count: usize, is_helper: bool) -> io::Result<Box<Counted>> {
        let limit = match is_helper {
            true => MAX_STACKS_FOR_HELPERS,
            false => MAX_STACKS,
        };
        while self.mapped.load(Relaxed) + count > limit
            && let Some(idle) = self.take_idle()
        {
            if idle.slab.capacity() >= count {
                return Ok(idle);
            }
        }
        let is_within_bound = self.mapped.fetch_add(count, Relaxed) + count <= limit;
        let claim = Claim { pool: self, count };
        if is_helper && !is_within_bound {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let slab = Slab::new(count, is_within_bound).or_else(|error| {
            if is_helper {
                return Err(error);
            }
            self.release_idle();
            Slab::new(count, is_within_bound)
        })?;
        Ok(Box::new(Counted {
            slab,
            is_within_bound,
            _claim: claim,
        }))
    }
}

/// A part of [`Pool::mapped`].
#[derive(Debug)]
struct Claim {
    pool: &'static Pool,
    count: usize,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.pool.mapped.fetch_sub(self.count, Relaxed);
    }
}

#[derive(Debug)]
struct Counted {
    slab: Slab,
    is_within_bound: bool,
    _claim: Claim,
}

/// One thread's place in the pool.
#[derive(Debug)]
struct Owner {
    pool: &'static Pool,
    cache: Arc<Cache>,
}

impl Owner {
    fn new(pool: &'static Pool) -> Rc<Self> {
        let cache = Arc::<Cache>::default();
        lock(&pool.caches).push(cache.clone());
        Rc::new(Self { pool, cache })
    }

    fn current() -> Rc<Self> {
        // A thread that is ending may have lost its thread-locals already.
        (OWNER.try_with(Rc::clone)).unwrap_or_else(|_| Self::new(&POOL))
    }

    fn reserve(self: Rc<Self>, count: usize, is_helper: bool) -> io::Result<Stacks> {
        let cached = lock(&self.cache).take();
        let slab = match cached.filter(|cached| cached.slab.capacity() >= count) {
            Some(cached) => cached,
            None => self.pool.slab(count, is_helper)?,
        };
        Ok(Stacks(Some((slab, self))))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.pool.caches).retain(|cache| !Arc::ptr_eq(cache, &self.cache));
    }
}

/// The stacks on which this thread runs the blocks of one launch, one block at a time.
#[derive(Debug)]
pub(super) struct Stacks(Option<(Box<Counted>, Rc<Owner>)>);

impl Stacks {
    /// Reserves the address space of `count` stacks. A helper is a thread that the launch can do
    /// without.
    #[inline]
    pub(super) fn reserve(count: usize, is_helper: bool) -> io::Result<Self> {
        match count {
            0 => Ok(Self(None)),
            _ => Owner::current().reserve(count, is_helper),
        }
    }

    /// The stack pointers with which `count` new fibers start. It reserves more stacks if need be,
    /// so no fiber may be waiting on these.
    pub(super) fn get(&mut self, count: usize) -> io::Result<impl Iterator<Item = *mut u8>> {
        if self.0.as_ref().map_or(0, |(held, _)| held.slab.capacity()) < count {
            *self = Self::reserve(count, false)?;
        }
        let slab = self.0.as_mut().map(|(held, _)| &mut held.slab);
        Ok(slab.into_iter().flat_map(move |slab| slab.take(count)))
    }
}

impl Drop for Stacks {
    #[inline]
    fn drop(&mut self) {
        if let Some((held, owner)) = self.0.take().filter(|(held, _)| held.is_within_bound) {
            *lock(&owner.cache) = Some(held);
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

    fn new_pool() -> &'static Pool {
        Box::leak(Box::new(Pool::new()))
    }

    /// As many reservations as there are, each as if by another thread.
    fn all_for_helpers(pool: &'static Pool) -> Vec<Stacks> {
        std::iter::from_fn(|| Owner::new(pool).reserve(WIDE, true).ok()).collect()
    }

    fn first_stack(stacks: &mut Stacks) -> usize {
        stacks.get(1).unwrap().next().unwrap().addr()
    }

    #[test]
    fn later_launches_of_a_thread_take_no_common_lock() {
        let pool = new_pool();
        let (ask, asked) = mpsc::channel();
        let (answer, answered) = mpsc::channel();
        thread::spawn(move || {
            let owner = Owner::new(pool);
            for (count, is_helper) in asked {
                let first = first_stack(&mut owner.clone().reserve(count, is_helper).unwrap());
                answer.send(first).unwrap();
            }
        });
        let launch = |request| {
            ask.send(request).unwrap();
            answered.recv_timeout(Duration::from_secs(10)).unwrap()
        };
        let stack = launch((64, false));
        let _locked = lock(&pool.caches);
        assert_eq!([(64, false), (32, true)].map(launch), [stack; 2]);
    }

    #[test]
    fn idle_slab_is_taken_over_at_the_bound() {
        let pool = new_pool();
        let mut helpers = all_for_helpers(pool);
        assert_eq!(helpers.len(), 20);
        let mut last = helpers.pop().unwrap();
        let (_idle, first) = (last.0.as_ref().unwrap().1.clone(), first_stack(&mut last));
        drop(last);
        let mut taken = Owner::new(pool).reserve(WIDE, true).unwrap();
        assert_eq!(first_stack(&mut taken), first);
        assert_eq!(pool.mapped.load(Relaxed), MAX_STACKS_FOR_HELPERS);
    }

    #[test]
    fn launch_past_the_bound_gets_stacks_that_are_not_kept() {
        let pool = new_pool();
        let _all = Owner::new(pool).reserve(MAX_STACKS, false).unwrap();
        let owner = Owner::new(pool);
        assert!(owner.clone().reserve(1, true).is_err());
        let mut stacks = owner.clone().reserve(WIDE, false).unwrap();
        assert_eq!(stacks.get(WIDE).unwrap().count(), WIDE);
        drop(stacks);
        assert_eq!(pool.mapped.load(Relaxed), MAX_STACKS);
    }

    #[test]
    fn slab_is_given_back_when_its_thread_ends() {
        let pool = new_pool();
        drop(all_for_helpers(pool));
        assert_eq!(pool.mapped.load(Relaxed), 0);
        assert!(lock(&pool.caches).is_empty());
    }
}
