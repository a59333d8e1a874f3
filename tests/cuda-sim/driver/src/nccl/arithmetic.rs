//! NCCL's element types and reductions.

use crate::violation::violation;

/// An `ncclDataType_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    I8,
    U8,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
    Bf16,
}

/// An `ncclRedOp_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl Reduction {
    pub(super) fn from_code(code: u32) -> Self {
        let all = [Self::Sum, Self::Prod, Self::Max, Self::Min, Self::Avg];
        let known = all.get(code as usize).copied();
        known.unwrap_or_else(|| violation!("the reduction {code} is not simulated"))
    }
}

const F16: Short = Short { fraction_bits: 10 };
const BF16: Short = Short { fraction_bits: 7 };

impl Element {
    pub(super) fn from_code(code: u32) -> Self {
        use Element::*;
        let all = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16];
        let known = all.get(code as usize).copied();
        known.unwrap_or_else(|| violation!("the data type {code} is not simulated"))
    }

    pub(super) fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Combines the ranks' `inputs`, which have one length, in the order of the ranks.
    pub(super) fn reduce(self, reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<u8> {
        let size = self.size();
        let mut result = Vec::with_capacity(inputs[0].len());
        for at in (0..inputs[0].len()).step_by(size) {
            let values = inputs.iter().map(|input| {
                let bytes = input[at..at + size].iter();
                bytes.rfold(0, |bits, byte| bits << 8 | u64::from(*byte))
            });
            let bits = match self {
                Self::I8 | Self::I32 | Self::I64 => integers(reduction, values, |bits| {
                    let spare = 64 - 8 * size;
                    ((bits << spare).cast_signed() >> spare).into()
                }),
                Self::U8 | Self::U32 | Self::U64 => integers(reduction, values, |bits| {
                    (bits & u64::MAX >> (64 - 8 * size)).into()
                }),
                Self::F16 => floats(reduction, values, |b| F16.widen(b), |v| F16.narrow(v)),
                Self::Bf16 => floats(reduction, values, |b| BF16.widen(b), |v| BF16.narrow(v)),
                Self::F32 => floats(
                    reduction,
                    values,
                    |bits| f32::from_bits(bits as u32).into(),
                    |value| (value as f32).to_bits().into(),
                ),
                Self::F64 => floats(reduction, values, f64::from_bits, f64::to_bits),
            };
            result.extend_from_slice(&bits.to_le_bytes()[..size]);
        }
        result
    }
}

/// `widen` reads only the element's own bits, which makes sums and products wrap.
fn integers(
    reduction: Reduction,
    values: impl ExactSizeIterator<Item = u64>,
    widen: impl Fn(u64) -> i128,
) -> u64 {
    let ranks = values.len() as i128;
    let combined = values.map(&widen).reduce(|a, b| match reduction {
        Reduction::Sum | Reduction::Avg => a + b,
        Reduction::Prod => a.wrapping_mul(b),
        Reduction::Max => a.max(b),
        Reduction::Min => a.min(b),
    });
    let bits = combined.expect("there is a rank") as u64;
    match reduction {
        Reduction::Avg => (widen(bits) / ranks) as u64,
        _ => bits,
    }
}

/// Each step is rounded to the element's type, and so is the factor of an average.
fn floats(
    reduction: Reduction,
    values: impl ExactSizeIterator<Item = u64>,
    widen: impl Fn(u64) -> f64,
    narrow: impl Fn(f64) -> u64,
) -> u64 {
    let round = |value| widen(narrow(value));
    let factor = (reduction == Reduction::Avg).then(|| round(1.0 / values.len() as f64));
    let combined = values
        .map(&widen)
        .map(|value| factor.map_or(value, |factor| round(value * factor)))
        .reduce(|a, b| match reduction {
            Reduction::Sum | Reduction::Avg => round(a + b),
            Reduction::Prod => round(a * b),
            Reduction::Max => a.max(b),
            Reduction::Min => a.min(b),
        });
    narrow(combined.expect("there is a rank"))
}

/// A floating-point format of 16 bits.
#[derive(Clone, Copy)]
struct Short {
    fraction_bits: i32,
}

impl Short {
    const SIGN: u64 = 0x8000;

    fn bias(self) -> i32 {
        (1 << (14 - self.fraction_bits)) - 1
    }

    fn infinity(self) -> u64 {
        (2 * self.bias() as u64 + 1) << self.fraction_bits
    }

    fn widen(self, bits: u64) -> f64 {
        let unsigned = bits & !Self::SIGN;
        let magnitude = if unsigned > self.infinity() {
            f64::NAN
        } else if unsigned == self.infinity() {
            f64::INFINITY
        } else {
            // Subnormal numbers have the spacing of the smallest normal ones.
            let field = (unsigned >> self.fraction_bits).max(1);
            let steps = unsigned - ((field - 1) << self.fraction_bits);
            steps as f64 * 2f64.powi(field as i32 - self.bias() - self.fraction_bits)
        };
        if bits == unsigned {
            magnitude
        } else {
            -magnitude
        }
    }

    /// Rounds to the nearest value, and a tie to the even one.
    fn narrow(self, value: f64) -> u64 {
        if value.is_nan() {
            return Self::SIGN - 1;
        }
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let exponent = exponent.clamp(1 - self.bias(), self.bias());
        let steps = (value.abs() * 2f64.powi(self.fraction_bits - exponent)).round_ties_even();
        // The leading bit of `steps` carries into the exponent's field.
        let base = ((exponent + self.bias() - 1) as u64) << self.fraction_bits;
        let unsigned = base.saturating_add(steps as u64).min(self.infinity());
        unsigned | (Self::SIGN * u64::from(value.is_sign_negative()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_float_survives_widening() {
        for (format, bits) in (0..=0xffff).flat_map(|bits| [(F16, bits), (BF16, bits)]) {
            let value = format.widen(bits);
            let expected = if value.is_nan() { 0x7fff } else { bits };
            assert_eq!(format.narrow(value), expected);
        }
        for bits in (0..=0xffff).filter(|bits| !BF16.widen(*bits).is_nan()) {
            let single = f32::from_bits((bits as u32) << 16);
            assert_eq!(BF16.widen(bits), f64::from(single));
        }
    }

    #[test]
    fn a_half_rounds_to_even_and_overflows_to_infinity() {
        let values = [2049.0, 2051.0, 65519.0, 65520.0, -1e30, 2f64.powi(-25)];
        let expected = [0x6800, 0x6802, 0x7bff, 0x7c00, 0xfc00, 0];
        assert_eq!(values.map(|value| F16.narrow(value)), expected);
    }
}
