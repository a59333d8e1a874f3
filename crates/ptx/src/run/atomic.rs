//! Atomics and fences, and what a strong read tells about a warp that waits.

use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

use super::context::{Context, Step};
use super::memory::Addresses;
use super::races::Touch;
use super::warp::Spin;
use crate::address::Space;
use crate::alu::{Format, add_f64};
use crate::form::Type;
use crate::lanes::{Slot, WARP, each, first};
use crate::program::{Access, Atomic};

/// Returns the new value, of which the bits beyond the type's mean nothing. `old`, `b` and `c` have
/// no such bits set. In global memory, `add.f32` flushes subnormal numbers to zero.
pub(super) fn combine(atomic: Atomic, ty: Type, [old, b, c]: [u64; 3], is_global: bool) -> u64 {
    let is_less = || match ty {
        Type::S32 => (old as i32) < b as i32,
        Type::S64 => (old as i64) < b as i64,
        _ => old < b,
    };
    match (atomic, ty) {
        (Atomic::Add, Type::F32) => {
            let flush = |bits: u32| Format::F32.flush(bits, is_global);
            flush(Format::F32.add(flush(old as u32), flush(b as u32))).into()
        }
        (Atomic::Add, Type::F64) => add_f64(f64::from_bits(old), f64::from_bits(b)).to_bits(),
        (Atomic::Add, _) if let Some(format) = Format::of(ty) => {
            let sum = |shift: u32| u64::from(format.add(old as u32 >> shift, b as u32 >> shift));
            sum(0) | sum(16) << 16
        }
        (Atomic::Add, _) => old.wrapping_add(b),
        (Atomic::Min | Atomic::Max, _) if is_less() == (atomic == Atomic::Min) => old,
        (Atomic::Min | Atomic::Max | Atomic::Exchange, _) => b,
        (Atomic::And, _) => old & b,
        (Atomic::Or, _) => old | b,
        (Atomic::Xor, _) => old ^ b,
        (Atomic::Increment, _) if old >= b => 0,
        (Atomic::Increment, _) => old + 1,
        (Atomic::Decrement, _) if old == 0 || old > b => b,
        (Atomic::Decrement, _) => old - 1,
        (Atomic::CompareAndSwap, _) if old == b => c,
        (Atomic::CompareAndSwap, _) => old,
    }
}

/// Replaces the value at `pointer`, and returns the old one. Only global memory can be reached by
/// another thread of this process, so the rest needs no locked instruction.
///
/// # Safety
/// `pointer` must be valid and aligned for a value of `bytes` bytes, which is 2, 4 or 8.
#[inline(always)]
unsafe fn update(pointer: usize, bytes: usize, is_global: bool, new: impl Fn(u64) -> u64) -> u64 {
    macro_rules! update {
        ($atomic:ty) => {{
            // SAFETY: The caller vouches for the pointer.
            let cell = unsafe { <$atomic>::from_ptr(pointer as *mut _) };
            if is_global {
                u64::from(cell.update(SeqCst, SeqCst, |old| new(old.into()) as _))
            } else {
                let old = cell.load(Ordering::Relaxed).into();
                cell.store(new(old) as _, Ordering::Relaxed);
                old
            }
        }};
    }
    match bytes {
        2 => update!(AtomicU16),
        4 => update!(AtomicU32),
        _ => update!(AtomicU64),
    }
}

impl Context<'_, '_> {
    pub(super) fn atomic(
        &mut self,
        access: &Access,
        atomic: Atomic,
        is_used: bool,
        slots: &[Slot],
        mask: u32,
    ) -> Step {
        let (registers, ty) = (self.registers, access.ty);
        let addresses = self.addresses(access, slots[3]);
        let pointers = self.locate(access, slots[3], mask, Touch::Atomic)?;
        let [b, c] = [slots[1], slots[2]].map(|slot| match ty.bytes() {
            2 => registers.get::<u16>(slot).map(u64::from),
            4 => registers.get::<u32>(slot).map(u64::from),
            _ => registers.get::<u64>(slot),
        });
        self.release(access, mask);
        let mut old = [0; WARP];
        for lane in each(mask) {
            let is_global = access.space.resolve(addresses[lane]).0 == Space::Global;
            let new = |old| combine(atomic, ty, [old, b[lane], c[lane]], is_global);
            // SAFETY: The pointer was checked for a value of this type.
            old[lane] = unsafe { update(pointers[lane], ty.bytes(), is_global, new) };
        }
        match ty.bytes() {
            8 => registers.set(slots[0], mask, old),
            _ => registers.set(slots[0], mask, old.map(|old| old as u32)),
        }
        if is_used {
            self.polled(access, &addresses, &old, mask);
        }
        Ok(())
    }

    pub(super) fn fence(&mut self, mask: u32) {
        fence(SeqCst);
        self.publish(mask);
    }

    /// Comes before a strong write.
    pub(super) fn release(&mut self, access: &Access, mask: u32) {
        if access.releases {
            fence(Ordering::Release);
            self.publish(mask);
        }
    }

    /// Comes after a strong read, which saw `values`.
    #[inline(never)]
    pub(super) fn polled(
        &mut self,
        access: &Access,
        addresses: &Addresses,
        values: &[u64; WARP],
        mask: u32,
    ) {
        self.acquire(mask);
        let spin = match access.space.resolve(addresses[first(mask)]).0 {
            Space::Global => Spin::OnGrid,
            _ => Spin::OnBlock,
        };
        let mix = |digest: u64, word: u64| {
            (digest ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let digest = each(mask).fold(
            mix(self.pc as u64, u64::from(mask) << 32),
            |digest, lane| mix(mix(digest, addresses[lane]), values[lane]),
        );
        self.warp.pace.poll(digest, spin);
    }
}
