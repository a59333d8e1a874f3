//! The floating-point formats narrower than `f64`, and conversion to and from them.
//!
//! An `f64` holds every value of these formats, and every product of two such values. So their
//! arithmetic is done in `f64`, and [`Format::narrow`] is the one place where it is rounded. The
//! functions have no branch that depends on a value, so that loops over lanes vectorise.

use bytemuck::{CheckedBitPattern, NoUninit};

use crate::form::Type;
use crate::lanes::WARP;

/// The direction in which an inexact result is rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Rounding {
    /// `.rn` and `.rni`.
    NearestEven,
    /// `.rz` and `.rzi`.
    Zero,
    /// `.rm` and `.rmi`.
    Down,
    /// `.rp` and `.rpi`.
    Up,
}

impl Rounding {
    /// The modifiers that round to a floating-point value in most instructions.
    pub(crate) const MODIFIERS: [(&str, Self); 4] = [
        ("rn", Self::NearestEven),
        ("rz", Self::Zero),
        ("rm", Self::Down),
        ("rp", Self::Up),
    ];

    /// Returns whether this mode takes every inexact value of the given sign away from zero.
    #[inline(always)]
    pub(super) fn is_outward(self, negative: bool) -> bool {
        (self == Self::Down) & negative | (self == Self::Up) & !negative
    }
}

/// The range to which a floating-point result is limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(super) enum Clamp {
    None,
    /// `.sat` limits it to the range from +0.0 to 1.0, and takes NaN to +0.0.
    Saturate,
    /// `.relu` takes what is negative to +0.0.
    Relu,
}

/// A binary floating-point format. Its values are passed as their bits, in the low end of a `u32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The bits of the largest finite value.
    max: u32,
    /// E4M3 spends the encoding of infinity on finite values.
    has_infinity: bool,
}

const F64_FRACTION_BITS: u32 = 52;
const F64_BIAS: u32 = 1023;

impl Format {
    pub(crate) const F32: Self = Self::ieee(8, 23);
    /// Has 19 bits. A register holds them at its upper end, where they read as an `f32`.
    pub(crate) const TF32: Self = Self::ieee(8, 10);
    pub(crate) const F16: Self = Self::ieee(5, 10);
    pub(crate) const BF16: Self = Self::ieee(8, 7);
    pub(crate) const E5M2: Self = Self::ieee(5, 2);
    pub(crate) const E4M3: Self = Self {
        max: 0x7e,
        has_infinity: false,
        ..Self::ieee(4, 3)
    };

    const fn ieee(exponent_bits: u32, fraction_bits: u32) -> Self {
        let max = (((1 << exponent_bits) - 1) << fraction_bits) - 1;
        Self {
            exponent_bits,
            fraction_bits,
            max,
            has_infinity: true,
        }
    }

    /// Returns the format of a type, or of each half of a packed type.
    #[inline(always)]
    pub(crate) fn of(ty: Type) -> Option<Self> {
        Some(match ty {
            Type::F32 => Self::F32,
            Type::Tf32 => Self::TF32,
            Type::F16 | Type::F16x2 => Self::F16,
            Type::Bf16 | Type::Bf16x2 => Self::BF16,
            Type::E5m2x2 => Self::E5M2,
            Type::E4m3x2 => Self::E4M3,
            _ => return None,
        })
    }

