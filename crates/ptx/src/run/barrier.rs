//! The barriers of a block. They count warps, each of which arrives when all its lanes have.

use super::context::{BARRIERS, Context, Step};
use super::warp::Wait;
use crate::error::FaultKind;
use crate::lanes::{ALL, WARP, each, first};
use crate::program::{Action, Barrier};

impl Context<'_, '_> {
    /// Returns the number of the barrier that the lanes at `pc` use, and its count of threads.
    #[inline(always)]
    pub(super) fn barrier_at(&self, pc: usize, lane: usize) -> [u32; 2] {
        let slots = &self.program.ops[pc].slots;
        [slots[1], slots[2]].map(|slot| self.registers.lane::<u32>(slot, lane))
    }

    /// Has the warp arrive, now that all its lanes are at a barrier. Returns whether it waits.
    #[inline(always)]
    pub(super) fn arrive(&mut self) -> Step<bool> {
        let lead = self.warp.groups[0];
        let [number, expected] = self.barrier_at(lead.pc, first(lead.mask));
        let (mut waits, mut votes) = (false, 0);
        for group in &self.warp.groups {
            if self.barrier_at(group.pc, first(group.mask))[0] != number {
                return Err(self.deadlock_of_lanes());
            }
            let op = &self.program.ops[group.pc];
            waits |= !matches!(op.action, Action::Barrier(Barrier::Arrive));
            votes += (self.registers.predicate(op.slots[3]) & group.mask).count_ones();
        }
        if number as usize >= BARRIERS || !(expected as usize).is_multiple_of(WARP) {
            self.pc = lead.pc;
            let what = match number as usize {
                ..BARRIERS => {
                    format!("a barrier for {expected} threads, which are not whole warps,")
                }
                _ => format!("barrier {number}, of {BARRIERS} that a block has,"),
            };
            return Err(self.trap(FaultKind::IllegalInstruction, first(lead.mask), what));
        }
        let (number, bit) = (number as usize, u32::from(waits) << self.warp.index);
        let arrivals = &mut self.block.barriers[number];
        arrivals.count += 1;
        arrivals.warps |= 1 << self.warp.index;
        arrivals.expected = expected;
        arrivals.waiting |= bit;
        arrivals.votes[0] += self.warp.live.count_ones();
        arrivals.votes[1] += votes;
        self.block.blocked |= bit;
        if let Some(races) = self.block.races.as_mut().filter(|_| expected != 0) {
            races.arrive(number, self.warp.index);
        }
        match waits {
            true => self.warp.promote(Wait::Barrier, Wait::Warps, 0),
            false => self.warp.promote(Wait::Barrier, Wait::Ready, 1),
        }
        self.open_if_met(number);
        Ok(waits)
    }

    fn open_if_met(&mut self, number: usize) {
        let block = &mut *self.block;
        let arrivals = block.barriers[number];
        let needed = arrivals.expected / WARP as u32;
        // Once no other warp can come, a barrier does not wait for those that have exited.
        let exited = self.grid.warps() as u32 - (block.live | arrivals.warps).count_ones();
        let is_met = match block.live & !arrivals.warps {
            0 => arrivals.count + exited >= needed,
            _ => needed != 0 && arrivals.count >= needed,
        };
        if arrivals.count == 0 || !is_met {
            return;
        }
        block.barriers[number] = Default::default();
        block.blocked &= !arrivals.waiting;
        each(arrivals.waiting).for_each(|warp| block.votes[warp] = arrivals.votes);
        if let Some(races) = &mut block.races {
            match arrivals.waiting == block.live {
                true => races.order_all(),
                false => races.depart(number, arrivals.waiting),
            }
        }
    }

    /// Goes on from the barrier that the warp has waited at, if any.
    #[inline(always)]
    pub(super) fn leave_barrier(&mut self) {
        let [voters, ayes] = self.block.votes[self.warp.index];
        for group in self.warp.waiting(Wait::Warps) {
            let (op, registers) = (&self.program.ops[group.pc], self.registers);
            let answer = |is_true| {
                registers.set_predicate(op.slots[0], group.mask, if is_true { ALL } else { 0 })
            };
            match op.action {
                Action::Barrier(Barrier::Count) => {
                    registers.set(op.slots[0], group.mask, [ayes; WARP])
                }
                Action::Barrier(Barrier::All) => answer(ayes == voters),
                Action::Barrier(Barrier::Any) => answer(ayes > 0),
                _ => {}
            }
        }
        self.warp.promote(Wait::Warps, Wait::Ready, 1);
    }

    /// Takes the warp out of its block, now that all its lanes have exited.
    pub(super) fn end_warp(&mut self) -> Step {
        if !self.warp.copies.is_empty() {
            self.finish_copies(ALL, None)?;
        }
        self.block.live &= !(1 << self.warp.index);
        if self.block.blocked != 0 {
            (0..BARRIERS).for_each(|number| self.open_if_met(number));
        }
        Ok(())
    }
}
