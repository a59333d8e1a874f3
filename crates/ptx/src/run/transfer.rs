//! `ld` and `st`.

use std::sync::atomic::{Ordering, fence};

use super::context::{Context, Step};
use super::races::Touch;
use crate::form::Type;
use crate::lanes::{ALL, Lane, Slot, WARP, by_lane, each};
use crate::program::Access;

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
        self.accelerated(
            #[inline(always)]
            |context| {
                let (registers, count) = (context.registers, usize::from(access.count));
                let addresses = context.addresses(access, slots[count], mask);
                if let Some(start) = context.contiguous(access, &addresses, false) {
                    // SAFETY: The elements of all the lanes were checked.
                    registers.set(slots[0], mask, unsafe {
                        start.cast::<[T; WARP]>().read_unaligned()
                    });
                    return Ok(());
                }
                let touch = if access.is_strong {
                    Touch::VolatileRead
                } else {
                    Touch::Read
                };
                let pointers = context.locate(access, &addresses, mask, touch)?;
                for (nth, &slot) in slots[..count].iter().enumerate() {
                    // SAFETY: Each pointer was checked for `count` elements, and is aligned.
                    let values = by_lane(|lane| unsafe {
                        (pointers[lane] as *const T)
                            .wrapping_add(nth)
                            .read_volatile()
                    });
                    registers.set(slot, mask, values);
                    if access.is_strong {
                        fence(Ordering::Acquire);
                        context.polled(access, &addresses, &values.map(T::to_register), mask);
                    }
                }
                Ok(())
            },
        )
    }

    /// `T` has the size of an element of `access`.
    #[inline(always)]
    fn store_as<T: Lane>(&mut self, access: &Access, slots: &[Slot], mask: u32) -> Step {
        self.accelerated(
            #[inline(always)]
            |context| {
                let (registers, count) = (context.registers, usize::from(access.count));
                let addresses = context.addresses(access, slots[count], mask);
                if let Some(start) = context.contiguous(access, &addresses, true) {
                    // SAFETY: The elements of all the lanes were checked. All the lanes are active,
                    // since one that is not would repeat another's address.
                    unsafe {
                        start
                            .cast::<[T; WARP]>()
                            .write_unaligned(registers.get(slots[0]))
                    };
                    return Ok(());
                }
                let touch = if access.is_strong {
                    Touch::VolatileWrite
                } else {
                    Touch::Write
                };
                let pointers = context.locate(access, &addresses, mask, touch)?;
                if access.is_strong {
                    context.warp.pace.signal();
                    context.release(access, mask);
                }
                for (nth, &slot) in slots[..count].iter().enumerate() {
                    let values = registers.get::<T>(slot);
                    // SAFETY: Each pointer was checked for `count` elements, and is aligned.
                    let write = |lane: usize| unsafe {
                        (pointers[lane] as *mut T)
                            .wrapping_add(nth)
                            .write_volatile(values[lane])
                    };
                    match mask {
                        ALL => (0..WARP).for_each(write),
                        _ => each(mask).for_each(write),
                    }
                }
                Ok(())
            },
        )
    }
}