    /// Returns the number of bits in a value.
    #[inline(always)]
    pub(super) const fn width(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    /// Returns the least positive normal value.
    #[inline(always)]
    pub(super) fn min_normal(self) -> f64 {
        f64::from_bits(u64::from(self.min_exponent()) << F64_FRACTION_BITS)
    }

    /// Returns the sign bit.
    #[inline(always)]
    pub(super) const fn sign(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// Returns the canonical NaN, which is positive and has every other bit set.
    #[inline(always)]
    pub(super) const fn nan(self) -> u32 {
        self.sign() - 1
    }

    /// Returns the bits of 1.0.
    #[inline(always)]
    pub(super) const fn one(self) -> u32 {
        self.bias() << self.fraction_bits
    }

    #[inline(always)]
    const fn bias(self) -> u32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// Returns the biased exponent that this format's least normal value has as an `f64`.
    #[inline(always)]
    const fn min_exponent(self) -> u32 {
        F64_BIAS + 1 - self.bias()
    }

    #[inline(always)]
    pub(super) fn magnitude(self, bits: u32) -> u32 {
        bits & (self.sign() - 1)
    }

    #[inline(always)]
    pub(super) fn is_nan(self, bits: u32) -> bool {
        self.magnitude(bits) > self.max + u32::from(self.has_infinity)
    }

    /// Replaces any NaN with the canonical one.
    #[inline(always)]
    pub(super) fn canonical(self, bits: u32) -> u32 {
        if self.is_nan(bits) { self.nan() } else { bits }
    }

    /// If `ftz` is set, replaces a subnormal with the zero of its sign.
    #[inline(always)]
    pub(crate) fn flush(self, bits: u32, ftz: bool) -> u32 {
        let least_kept = u32::from(ftz) << self.fraction_bits;
        if self.magnitude(bits) < least_kept {
            bits & self.sign()
        } else {
            bits
        }
    }

    /// Applies `clamp` to a number or to a positive NaN.
    #[inline(always)]
    pub(super) fn clamp(self, bits: u32, clamp: Clamp) -> u32 {
        let saturate = clamp == Clamp::Saturate;
        let to_zero = (clamp != Clamp::None) & (bits >= self.sign()) | saturate & self.is_nan(bits);
        let limit = if saturate { self.one() } else { u32::MAX };
        if to_zero { 0 } else { bits.min(limit) }
    }

    /// Returns the value of `bits`, exactly. Bits above the format's width are ignored.
    #[inline(always)]
    pub(crate) fn widen(self, bits: u32) -> f64 {
        self.to_f32(bits).into()
    }

    /// Returns the value of `bits`, as [`Self::widen`] does. A NaN becomes the canonical one, unless
    /// the format is a shortened `f32`.
    #[inline(always)]
    pub(crate) fn to_f32(self, bits: u32) -> f32 {
        let magnitude = self.magnitude(bits);
        let aligned = magnitude << (Self::F32.fraction_bits - self.fraction_bits);
        let min_normal = (Self::F32.bias() + 1 - self.bias()) << Self::F32.fraction_bits;
        let shifted = aligned.wrapping_add(min_normal);
        let is_shortened = self.exponent_bits == Self::F32.exponent_bits;
        let value = if is_shortened {
            f32::from_bits(aligned)
        } else if magnitude >> self.fraction_bits == 0 {
            f32::from_bits(shifted) - f32::from_bits(min_normal)
        } else if magnitude <= self.max {
            f32::from_bits(shifted.wrapping_sub(1 << Self::F32.fraction_bits))
        } else {
            f32::INFINITY
        };
        let signed = value.to_bits() | u32::from(bits & self.sign() != 0) << 31;
        f32::from_bits(if !is_shortened & self.is_nan(bits) {
            Self::F32.nan()
        } else {
            signed
        })
    }

    /// Widens the value that starts at bit `shift` of each word. An `f32` NaN keeps its payload.
    #[inline(always)]
    pub(super) fn widen_all(
        self,
        words: [u32; WARP],
        shift: u32,
        ftz: bool,
        values: &mut [f64; WARP],
    ) {
        if self == Self::F32 {
            for (value, word) in values.iter_mut().zip(&words) {
                *value = f32::from_bits(Self::F32.flush(*word, ftz)).into();
            }
        } else {
            for (value, word) in values.iter_mut().zip(&words) {
                *value = self.widen(self.flush(word >> shift, ftz));
            }
        }
    }

    /// Rounds `value` to this format. NaN becomes the canonical NaN, and overflow in E4M3 a NaN.
    #[inline(always)]
    pub(crate) fn narrow(self, value: f64, rounding: Rounding) -> u32 {
        self.narrow_or_saturate(value, rounding, false)
    }

    /// Rounds each of `values`. With `is_finite`, which is `.satfinite`, whatever is too large
    /// becomes the largest finite value of its sign, and so does infinity.
    #[inline(always)]
    pub(super) fn narrow_all(
        self,
        values: &[f64; WARP],
        rounding: Rounding,
        is_finite: bool,
    ) -> [u32; WARP] {
        let mut words = [0; WARP];
        if (self, rounding, is_finite) == (Self::F32, Rounding::NearestEven, false) {
            for (word, value) in words.iter_mut().zip(values) {
                *word = Self::F32.canonical((*value as f32).to_bits());
            }
        } else {
            for (word, value) in words.iter_mut().zip(values) {
                *word = self.narrow_or_saturate(*value, rounding, is_finite);
            }
        }
        words
    }

    /// Works on words of 32 bits, for which AVX2 has more instructions than for those of 64.
    #[inline(always)]
    fn narrow_or_saturate(self, value: f64, rounding: Rounding, is_finite: bool) -> u32 {
        const KEPT: u32 = 29;
        const DROPPED: u32 = F64_FRACTION_BITS - KEPT;
        const NOT_FINITE: u32 = 0x7ff;
        let (upper, lower) = ((value.to_bits() >> 32) as u32, value.to_bits() as u32);
        let (negative, exponent) = (upper >> 31 != 0, upper >> 20 & NOT_FINITE);
        // The last bit of the shortened fraction tells whether any bit after it was set.
        let sticky = u32::from(lower << (32 - DROPPED) != 0);
        let fraction = (upper << (32 - DROPPED) | lower >> DROPPED | sticky) & ((1 << KEPT) - 1);
        let significand = fraction | u32::from(exponent != 0) << KEPT;

        // A subnormal result keeps fewer bits. Any shift above 30 drops them all.
        let below = self.min_exponent().saturating_sub(exponent);
        let shift = below.wrapping_add(KEPT - self.fraction_bits).min(31);
        let (half, is_odd) = (1_u32 << shift >> 1, significand >> shift & 1);
        let only_if = |condition: bool, value: u32| u32::from(condition).wrapping_neg() & value;
        let is_outward = rounding.is_outward(negative);
        let increment = only_if(
            rounding == Rounding::NearestEven,
            half.wrapping_sub(is_odd ^ 1),
        ) | only_if(is_outward, !(u32::MAX << shift));
        // The leading bit, and any carry out of the fraction, add to the exponent.
        let above = exponent
            .saturating_sub(self.min_exponent())
            .min(1 << self.exponent_bits);
        let rounded = significand.wrapping_add(increment) >> shift;
        let magnitude = rounded.wrapping_add(above << self.fraction_bits);

        let is_nearest = rounding == Rounding::NearestEven;
        let overflows = is_nearest | is_outward | (exponent == NOT_FINITE);
        let limit = self.max.wrapping_add(u32::from(overflows & !is_finite));
        let bits = only_if(negative, self.sign()) | magnitude.min(limit);
        if (exponent == NOT_FINITE) & (fraction != 0) {
            self.nan()
        } else {
            bits
        }
    }

    /// Returns `a + b` rounded to nearest, for values of this format.
    pub(crate) fn add(self, a: u32, b: u32) -> u32 {
        let sum = sum_to_odd(self.widen(a), self.widen(b));
        self.narrow(sum, Rounding::NearestEven)
    }
}

/// Returns the positions of the floating-point values within a register of 16 or 32 bits.
#[inline(always)]
pub(super) fn shifts(ty: Type) -> &'static [u32] {
    if matches!(ty, Type::F16x2 | Type::Bf16x2) {
        &[0, 16]
    } else {
        &[0]
    }
}

/// Returns `a + b` if that is exact, and otherwise whichever of its two neighbours is odd.
///
/// That neighbour is never a value or a tie of a narrower format, so it rounds as the exact sum does.
#[inline(always)]
pub(super) fn sum_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    // Knuth's two-sum gives the error exactly. It is NaN where the sum is not finite.
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    let inexact = error.abs() > 0.0;
    let too_large = inexact & (error.is_sign_negative() != sum.is_sign_negative());
    f64::from_bits(sum.to_bits().wrapping_sub(too_large.into()) | u64::from(inexact))
}
