//! Bounded spinning: how long, how many threads at once, and when to stop trying.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::sync::IS_MODEL;

/// How long a worker polls a device before it sleeps: about what a sleep and a cold wake-up cost.
pub(crate) const WORKER_SPIN: Duration = Duration::from_micros(50);

/// How long an idle worker spins for more work. That may come from a task that it has just woken, so
/// this covers a cold wake-up with room to spare. Otherwise the two could go on sleeping in turn.
pub(crate) const LINGER: Duration = Duration::from_micros(80);

/// How long a thread spins once it has been told that its answer is near: the longest that the
/// worker which told it goes on polling.
pub(crate) const ALERT_SPIN: Duration = Duration::from_micros(230);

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
///
/// A worker that polls a device takes the permit of one that only hopes for work, if it must.
pub(crate) struct Permit(&'static AtomicU8, u8);

const MAX_PERMITS: usize = 8;

/// The states of a permit. Each may be taken for a higher one.
const FREE: u8 = 0;
const IDLE: u8 = 1;
const BUSY: u8 = 2;

static STATES: [CachePadded<AtomicU8>; MAX_PERMITS] =
    [const { CachePadded::new(AtomicU8::new(FREE)) }; MAX_PERMITS];

thread_local! {
    static LAST_PERMIT: Cell<usize> = const { Cell::new(0) };
}

impl Permit {
    pub(crate) fn take() -> Option<Self> {
        Self::change(FREE, BUSY).or_else(|| Self::change(IDLE, BUSY))
    }

    /// Takes a permit that may be [revoked](Self::is_revoked).
    pub(crate) fn take_while_idle() -> Option<Self> {
        Self::change(FREE, IDLE)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.load(Relaxed) != self.1
    }

    fn change(from: u8, to: u8) -> Option<Self> {
        let (count, last) = ((cores() / 2).min(MAX_PERMITS), LAST_PERMIT.get());
        let index = (last..count).chain(0..last).find(|&index| {
            let state = &STATES[index];
            state.load(Relaxed) == from
                && state.compare_exchange(from, to, Relaxed, Relaxed).is_ok()
        })?;
        LAST_PERMIT.set(index);
        Some(Self(&STATES[index], to))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.0.compare_exchange(self.1, FREE, Relaxed, Relaxed);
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

    /// As [`attempt`](Self::attempt), on a thread's own.
    pub(crate) fn attempt_in(cell: &Cell<Self>) -> bool {
        let mut backoff = cell.get();
        let is_due = backoff.attempt();
        cell.set(backoff);
        is_due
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
