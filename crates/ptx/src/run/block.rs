//! A block, whose warps take turns.

use std::sync::atomic::{AtomicBool, Ordering};

use super::context::{Common, Context};
use super::global::GlobalMemory;
use super::grid::{Grid, coordinates};
use super::races::Races;
use super::warp::{Pace, Spin, Wait, Warp};
use crate::address::STACK_START;
use crate::error::Fault;
use crate::lanes::{ALL, Registers, Row, WARP, each};
use crate::storage::Allocation;

/// How a block's turn ended.
pub(super) enum Turn {
    Done,
    Paused(Spin),
    /// The stop flag is set.
    Stopped,
}

pub(super) struct Block {
    pub(super) rank: u64,
    common: Common,
    warps: Vec<Warp>,
}

/// The lowest `count` bits, of 1 to 32 or more.
fn low_bits(count: usize) -> u32 {
    ALL >> WARP.saturating_sub(count)
}

impl Block {
    /// Returns `None` if there is no memory for it.
    pub(super) fn new(grid: &Grid) -> Option<Self> {
        let program = grid.program();
        let registers = grid.warps() * program.register_rows * size_of::<Row>();
        let races = if grid.finds_races {
            Races::bytes(grid)
        } else {
            0
        };
        if !grid.reserve(registers + grid.shared_bytes + races) {
            return None;
        }
        let new_warp = |index| {
            let mut warp = Warp {
                index,
                ..Warp::default()
            };
            warp.registers
                .try_reserve_exact(program.register_rows)
                .ok()?;
            warp.registers.resize(program.register_rows, Row([0; WARP]));
            let room = warp.stack.grow(program.functions[0].frame_bytes, grid);
            room.ok().map(|()| warp)
        };
        Some(Self {
            rank: 0,
            warps: (0..grid.warps()).map(new_warp).collect::<Option<_>>()?,
            common: Common {
                index: [0; 3],
                shared: Allocation::new(grid.shared_bytes, 64)?,
                live: 0,
                blocked: 0,
                barriers: Default::default(),
                votes: Default::default(),
                races: grid.finds_races.then(|| Box::new(Races::new(grid))),
            },
        })
    }

    /// Puts every thread at the kernel's start. Registers and memory keep what the last block left.
    pub(super) fn start(&mut self, grid: &Grid, rank: u64) {
        let index = coordinates(rank, grid.size);
        self.rank = rank;
        let (common, program) = (&mut self.common, grid.program());
        (common.index, common.live, common.blocked) = (index, low_bits(grid.warps()), 0);
        common.barriers = Default::default();
        if let Some(races) = &mut common.races {
            races.order_all();
        }
        let kernel = &program.functions[0];
        let enter = kernel.ops.start as usize;
        for warp in &mut self.warps {
            warp.live = low_bits(grid.threads - warp.index * WARP);
            warp.park(enter + 1, warp.live, Wait::Ready);
            warp.pace = Pace::default();
            warp.stack.reset(kernel.frame_bytes);
            // SAFETY: As in `Context::new`.
            let registers =
                unsafe { Registers::new(warp.registers.as_mut_ptr(), program.constants.as_ptr()) };
            registers.set(program.ops[enter].slots[0], ALL, [STACK_START; WARP]);
        }
    }

    /// Runs the warps in rounds, until all have exited or one has used up its slice.
    pub(super) fn turn(
        &mut self,
        global: &mut GlobalMemory<'_>,
        stop: &AtomicBool,
    ) -> Result<Turn, Fault> {
        let common = &mut self.common;
        while common.live != 0 {
            let ready = common.live & !common.blocked;
            if ready == 0 {
                let warp = &mut self.warps[common.live.trailing_zeros() as usize];
                let mut context = Context::new(global, common, warp);
                let trap = context.deadlock_of_warps();
                return Err(context.describe(*trap));
            }
            let mut pause = None;
            for index in each(ready) {
                if stop.load(Ordering::Relaxed) {
                    return Ok(Turn::Stopped);
                }
                let mut context = Context::new(global, common, &mut self.warps[index]);
                pause = pause.max(context.run().map_err(|trap| context.describe(*trap))?);
            }
            if let Some(spin) = pause {
                return Ok(Turn::Paused(spin));
            }
        }
        Ok(Turn::Done)
    }
}
