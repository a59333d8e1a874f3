//! `ld` and `st`.

use std::sync::atomic::{Ordering, fence};

use super::context::{Context, Step};
use super::races::Touch;
use crate::form::Type;
use crate::lanes::{ALL, Lane, Slot, WARP, each};
use crate::program::Access;

/// Reading through this needs no alignment, so a build with debug assertions adds no test for it.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Packed<T>(T);

/// Visits the lanes of `mask`. For a whole warp, the compiler can unroll it.
#[inline(always)]
fn for_lanes(mask: u32, visit: impl Fn(usize)) {
    if mask == ALL {
        for lane in 0..WARP {
            visit(lane);
        }
    } else {
        for lane in each(mask) {
            visit(lane);
        }
    }
}

impl Context<'_, '_> {
    #[inline(always)]
    pub(super) fn load(&mut self, access: &Access, slots: &[Slot], mask: u32) -> Step {
        match (access.ty.bytes(), access.ty) {
            (4, _) => self.load_as::<u32>(access, slots, mask),
            (8, _) => self.load_as::<u64>(access, slots, mask),
            (_, Type::S16) => self.load_as::<i16>(access, slots, mask),
            (_, Type::S8) => self.load_as::<i8>(access, slots, mask),
            (2, _) => self.load_as::<u16>(access, slots, mask),
            _ => self.load_as::<u8>(access, slots, mask),
        }
    }

    #[inline(always)]
    pub(super) fn store(&mut self, access: &Access, slots: &[Slot], mask: u32) -> Step {
        match access.ty.bytes() {
            4 => self.store_as::<u32>(access, slots, mask),
            8 => self.store_as::<u64>(access, slots, mask),
            2 => self.store_as::<u16>(access, slots, mask),
            _ => self.store_as::<u8>(access, slots, mask),
        }
    }

    /// `T` has the size of an element of `access`.
    #[inline(always)]
    fn load_as<T: Lane>(&mut self, access: &Access, slots: &[Slot], mask: u32) -> Step {
        let (&base, values) = slots.split_last().expect("an access has a base");
        let Some(anchor) = self.locate_weak(access, base, mask, false) else {
            return self.load_each::<T>(access, base, values, mask);
        };
        self.accelerated(
            #[inline(always)]
            move |context| {
                let (registers, spread) = (context.registers, &context.global.spread);
                if let (&[slot], true) = (values, spread.is_contiguous) {
                    // SAFETY: The elements of all the lanes were checked.
                    return registers.set(slot, ALL, unsafe {
                        anchor.cast::<[T; WARP]>().read_unaligned()
                    });
                }
                for (nth, &slot) in values.iter().enumerate() {
                    let anchor = anchor.wrapping_add(nth * size_of::<T>());
                    // SAFETY: Each lane's pointer was checked for all its elements.
                    let read = |lane| unsafe { spread.pointer::<Packed<T>>(anchor, lane).read().0 };
                    if spread.lowest == spread.highest {
                        registers.set(slot, mask, [read(0); WARP]);
                    } else {
                        for_lanes(
                            mask,
                            #[inline(always)]
                            |lane| registers.set_lane(slot, lane, read(lane)),
                        );
                    }
                }
            },
        );
        Ok(())
    }

    /// `T` has the size of an element of `access`.
    #[inline(always)]
    fn store_as<T: Lane>(&mut self, access: &Access, slots: &[Slot], mask: u32) -> Step {
        let (&base, values) = slots.split_last().expect("an access has a base");
        let Some(anchor) = self.locate_weak(access, base, mask, true) else {
            return self.store_each::<T>(access, base, values, mask);
        };
        self.accelerated(
            #[inline(always)]
            move |context| {
                let (registers, spread) = (context.registers, &context.global.spread);
                if let (&[slot], true) = (values, spread.is_contiguous) {
                    // SAFETY: The elements of all the lanes were checked.
                    return unsafe {
                        anchor
                            .cast::<[T; WARP]>()
                            .write_unaligned(registers.get(slot))
                    };
                }
                for (nth, &slot) in values.iter().enumerate() {
                    let anchor = anchor.wrapping_add(nth * size_of::<T>());
                    for_lanes(
                        mask,
                        #[inline(always)]
                        |lane| {
                            let value = Packed(registers.lane::<T>(slot, lane));
                            // SAFETY: Each lane's pointer was checked for all its elements.
                            unsafe { spread.pointer::<Packed<T>>(anchor, lane).write(value) };
                        },
                    );
                }
            },
        );
        Ok(())
    }

    /// Does what [`Self::locate_together`] does, for an access that no other thread takes part in.
    #[inline(always)]
    fn locate_weak(
        &mut self,
        access: &Access,
        base: Slot,
        mask: u32,
        is_write: bool,
    ) -> Option<*mut u8> {
        match access.is_strong {
            true => None,
            false => self.locate_together(access, base, mask, is_write),
        }
    }

    /// Loads with one access of the CPU for each element of each lane.
    #[inline(never)]
    fn load_each<T: Lane>(
        &mut self,
        access: &Access,
        base: Slot,
        slots: &[Slot],
        mask: u32,
    ) -> Step {
        let pointers = match access.is_strong {
            true => self.locate(access, base, mask, Touch::VolatileRead)?,
            false => self.locate_each(access, base, mask, Touch::Read)?,
        };
        let (addresses, mut seen) = (self.addresses(access, base), [0u64; WARP]);
        for (nth, &slot) in slots.iter().enumerate() {
            for lane in each(mask) {
                // SAFETY: The pointer was checked for all the elements, and is aligned.
                let value = unsafe { (pointers[lane] as *const T).add(nth).read_volatile() };
                self.registers.set_lane(slot, lane, value);
                seen[lane] = seen[lane].rotate_left(32) ^ value.to_register();
            }
        }
        if access.is_strong {
            fence(Ordering::Acquire);
            self.polled(access, &addresses, &seen, mask);
        }
        Ok(())
    }

    #[inline(never)]
    fn store_each<T: Lane>(
        &mut self,
        access: &Access,
        base: Slot,
        slots: &[Slot],
        mask: u32,
    ) -> Step {
        let pointers = match access.is_strong {
            true => self.locate(access, base, mask, Touch::VolatileWrite)?,
            false => self.locate_each(access, base, mask, Touch::Write)?,
        };
        if access.is_strong {
            self.warp.pace.signal();
            self.release(access, mask);
        }
        for lane in each(mask) {
            for (nth, &slot) in slots.iter().enumerate() {
                let value = self.registers.lane::<T>(slot, lane);
                // SAFETY: The pointer was checked for all the elements, and is aligned.
                unsafe { (pointers[lane] as *mut T).add(nth).write_volatile(value) };
            }
        }
        Ok(())
    }
}
