//! Bounded spinning: how long, how many threads at once, and when to stop trying.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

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

/// Leave for one worker to spin. Half the cores may, up to 8, and so none on a single core.
pub(crate) struct Permit(());

static SPINNERS: AtomicUsize = AtomicUsize::new(0);

impl Permit {
    pub(crate) fn take() -> Option<Self> {
        let most = (cores() / 2).min(8);
        let taken = SPINNERS.fetch_update(Relaxed, Relaxed, |n| (n < most).then_some(n + 1));
        taken.is_ok().then(|| Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        SPINNERS.fetch_sub(1, Relaxed);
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
    const MOST_SKIPPED: u32 = 64;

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
        self.penalty = (self.penalty * 2).clamp(1, 2 * Self::MOST_SKIPPED);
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
