//! Runs the blocks of a launch.
//!
//! A [`Grid`] is shared by all the threads that work on a launch. Everything else here belongs to
//! one thread: its blocks, their warps, and its view of global memory. Kernel memory is touched only
//! through raw pointers, which come from the checks in `memory`.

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
mod stack;
mod transfer;
mod warp;

use std::sync::atomic::AtomicBool;

use self::block::{Block, Turn};
use self::global::{GlobalMemory, Translate};
pub(crate) use self::grid::Grid;
use self::warp::Spin;
use crate::alu::DefaultFloatMode;
use crate::error::{Fault, FaultKind};

/// How many rounds a thread's blocks spin on global memory before it starts more of them. Within so
/// many, a block that runs on another thread has usually done what they wait for.
const IDLE_ROUNDS: u32 = 16;

/// The blocks that one thread has started, and those that it can use again.
#[derive(Default)]
struct Worker {
    resident: Vec<Block>,
    spare: Vec<Block>,
}

impl Worker {
    /// Starts the next block of the grid, unless there is none or a GPU would have no room for it.
    fn start_block(&mut self, grid: &Grid) -> Result<bool, Fault> {
        let is_first = self.resident.is_empty();
        if self.spare.is_empty() && !is_first && !grid.has_room() {
            return Ok(false);
        }
        let Some(index) = grid.take_block() else {
            return Ok(false);
        };
        let mut block = self.spare.pop().map_or_else(|| Block::new(grid), Ok)?;
        block.start(grid, index);
        self.resident.push(block);
        Ok(true)
    }

    fn run(&mut self, global: &mut GlobalMemory<'_>, stop: &AtomicBool) -> Result<(), Fault> {
        let grid = global.grid;
        let (mut idle_rounds, mut started) = (0, 0);
        while !self.resident.is_empty() || self.start_block(grid)? {
            let (mut spin, mut index) = (Spin::No, 0);
            while let Some(block) = self.resident.get_mut(index) {
                match block.turn(global, stop)? {
                    Turn::Done => self.spare.push(self.resident.swap_remove(index)),
                    Turn::Paused(its_spin) => (spin, index) = (spin.max(its_spin), index + 1),
                    Turn::Stopped => {
                        let (kind, message) = (FaultKind::Stopped, "the launch was stopped".into());
                        return Err(Fault { kind, message });
                    }
                }
            }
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
    if let Err(fault) = Worker::default().run(&mut global, stop) {
        grid.fail(fault);
    }
}
