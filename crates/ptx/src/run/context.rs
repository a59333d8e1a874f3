//! What an op can reach while its warp runs.

use super::global::GlobalMemory;
use super::grid::Grid;
use super::races::Races;
use super::warp::Warp;
use crate::error::FaultKind;
use crate::lanes::{Registers, WARP};
use crate::program::Program;
use crate::storage::Allocation;

/// The number of a block's barriers.
pub(super) const BARRIERS: usize = 16;

/// The threads that have arrived at a barrier since it was last met.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrivals {
    /// How many warps have arrived, and a bit for each. One that does not wait may come twice.
    pub(super) count: u32,
    pub(super) warps: u32,
    /// How many threads the barrier waits for. Zero means all that have not exited.
    pub(super) expected: u32,
    /// A bit for each warp that waits.
    pub(super) waiting: u32,
    /// How many threads have voted, and how many of them for true.
    pub(super) votes: [u32; 2],
}

/// What the warps of a block share.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) index: [u32; 3],
    pub(super) shared: Allocation,
    /// A bit for each warp that has not exited, and for each that waits for other warps.
    pub(super) live: u32,
    pub(super) blocked: u32,
    pub(super) barriers: [Arrivals; BARRIERS],
    /// For each warp, the votes at the barrier that it last waited for.
    pub(super) votes: [[u32; 2]; WARP],
    pub(super) races: Option<Box<Races>>,
}

/// A fault, before its place is put into words.
#[derive(Debug)]
pub(super) struct Trap {
    pub(super) kind: FaultKind,
    pub(super) lane: usize,
    /// What comes before the block and the thread, and what comes after.
    pub(super) what: String,
    pub(super) sequel: String,
}

pub(super) type Step<T = ()> = Result<T, Box<Trap>>;

pub(super) struct Context<'a, 'g> {
    pub(super) grid: &'g Grid,
    pub(super) program: &'g Program,
    pub(super) global: &'a mut GlobalMemory<'g>,
    pub(super) block: &'a mut Common,
    pub(super) warp: &'a mut Warp,
    /// The only way to the warp's registers.
    pub(super) registers: Registers,
    /// The op that is running. Those that cannot fault do not set it.
    pub(super) pc: usize,
}

impl<'a, 'g> Context<'a, 'g> {
    pub(super) fn new(
        global: &'a mut GlobalMemory<'g>,
        block: &'a mut Common,
        warp: &'a mut Warp,
    ) -> Self {
        let (grid, program) = (global.grid, global.grid.program());
        // SAFETY: The warp has `register_rows` rows and the context borrows it. The linker gives
        // out only slots before the spare rows, and no constant as a destination.
        let registers =
            unsafe { Registers::new(warp.registers.as_mut_ptr(), program.constants.as_ptr()) };
        Self {
            grid,
            program,
            global,
            block,
            warp,
            registers,
            pc: 0,
        }
    }

    /// The index of a lane's thread in its block.
    pub(super) fn thread(&self, lane: usize) -> usize {
        self.warp.index * WARP + lane
    }

    /// Tells the search for races that the lanes of `mask` have met, with those that have exited.
    pub(super) fn order_lanes(&mut self, mask: u32) {
        if let Some(races) = &mut self.block.races {
            races.order_lanes(self.warp.index, mask, self.warp.live);
        }
    }

    /// Tells the search for races that the lanes of `mask` have run a fence or a release.
    pub(super) fn publish(&mut self, mask: u32) {
        if let Some(races) = &mut self.block.races {
            races.publish(self.warp.index, mask);
        }
    }

    /// Tells the search for races that the lanes of `mask` have made a strong read.
    pub(super) fn acquire(&mut self, mask: u32) {
        if let Some(races) = &mut self.block.races {
            races.observe(self.warp.index, mask);
        }
    }

    /// Runs `body` as a function of its own, which is compiled for AVX2 if the CPU has that. `body`
    /// must be `#[inline(always)]`.
    #[inline(always)]
    pub(super) fn accelerated<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        crate::lanes::with_avx2! {
            #[inline(never)]
            unsafe fn fast<C, R>(context: &mut C, body: impl FnOnce(&mut C) -> R) -> R {
                body(context)
            }
        }
        #[inline(never)]
        fn plain<C, R>(context: &mut C, body: impl FnOnce(&mut C) -> R) -> R {
            body(context)
        }
        match self.grid.has_avx2 {
            // SAFETY: The CPU has the features.
            true => unsafe { fast(self, body) },
            false => plain(self, body),
        }
    }
}
