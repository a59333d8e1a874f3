//! The loop that runs a warp's ops.

use super::context::{Context, Step};
use super::warp::{Group, Spin, Wait};
use crate::address::DYNAMIC_SHARED;
use crate::error::FaultKind;
use crate::form::Type;
use crate::lanes::{Slot, WARP, by_lane, each, first, mask_of};
use crate::program::{Action, Op, Special};

/// How far the clock goes on each time it is read, in nanoseconds. It is about what a loop that
/// reads it takes here, so a kernel that waits for the clock takes about the time that it asks for.
const CLOCK_STEP: u64 = 32;

/// The longest that `nanosleep` sleeps, by the specification.
const MAX_SLEEP: u32 = 1_000_000;

impl Context<'_, '_> {
    /// Runs the warp until it exits or waits for other warps. If it uses up its slice before that,
    /// returns whether it spins.
    pub(super) fn run(&mut self) -> Step<Option<Spin>> {
        self.accelerated(
            #[inline(always)]
            |context| context.schedule(),
        )
    }

    #[inline(always)]
    fn schedule(&mut self) -> Step<Option<Spin>> {
        self.leave_barrier();
        loop {
            if self.warp.lanes(Wait::Lanes) != 0 {
                self.meet()?;
            }
            if let Some((group, next)) = self.warp.take_earliest() {
                if let Some(spin) = self.run_group(group, next)? {
                    return Ok(Some(spin));
                }
            } else if self.warp.live == 0 {
                return self.end_warp().map(|()| None);
            } else if self.warp.lanes(Wait::Barrier) == self.warp.live {
                if self.arrive()? {
                    return Ok(None);
                }
            } else if self.warp.lanes(Wait::Spinning) != 0 {
                self.warp.promote(Wait::Spinning, Wait::Ready, 0);
            } else {
                return Err(self.deadlock_of_lanes());
            }
        }
    }

    /// Runs lanes until they wait, part, or reach `next`, where other lanes are ready. Returns
    /// something only if the slice has ended.
    #[inline(always)]
    fn run_group(&mut self, group: Group, mut next: usize) -> Step<Option<Spin>> {
        let Group {
            mut pc,
            mask: mut active,
            ..
        } = group;
        let (registers, ops) = (self.registers, &self.program.ops[..]);
        while pc < next {
            let op = &ops[pc];
            let mask = active & (registers.predicate(op.guard) ^ op.flip);
            pc += 1;
            if mask == 0 {
                continue;
            }
            if let Action::Lanes(function, operands) = &op.action {
                function.call(registers, operands, mask);
                continue;
            }
            self.pc = pc - 1;
            match op.action {
                Action::Load(ref access) => self.load(access, &op.slots, mask)?,
                Action::Store(ref access) => self.store(access, &op.slots, mask)?,
                Action::Special(special) => self.special(special, op.slots[0], mask),
                Action::Argument(offset, ty) => {
                    self.argument(offset as usize, ty, op.slots[0], mask)
                }
                Action::Branch(target) if target as usize >= pc => {
                    if mask == active {
                        pc = target as usize;
                    } else {
                        self.warp.park(target as usize, mask, Wait::Ready);
                        (active, next) = (active & !mask, next.min(target as usize));
                    }
                }
                Action::Branch(target) => {
                    if mask != active {
                        self.warp.park(pc, active & !mask, Wait::Ready);
                        (active, next) = (mask, next.min(pc));
                    }
                    let ops = pc - target as usize;
                    pc = target as usize;
                    if self.warp.pace.spend(ops) {
                        self.warp.park(pc, active, Wait::Ready);
                        return Ok(Some(self.give_way(active)));
                    }
                }
                Action::Collective(ref collective) if self.has_met(op, mask) => {
                    self.collective(collective, &[(op, mask)], mask)?;
                }
                Action::Collective(_) | Action::Barrier(_) => {
                    let is_barrier = matches!(op.action, Action::Barrier(_));
                    self.warp.park(
                        pc - 1,
                        mask,
                        if is_barrier {
                            Wait::Barrier
                        } else {
                            Wait::Lanes
                        },
                    );
                    active &= !mask;
                    break;
                }
                Action::Exit => {
                    self.warp.live &= !mask;
                    active &= !mask;
                    break;
                }
                Action::BranchIndexed(_) | Action::Call(_) | Action::Return => {
                    self.warp.park(pc, active & !mask, Wait::Ready);
                    let ops = self.jump(op, mask)?;
                    return Ok(self.warp.pace.spend(ops).then(|| self.give_way(mask)));
                }
                _ => self.other(op, mask)?,
            }
        }
        self.warp.park(pc, active, Wait::Ready);
        Ok(None)
    }

    /// Ends the slice. If the lanes of `mask` spin, the warp's other lanes run first in the next.
    #[cold]
    fn give_way(&mut self, mask: u32) -> Spin {
        let spin = self.warp.pace.end_slice();
        if spin != Spin::No {
            let groups = self.warp.groups.iter_mut();
            for group in groups.filter(|group| group.mask & mask != 0) {
                group.wait = Wait::Spinning;
            }
        }
        spin
    }

