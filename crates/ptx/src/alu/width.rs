//! Integers whose width and sign are known only at run time.

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::form::Type;

/// The width and the sign of an integer of up to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(super) struct Width {
    pub(super) bits: u8,
    pub(super) is_signed: bool,
}

impl Width {
    #[inline(always)]
    pub(super) fn new(bits: u32, is_signed: bool) -> Self {
        Self {
            bits: bits as u8,
            is_signed,
        }
    }

    #[inline(always)]
    pub(super) fn of(ty: Type) -> Self {
        Self::new(ty.bits(), ty.is_signed())
    }

    /// Returns a mask of the integer's bits.
    #[inline(always)]
    pub(super) fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// Extends the integer in the low end of `bits` to 64 bits.
    #[inline(always)]
    pub(super) fn extend(self, bits: u64) -> u64 {
        let sign = u64::from(self.is_signed) << (self.bits - 1);
        (bits & self.mask() ^ sign).wrapping_sub(sign)
    }

    /// Returns the value of the integer in the low end of `bits`.
    #[inline(always)]
    pub(super) fn value(self, bits: u64) -> i128 {
        let bits = self.extend(bits);
        if self.is_signed {
            (bits as i64).into()
        } else {
            bits.into()
        }
    }

    #[inline(always)]
    pub(super) fn min(self) -> i128 {
        -(i128::from(self.is_signed) << (self.bits - 1))
    }

    #[inline(always)]
    pub(super) fn max(self) -> i128 {
        self.min() + i128::from(self.mask())
    }

    /// Returns the value in this range that is nearest to `value`.
    pub(super) fn saturate(self, value: i128) -> i128 {
        value.clamp(self.min(), self.max())
    }

    /// Returns the upper half of the product of two of these integers, extended to 64 bits.
    pub(super) fn high_product(self, a: u64, b: u64) -> u64 {
        self.extend((self.value(a).wrapping_mul(self.value(b)) >> self.bits) as u64)
    }
}

/// Returns the low 32 bits of an `f64` that holds an integer below 2⁵¹ in magnitude.
///
/// Unlike a cast, this vectorises. Adding 1.5 × 2⁵² leaves the integer in the low bits of the sum.
#[inline(always)]
pub(super) fn low_word(integer: f64) -> u32 {
    (integer + (3_u64 << 51) as f64).to_bits() as u32
}
