//! Runs the blocks of a launch.
//!
//! A [`Grid`] is shared by all the threads that work on a launch. Everything else here belongs to
//! one thread: its blocks, their warps, and its view of global memory. Kernel memory is touched
//! only through raw pointers, which come from the checks in `memory`.

mod asynchronous;
mod atomic;
mod barrier;
mod block;
mod calls;
mod collective;
mod context;
mod fault;
mod global;
mod grid;
mod interpret;
mod matrix;
mod memory;
mod printf;
mod races;
mod spread;
mod stack;
mod transfer;
mod warp;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;

use self::block::{Block, Turn};
use self::global::{GlobalMemory, Translate};
pub(crate) use self::grid::Grid;
pub use self::grid::max_resident_blocks;
use self::grid::no_room;
use self::warp::Spin;
use crate::alu::DefaultFloatMode;
use crate::error::{Fault, FaultKind};

/// How many rounds a thread's blocks spin on global memory before it starts more of them. Within so
/// many, a block that runs on another thread has usually done what they wait for.
const IDLE_ROUNDS: u32 = 16;

/// How many turns a thread's lower blocks get after a fault on another thread, so that the lowest
/// block with a fault is the one reported. A turn takes a millisecond or so at the most.
const GRACE_TURNS: u32 = 4096;

/// A fault, after the rank of its block.
type Failure = (u64, Fault);

/// The blocks that one thread has started, and those that it can use again.
#[derive(Default)]
struct Worker {
    resident: Vec<Block>,
    spare: Vec<Block>,
    /// The blocks that it has taken, and not started.
    ranks: Range<u64>,
    /// The turns that its blocks have had since another thread found a fault.
    late_turns: u32,
}

impl Worker {
    /// Starts the next block of the grid, unless there is none or a GPU would have no room for it.
    fn start_block(&mut self, grid: &Grid) -> Result<bool, Failure> {
        let own = self.ranks.clone().next();
        // A block of its own may have a fault that ranks lower.
        if (grid.failed_block()).is_some_and(|failed| own.is_none_or(|rank| rank > failed)) {
            return Ok(false);
        }
        if self.spare.is_empty() && (own.is_some() || grid.has_blocks_left()) && grid.claim_room() {
            match Block::new(grid) {
                Some(block) => self.spare.push(block),
                // Other threads may do without this one. If none can, the report says so.
                None if self.resident.is_empty() => {}
                None => return Err((grid.blocks_taken(), no_room(FaultKind::OutOfMemory))),
            }
        }
        // A thread takes ranks only once it can run a block.
        if own.is_none() && !self.spare.is_empty() {
            self.ranks = grid.take_blocks();
        }
        let Some(rank) = self.spare.last().and_then(|_| self.ranks.next()) else {
            return Ok(false);
        };
        let mut block = self.spare.pop().expect("it has just been looked at");
        block.start(grid, rank);
        self.resident.push(block);
        Ok(true)
    }

    /// Gives each block a turn, and returns the strongest sign that one of them waits.
    fn round(&mut self, global: &mut GlobalMemory<'_>, stop: &AtomicBool) -> Result<Spin, Failure> {
        let (mut spin, mut index) = (Spin::No, 0);
        while let Some(block) = self.resident.get_mut(index) {
            if let Some(failed) = global.grid.failed_block() {
                self.late_turns += 1;
                if block.rank > failed || self.late_turns > GRACE_TURNS {
                    self.resident.swap_remove(index);
                    continue;
                }
            }
            match block
                .turn(global, stop)
                .map_err(|fault| (block.rank, fault))?
            {
                Turn::Done => self.spare.push(self.resident.swap_remove(index)),
                Turn::Paused(its_spin) => (spin, index) = (spin.max(its_spin), index + 1),
                Turn::Stopped => {
                    let (kind, message) = (FaultKind::Stopped, "the launch was stopped".into());
                    // It ranks after every block, so that a real fault is the one reported.
                    return Err((u64::MAX - 1, Fault { kind, message }));
                }
            }
        }
        Ok(spin)
    }

    fn run(&mut self, global: &mut GlobalMemory<'_>, stop: &AtomicBool) -> Result<(), Failure> {
        let grid = global.grid;
        let (mut idle_rounds, mut started) = (0, 0);
        while !self.resident.is_empty() || self.start_block(grid)? {
            let spin = self.round(global, stop)?;
            if spin < Spin::Overdue {
                continue;
            }
            let started_before = std::mem::replace(&mut started, grid.blocks_taken());
            idle_rounds = if started == started_before {
                idle_rounds + 1
            } else {
                0
            };
            let wanted = match idle_rounds {
                _ if spin == Spin::Overdue => 1,
                ..IDLE_ROUNDS => 0,
                _ => 1 + self.resident.len() / 2,
            };
            for _ in 0..wanted {
                if !self.start_block(grid)? {
                    idle_rounds = 0;
                    std::thread::yield_now();
                    break;
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn work(grid: &Grid, stop: &AtomicBool, translate: Option<Translate<'_>>) {
    let _mode = DefaultFloatMode::enter();
    let mut global = GlobalMemory::new(grid, translate);
    match catch_unwind(AssertUnwindSafe(|| {
        Worker::default().run(&mut global, stop)
    })) {
        Ok(outcome) => outcome.unwrap_or_else(|(rank, fault)| grid.fail(rank, fault)),
        // Blocks on other threads may be waiting for those that this one has lost.
        Err(panic) => {
            let (kind, message) = (FaultKind::Stopped, "the interpreter has panicked".into());
            grid.fail(0, Fault { kind, message });
            resume_unwind(panic);
        }
    }
}
