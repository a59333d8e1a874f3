//! Reductions on the CPU. Integers wrap, and the minimum and maximum of floats ignore a NaN, as in NCCL.

use half::{bf16, f16};

use super::signature::{DataType, Operator};

trait Number: bytemuck::Pod {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn least(self, other: Self) -> Self;
    fn most(self, other: Self) -> Self;
    fn divided_by(self, divisor: f64) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            fn product(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn least(self, other: Self) -> Self { self.min(other) }
            fn most(self, other: Self) -> Self { self.max(other) }
            fn divided_by(self, divisor: f64) -> Self { (i128::from(self) / divisor as i128) as Self }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! floats {
    ($($type:ty: $narrow:expr),*) => {$(
        impl Number for $type {
            fn sum(self, other: Self) -> Self { self + other }
            fn product(self, other: Self) -> Self { self * other }
            fn least(self, other: Self) -> Self { if other < self || self.is_nan() { other } else { self } }
            fn most(self, other: Self) -> Self { if other > self || self.is_nan() { other } else { self } }
            fn divided_by(self, divisor: f64) -> Self { $narrow(f64::from(self) / divisor) }
        }
    )*};
}

floats!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |wide| wide as f32, f64: |wide| wide);

/// Calls a generic function for the Rust type of a [`DataType`].
macro_rules! typed {
    ($data:expr, $function:ident($($argument:expr),*)) => {
        match $data {
            DataType::I8 => $function::<i8>($($argument),*),
            DataType::U8 => $function::<u8>($($argument),*),
            DataType::I16 => $function::<i16>($($argument),*),
            DataType::U16 => $function::<u16>($($argument),*),
            DataType::I32 => $function::<i32>($($argument),*),
            DataType::U32 => $function::<u32>($($argument),*),
            DataType::I64 => $function::<i64>($($argument),*),
            DataType::U64 => $function::<u64>($($argument),*),
            DataType::F16 => $function::<f16>($($argument),*),
            DataType::Bf16 => $function::<bf16>($($argument),*),
            DataType::F32 => $function::<f32>($($argument),*),
            DataType::F64 => $function::<f64>($($argument),*),
            DataType::Opaque(_) => unreachable!("only numbers are reduced"),
        }
    };
}

/// A reduction over so many ranks. Each rank's input is [prepared](Self::prepare), they are
/// [folded](Self::fold) together in any order, and the result is [finished](Self::finish).
///
/// All bytes are aligned for the type.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    pub(super) data: DataType,
    pub(super) operator: Operator,
    pub(super) ranks: usize,
}

impl Reduction {
    /// What each input is divided by. A sum of f16 overflows where their average does not, and a power
    /// of two loses no digits.
    fn early_divisor(self) -> usize {
        match (self.operator, self.data) {
            (Operator::Average, DataType::F16) => self.ranks.next_power_of_two(),
            _ => 1,
        }
    }

    pub(super) fn needs_preparing(self) -> bool {
        self.early_divisor() > 1
    }

    pub(super) fn prepare(self, input: &mut [u8]) {
        if self.needs_preparing() {
            typed!(self.data, divide(input, self.early_divisor() as f64));
        }
    }

    pub(super) fn fold(self, total: &mut [u8], input: &[u8]) {
        typed!(self.data, fold(self.operator, total, input));
    }

    pub(super) fn finish(self, total: &mut [u8]) {
        if self.operator == Operator::Average {
            let divisor = self.ranks as f64 / self.early_divisor() as f64;
            typed!(self.data, divide(total, divisor));
        }
    }
}

fn fold<T: Number>(operator: Operator, total: &mut [u8], input: &[u8]) {
    fn by<T: Number>(combine: impl Fn(T, T) -> T, total: &mut [u8], input: &[u8]) {
        let (total, input): (&mut [T], &[T]) =
            (bytemuck::cast_slice_mut(total), bytemuck::cast_slice(input));
        for (total, input) in total.iter_mut().zip(input) {
            *total = combine(*total, *input);
        }
    }
    match operator {
        Operator::Sum | Operator::Average => by(T::sum, total, input),
        Operator::Product => by(T::product, total, input),
        Operator::Min => by(T::least, total, input),
        Operator::Max => by(T::most, total, input),
    }
}

fn divide<T: Number>(bytes: &mut [u8], divisor: f64) {
    for number in bytemuck::cast_slice_mut::<u8, T>(bytes) {
        *number = number.divided_by(divisor);
    }
}
