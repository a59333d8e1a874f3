//! Finds races in shared memory, with a vector clock for each thread.
//!
//! Two threads race if they touch the same byte, at least one with a plain write, and nothing
//! orders them. Each byte remembers its last plain write and two other accesses, so a race with a
//! third reader can be missed. Where the model is simple it orders too much, and so never sees a
//! race that is not there.

use super::grid::Grid;
use crate::lanes::{WARP, each};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Touch {
    #[default]
    Read,
    Write,
    VolatileRead,
    VolatileWrite,
    Atomic,
}

impl Touch {
    #[inline(always)]
    pub(super) fn is_write(self) -> bool {
        !matches!(self, Self::Read | Self::VolatileRead)
    }

    fn is_volatile(self) -> bool {
        matches!(self, Self::VolatileRead | Self::VolatileWrite)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::VolatileRead => "volatile read",
            Self::VolatileWrite => "volatile write",
            Self::Atomic => "atomic access",
        }
    }
}

/// An access that a byte remembers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Event {
    /// The value of [`Races::epoch`], and of the thread's own clock.
    epoch: u32,
    clock: u32,
    pub(super) pc: u32,
    pub(super) thread: u16,
    pub(super) touch: Touch,
}

#[derive(Clone, Copy, Debug, Default)]
struct History {
    write: Event,
    others: [Event; 2],
}

/// The number of clocks beside the threads': one for fences, one for each barrier, and one spare.
const EXTRA_CLOCKS: usize = 18;

#[derive(Debug)]
pub(super) struct Races {
    /// The number of threads, in whole warps.
    threads: usize,
    /// It changes when the whole block meets, which orders everything before.
    epoch: u32,
    /// For each thread, how far it knows each thread to have come. The extra clocks follow.
    clocks: Vec<u32>,
    /// Whether a thread has run a fence in this epoch.
    has_published: bool,
    histories: Vec<History>,
}

impl Races {
    pub(super) fn bytes(grid: &Grid) -> usize {
        let threads = grid.warps() * WARP;
        4 * threads * (threads + EXTRA_CLOCKS) + grid.shared_bytes * size_of::<History>()
    }

    pub(super) fn new(grid: &Grid) -> Self {
        let threads = grid.warps() * WARP;
        let mut clocks = vec![0; threads * (threads + EXTRA_CLOCKS)];
        (0..threads).for_each(|thread| clocks[thread * threads + thread] = 1);
        Self {
            threads,
            epoch: 1,
            clocks,
            has_published: false,
            histories: vec![History::default(); grid.shared_bytes],
        }
    }

    /// Has clock `to` know what clock `from` knows.
    fn join(&mut self, to: usize, from: usize) {
        let ranges = [to, from].map(|clock| clock * self.threads..(clock + 1) * self.threads);
        let [to, from] = self
            .clocks
            .get_disjoint_mut(ranges)
            .expect("the clocks differ");
        to.iter_mut()
            .zip(from)
            .for_each(|(to, from)| *to = (*to).max(*from));
    }

    /// Has the extra clock `extra` know all that the lanes have done so far.
    fn release(&mut self, extra: usize, warp: usize, mask: u32) {
        for thread in each(mask).map(|lane| warp * WARP + lane) {
            self.join(self.threads + extra, thread);
            let own = &mut self.clocks[thread * self.threads + thread];
            *own = own.saturating_add(1);
        }
    }

    fn acquire(&mut self, extra: usize, warp: usize, mask: u32) {
        each(mask).for_each(|lane| self.join(warp * WARP + lane, self.threads + extra));
    }

    pub(super) fn order_all(&mut self) {
        (self.epoch, self.has_published) = (self.epoch.wrapping_add(1).max(1), false);
    }

    /// The lanes of `mask` meet, and also learn of those that are not `live`.
    pub(super) fn order_lanes(&mut self, warp: usize, mask: u32, live: u32) {
        let spare = EXTRA_CLOCKS - 1;
        self.clocks[(self.threads + spare) * self.threads..].fill(0);
        self.release(spare, warp, mask | !live);
        self.acquire(spare, warp, mask);
    }

    /// Notes a fence or a release.
    pub(super) fn publish(&mut self, warp: usize, mask: u32) {
        self.has_published = true;
        self.release(0, warp, mask);
    }

    /// Notes a strong read, which is taken to see every earlier fence of the block.
    pub(super) fn observe(&mut self, warp: usize, mask: u32) {
        if self.has_published {
            self.acquire(0, warp, mask);
        }
    }

    pub(super) fn arrive(&mut self, barrier: usize, warp: usize) {
        self.release(1 + barrier, warp, u32::MAX);
    }

    /// `warps` has a bit for each warp that has waited for the barrier.
    pub(super) fn depart(&mut self, barrier: usize, warps: u32) {
        each(warps).for_each(|warp| self.acquire(1 + barrier, warp, u32::MAX));
    }

    /// Records an access to `bytes` of the block's memory, or returns the one that it races with.
    pub(super) fn access(
        &mut self,
        bytes: std::ops::Range<usize>,
        thread: usize,
        touch: Touch,
        pc: usize,
    ) -> Option<Event> {
        let (known, epoch) = (
            &self.clocks[thread * self.threads..][..self.threads],
            self.epoch,
        );
        let event = Event {
            epoch,
            clock: known[thread],
            pc: pc as u32,
            thread: thread as u16,
            touch,
        };
        let is_past =
            |other: &Event| other.epoch != epoch || known[usize::from(other.thread)] >= other.clock;
        let is_near = |other: &Event| usize::from(other.thread) / WARP == thread / WARP;
        let races = |other: &&Event| {
            !(is_past(other)
                || is_near(other) && (touch.is_volatile() || other.touch.is_volatile()))
        };
        for history in &mut self.histories[bytes] {
            let others = history.others.iter().filter(|_| touch == Touch::Write);
            if let Some(other) = [&history.write].into_iter().chain(others).find(races) {
                return Some(*other);
            }
            let [older, newer] = &mut history.others;
            if touch == Touch::Write {
                history.write = event;
            } else if is_past(older) {
                *older = event;
            } else if is_past(newer)
                || !is_near(older)
                || older.thread / WARP as u16 == newer.thread / WARP as u16
            {
                // The two that are kept are of different warps if that can be.
                *newer = event;
            }
        }
        None
    }
}
