//! `cp.async` and `mbarrier`.

use super::context::{Context, Step};
use super::races::Touch;
use super::warp::PendingCopy;
use crate::address::Space;
use crate::error::FaultKind;
use crate::lanes::{ALL, Slot, WARP, each, mask_of};
use crate::program::{Access, Mbarrier, Phase};

/// How many copies a warp may have in flight. Beyond that they land without a wait, as they may.
const MAX_PENDING_COPIES: usize = 256;

impl Context<'_, '_> {
    /// Reads the source of a copy. Its bytes land at the wait, so that a missing wait shows.
    pub(super) fn start_copy(
        &mut self,
        [to, from]: &[Access; 2],
        slots: &[Slot],
        mask: u32,
    ) -> Step {
        if self.warp.copies.len() == MAX_PENDING_COPIES {
            self.finish_copies(ALL, None)?;
        }
        let (size, lengths) = (to.bytes(), self.registers.get::<u32>(slots[2]));
        let addresses = self.addresses(to, slots[0]);
        self.locate(to, slots[0], mask, Touch::Write)?;
        let (mut bytes, whole) = (
            [[0; 16]; WARP],
            mask & mask_of(|lane| lengths[lane] == size as u32),
        );
        let mut pointers = match whole {
            0 => [0; WARP],
            _ => self.locate(from, slots[1], whole, Touch::Read)?,
        };
        for lane in each(mask).filter(|&lane| lengths[lane] != 0) {
            let length = lengths[lane] as usize;
            if length > size {
                let what = format!("an asynchronous copy of {size} bytes that reads {length}");
                return Err(self.trap(FaultKind::IllegalInstruction, lane, what));
            }
            if length < size {
                let at = (from.space, self.addresses(from, slots[1])[lane]);
                pointers[lane] = self.checked(at, (length, size), Touch::Read, lane)? as usize;
            }
            // SAFETY: `length` bytes were checked, and `size` is at most 16.
            unsafe {
                bytes[lane]
                    .as_mut_ptr()
                    .copy_from_nonoverlapping(pointers[lane] as _, length)
            };
        }
        let (pc, groups) = (self.pc, self.warp.committed);
        self.warp.copies.push(PendingCopy {
            pc,
            mask,
            size,
            groups,
            addresses,
            bytes,
        });
        Ok(())
    }

    /// Lands the copies of the lanes of `mask`: all of them, or those of all the committed groups
    /// but the last `groups`.
    pub(super) fn finish_copies(&mut self, mask: u32, groups: Option<u32>) -> Step {
        let (mut copies, committed, pc) = (
            std::mem::take(&mut self.warp.copies),
            self.warp.committed,
            self.pc,
        );
        for copy in &mut copies {
            let age = |lane: usize| committed[lane].wrapping_sub(copy.groups[lane]);
            let due =
                copy.mask & mask & mask_of(|lane| groups.is_none_or(|groups| age(lane) > groups));
            (copy.mask, self.pc) = (copy.mask & !due, copy.pc);
            for lane in each(due) {
                let to = self.checked(
                    (Space::Shared, copy.addresses[lane]),
                    (copy.size, 1),
                    Touch::Write,
                    lane,
                )?;
                // SAFETY: `size` bytes were checked, and `size` is at most 16.
                unsafe { to.copy_from_nonoverlapping(copy.bytes[lane].as_ptr(), copy.size) };
            }
        }
        copies.retain(|copy| copy.mask != 0);
        (self.warp.copies, self.pc) = (copies, pc);
        Ok(())
    }

    pub(super) fn mbarrier(
        &mut self,
        access: &Access,
        operation: Mbarrier,
        slots: &[Slot],
        mask: u32,
    ) -> Step {
        let (addresses, values) = (
            self.addresses(access, slots[2]),
            self.registers.get::<u64>(slots[1]),
        );
        let touch = if operation == Mbarrier::Init {
            Touch::Write
        } else {
            Touch::Atomic
        };
        let pointers = self.locate(access, slots[2], mask, touch)?;
        if operation == Mbarrier::ArriveAfterCopies {
            self.finish_copies(mask, None)?;
        }
        if let Mbarrier::Arrive { .. } | Mbarrier::ArriveAfterCopies = operation {
            self.publish(mask);
        }
        let mut states = [0; WARP];
        for lane in each(mask) {
            let (pointer, is_shared) = (
                pointers[lane] as *mut u64,
                access.space.resolve(addresses[lane]).0 == Space::Shared,
            );
            // SAFETY: The pointer was checked for 8 aligned bytes.
            states[lane] = unsafe { pointer.read() };
            let next = match is_shared {
                true => advance(Phase::from_bits(states[lane]), operation, values[lane]),
                false => Err("an mbarrier outside shared memory"),
            };
            let next =
                next.map_err(|what| self.trap(FaultKind::IllegalInstruction, lane, what.into()))?;
            // SAFETY: As above, and the access was checked as a write.
            unsafe { pointer.write(next.to_bits()) };
        }
        if operation == Mbarrier::Test {
            let passed = mask_of(|lane| (states[lane] ^ values[lane]) & 1 != 0);
            self.registers.set_predicate(slots[0], mask, passed);
            match mask & !passed {
                0 => self.acquire(mask),
                _ => self.polled(access, &addresses, &states, mask),
            }
        } else {
            self.registers.set(slots[0], mask, states);
        }
        Ok(())
    }
}

/// Returns the state of an `mbarrier` after `operation`, or what is wrong.
fn advance(mut phase: Phase, operation: Mbarrier, value: u64) -> Result<Phase, &'static str> {
    let count = value as u32;
    match operation {
        Mbarrier::Init if (1..=Phase::MAX_COUNT).contains(&count) => {
            return Ok(Phase {
                is_odd: false,
                pending: count,
                expected: count,
            });
        }
        Mbarrier::Init => return Err("an mbarrier whose count is out of range"),
        Mbarrier::Invalidate => return Ok(Phase::from_bits(0)),
        Mbarrier::Test => return Ok(phase),
        Mbarrier::Arrive { drops: true } => phase.expected = phase.expected.saturating_sub(count),
        Mbarrier::Arrive { drops: false } | Mbarrier::ArriveAfterCopies => {}
    }
    let pending = phase.pending.checked_sub(count);
    phase.pending = pending.ok_or("more arrivals than an mbarrier expects")?;
    if phase.pending == 0 {
        (phase.is_odd, phase.pending) = (!phase.is_odd, phase.expected);
    }
    Ok(phase)
}