    /// Parks each lane of `mask` where `op` sends it. Returns how many ops to count for that.
    #[inline(never)]
    fn jump(&mut self, op: &Op, mask: u32) -> Step<usize> {
        let (destinations, ops) = match &op.action {
            Action::BranchIndexed(targets) => {
                let indices = self.registers.get::<u32>(op.slots[0]);
                let mut destinations = [0; WARP];
                for lane in each(mask) {
                    destinations[lane] = *targets.get(indices[lane] as usize).ok_or_else(|| {
                        let what =
                            format!("branch to target {} of {}", indices[lane], targets.len());
                        self.trap(FaultKind::IllegalInstruction, lane, what)
                    })? as usize;
                }
                (
                    destinations,
                    self.pc.saturating_sub(destinations[first(mask)]) + 1,
                )
            }
            Action::Call(call) => self.call(call, &op.slots, mask)?,
            _ => (self.return_from(&op.slots, mask)?, 0),
        };
        let mut left = mask;
        while left != 0 {
            let pc = destinations[first(left)];
            let lanes = left & mask_of(|lane| destinations[lane] == pc);
            self.warp.park(pc, lanes, Wait::Ready);
            left &= !lanes;
        }
        Ok(ops)
    }

    /// Runs the ops that are too rare to be worth a place in the loop.
    #[inline(never)]
    fn other(&mut self, op: &Op, mask: u32) -> Step {
        let (registers, slots) = (self.registers, &op.slots[..]);
        match op.action {
            Action::Atomic(ref access, atomic, is_used) => {
                self.atomic(access, atomic, is_used, slots, mask)?
            }
            Action::Fence => self.fence(mask),
            Action::Trap => return Err(self.trap(FaultKind::Trap, first(mask), "__trap".into())),
            Action::Sleep => {
                let time = registers.get::<u32>(slots[0])[first(mask)];
                self.global.clock += u64::from(time.min(MAX_SLEEP));
                self.warp.pace.end_slice_soon();
            }
            Action::Alloca(_) | Action::StackSave | Action::StackRestore => {
                self.adjust_stack(op, mask)?
            }
            Action::ActiveMask => {
                registers.set(slots[0], mask, [mask; WARP]);
                self.order_lanes(mask);
            }
            Action::Mbarrier(ref access, operation) => {
                self.mbarrier(access, operation, slots, mask)?
            }
            Action::AsyncCopy(ref accesses) => self.start_copy(accesses, slots, mask)?,
            Action::CommitCopies => {
                let committed = &mut self.warp.committed;
                each(mask).for_each(|lane| committed[lane] = committed[lane].wrapping_add(1));
            }
            Action::WaitForCopies(groups) => self.finish_copies(mask, groups)?,
            _ => unreachable!("{:?} is run by the loop, or not at all", op.action),
        }
        Ok(())
    }

    #[inline(always)]
    fn argument(&mut self, offset: usize, ty: Type, to: Slot, mask: u32) {
        let (registers, unused) = (self.registers, 64 - ty.bits());
        let bits = self.grid.arguments[offset / 8] >> (offset % 8 * 8) << unused;
        match (unused, ty.is_signed()) {
            (0, _) => registers.set(to, mask, [bits; WARP]),
            (_, true) => registers.set(to, mask, [(bits as i64 >> unused) as u32; WARP]),
            (_, false) => registers.set(to, mask, [(bits >> unused) as u32; WARP]),
        }
    }

    #[inline(always)]
    fn special(&mut self, special: Special, to: Slot, mask: u32) {
        let (grid, registers) = (self.grid, self.registers);
        let value = match special {
            Special::Thread(axis) => {
                return registers.set(to, mask, grid.thread_indices[self.warp.index][axis]);
            }
            Special::Lane => return registers.set(to, mask, by_lane(|lane| lane as u32)),
            Special::LaneMask(parts) => {
                let [below, own, above] = parts.map(|is_in| if is_in { u32::MAX } else { 0 });
                let of = |bit: u32| below & (bit - 1) | own & bit | above & !(bit | (bit - 1));
                return registers.set(to, mask, by_lane(|lane| of(1 << lane)));
            }
            Special::Clock(shift) => {
                self.global.clock += CLOCK_STEP;
                return registers.set(to, mask, [self.global.clock >> shift; WARP]);
            }
            Special::GridWorkspace(shift) => {
                let address = grid.workspace.as_ref().map_or(0, |it| it.address as u64);
                return registers.set(to, mask, [address >> shift; WARP]);
            }
            Special::BlockSize(axis) => grid.block_size[axis],
            Special::Block(axis) => self.block.index[axis],
            Special::GridSize(axis) => grid.size[axis],
            Special::Warp => self.warp.index as u32,
            Special::DynamicSharedBytes => grid.shared[DYNAMIC_SHARED].1 as u32,
            Special::SharedBytes => grid.shared_bytes as u32,
        };
        registers.set(to, mask, [value; WARP]);
    }
}
