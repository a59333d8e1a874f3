//! Bounded spinning: how long, how many threads at once, and when to stop trying.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::sync::IS_MODEL;

/// How long a worker spins before it sleeps: about what a sleep and a cold wake-up cost.
pub(crate) const WORKER_SPIN: Duration = Duration::from_micros(50);

/// The cores that this process may use. Reads the cgroup files, so [`start`](super::start) has a
/// worker ask first.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    if IS_MODEL { 2 } else { *CORES }
}

/// Spins until `done` holds or `limit` has passed, and says whether it held.
pub(crate) fn until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    if IS_MODEL {
        // loom tries every moment for the one probe.
        return done();
    }
    let start = Instant::now();
    loop {
        // Nothing is probed while the clock is read, which takes as long as a few probes.
        for _ in 0..8 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() >= limit {
            return false;
        }
    }
}

/// Leave for one worker to spin. Half the cores may have one, up to 8, and so none on a single core.
///
/// Each permit has a cache line of its own, and a thread asks first for the one that it had last. So
/// workers that spin side by side write nothing that they share.
pub(crate) struct Permit(&'static AtomicBool);

const MAX_PERMITS: usize = 8;

static IS_TAKEN: [CachePadded<AtomicBool>; MAX_PERMITS] =
    [const { CachePadded::new(AtomicBool::new(false)) }; MAX_PERMITS];

thread_local! {
    static LAST_PERMIT: Cell<usize> = const { Cell::new(0) };
}

impl Permit {
    pub(crate) fn take() -> Option<Self> {
        let (count, last) = ((cores() / 2).min(MAX_PERMITS), LAST_PERMIT.get());
        let index = (last..count).chain(0..last).find(|&index| {
            let is_taken = &IS_TAKEN[index];
            !is_taken.load(Relaxed) && !is_taken.swap(true, Relaxed)
        })?;
        LAST_PERMIT.set(index);
        Some(Self(&IS_TAKEN[index]))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

/// Skips ever more spins while they fail, and none once one pays off.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    skip: u32,
    penalty: u32,
}

impl Backoff {
    /// When every spin fails, one in this many is still tried, to notice a change.
    const MAX_SKIPPED: u32 = 64;

    pub(crate) const fn new() -> Self {
        Self {
            skip: 0,
            penalty: 0,
        }
    }

    /// Whether to spin now. The spin counts as failed until [`paid_off`](Self::paid_off).
    pub(crate) fn attempt(&mut self) -> bool {
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        // The first two failures in a row are free: one slow wait says little about the next.
        self.skip = self.penalty / 2;
        self.penalty = (self.penalty * 2).clamp(1, 2 * Self::MAX_SKIPPED);
        true
    }

    pub(crate) fn paid_off(&mut self) {
        *self = Self::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_spins_become_rare_and_one_success_restores_them() {
        let mut backoff = Backoff::new();
        let tried = (0..6500).filter(|_| backoff.attempt()).count();
        assert!((100..115).contains(&tried), "{tried}");
        backoff.paid_off();
        assert!(backoff.attempt());
    }
}
