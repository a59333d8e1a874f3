//! Checks addresses, and turns them into pointers.

use super::context::{Context, Step};
use super::global::Window;
use super::races::Touch;
use crate::address::{
    ARGUMENTS_START, RESERVED_SHARED, STACK_START, Space, shared_address, shared_number,
};
use crate::lanes::{Slot, WARP, by_lane, each, first, select};
use crate::program::Access;

pub(super) type Addresses = [u64; WARP];

/// For each lane, where its bytes are in this process. A lane that is not active has a copy of the
/// first active lane's, so that all can be read.
pub(super) type Pointers = [usize; WARP];

impl Context<'_, '_> {
    /// Returns the address of each lane, active or not.
    #[inline(always)]
    pub(super) fn addresses(&self, access: &Access, base: Slot) -> Addresses {
        if access.is_wide {
            let bases = self.registers.get::<u64>(base);
            by_lane(|lane| access.address(bases[lane]))
        } else {
            let bases = self.registers.get::<u32>(base);
            by_lane(|lane| access.address(bases[lane].into()))
        }
    }

    /// The shared variable that `address` is nearest to.
    #[inline(always)]
    pub(super) fn shared_window(&self, address: u64) -> Option<Window> {
        let number = shared_number(address);
        let &(offset, size) = self.grid.shared.get(number)?;
        Some(Window {
            start: shared_address(number),
            size: size as u64,
            host: self.block.shared.address + offset,
        })
    }

    pub(super) fn argument_window(&self) -> Window {
        Window {
            start: ARGUMENTS_START,
            size: self.grid.kernel.signature().parameter_bytes as u64,
            host: self.grid.arguments.as_ptr() as usize,
        }
    }

    pub(super) fn stack_window(&self, lane: usize) -> Window {
        Window {
            start: STACK_START,
            size: self.warp.stack.tops[lane].into(),
            host: self.warp.stack.bottom(lane) as usize,
        }
    }

    /// Returns where `size` bytes are for one lane, if it may touch them. Alignment is not checked.
    #[inline(always)]
    pub(super) fn pointer(
        &mut self,
        space: Space,
        address: u64,
        size: usize,
        is_write: bool,
        lane: usize,
    ) -> Option<*mut u8> {
        let ((space, address), size) = (space.resolve(address), size as u64);
        match space {
            Space::Shared => self.shared_window(address)?.pointer(address, size),
            Space::Local => self.stack_window(lane).pointer(address, size),
            Space::Param if is_write => None,
            Space::Param => self.argument_window().pointer(address, size),
            Space::Global | Space::Generic => self.global.pointer(self.pc, address, size, is_write),
        }
    }

    /// Does what [`Self::pointer`] does, but gives a fault, and checks alignment and races too.
    pub(super) fn checked(
        &mut self,
        (space, address): (Space, u64),
        (size, align): (usize, usize),
        touch: Touch,
        lane: usize,
    ) -> Step<*mut u8> {
        let Some(pointer) = self.pointer(space, address, size, touch.is_write(), lane) else {
            return Err(self.illegal_access(space, address, size, touch, lane));
        };
        if !address.is_multiple_of(align as u64) {
            return Err(self.misaligned_access(space, address, align, lane));
        }
        if self.block.races.is_some()
            && let (Space::Shared, address) = space.resolve(address)
            // Cooperative groups have lanes store the same value there, which is no fault of the
            // user's.
            && shared_number(address) != RESERVED_SHARED
        {
            self.check_race(address, pointer, size, touch, lane)?;
        }
        Ok(pointer)
    }

    /// Checks the accesses of all the lanes of `mask` at once, and returns where the bytes at the
    /// anchor of the spread are. Returns `None` if each lane must be checked for itself.
    #[inline(always)]
    pub(super) fn locate_together(
        &mut self,
        access: &Access,
        base: Slot,
        mask: u32,
        is_write: bool,
    ) -> Option<*mut u8> {
        self.accelerated(
            #[inline(always)]
            |context| {
                let spread = &mut context.global.spread;
                if !spread.measure(context.registers, access, base, mask) {
                    return None;
                }
                let (space, anchor) = access.space.resolve(spread.anchor);
                let (lowest, is_contiguous) = (spread.lowest as isize, spread.is_contiguous);
                let start = anchor.wrapping_add_signed(lowest as i64);
                let size =
                    u64::from(spread.highest.abs_diff(spread.lowest)) + access.bytes() as u64;
                let pointer = match space {
                    Space::Shared if context.block.races.is_none() => {
                        context.shared_window(anchor)?.pointer(start, size)
                    }
                    Space::Global if is_contiguous || !context.global.is_watched(is_write) => {
                        context.global.pointer(context.pc, start, size, is_write)
                    }
                    Space::Param if !is_write => context.argument_window().pointer(start, size),
                    Space::Local => context.locate_on_stacks(start, size, mask),
                    _ => None,
                };
                Some(pointer?.wrapping_offset(-lowest))
            },
        )
    }

    /// Checks a range against the shortest stack of `mask`, and moves each lane to its own stack.
    #[inline(always)]
    fn locate_on_stacks(&mut self, start: u64, size: u64, mask: u32) -> Option<*mut u8> {
        let (stack, spread) = (&self.warp.stack, &mut self.global.spread);
        let mut room = u32::MAX;
        for top in select(mask, stack.tops, [u32::MAX; WARP]) {
            room = room.min(top);
        }
        let moved = by_lane(|lane| {
            let stacks = (lane as i32).wrapping_sub(first(mask) as i32);
            spread.distances[lane].wrapping_add(stacks.wrapping_mul(stack.stride as i32))
        });
        (spread.distances, spread.is_contiguous) = (select(mask, moved, [0; WARP]), false);
        (spread.lowest, spread.highest) = (i32::MIN, i32::MAX);
        let window = Window {
            size: room.into(),
            ..self.stack_window(first(mask))
        };
        window.pointer(start, size)
    }

    /// Checks the access of each lane of `mask`.
    #[inline(always)]
    pub(super) fn locate(
        &mut self,
        access: &Access,
        base: Slot,
        mask: u32,
        touch: Touch,
    ) -> Step<Pointers> {
        match self.locate_together(access, base, mask, touch.is_write()) {
            Some(anchor) => Ok(by_lane(|lane| {
                self.global.spread.pointer::<u8>(anchor, lane) as usize
            })),
            None => self.locate_each(access, base, mask, touch),
        }
    }

    #[inline(never)]
    pub(super) fn locate_each(
        &mut self,
        access: &Access,
        base: Slot,
        mask: u32,
        touch: Touch,
    ) -> Step<Pointers> {
        let (mut pointers, addresses, size) =
            ([0; WARP], self.addresses(access, base), access.bytes());
        for lane in each(mask) {
            pointers[lane] =
                self.checked((access.space, addresses[lane]), (size, size), touch, lane)? as usize;
        }
        each(!mask).for_each(|lane| pointers[lane] = pointers[first(mask)]);
        Ok(pointers)
    }
}
