//! How collectives combine numbers, and which numbers they combine.

use crate::api::memory::buffer::Element;
use crate::collective::Operator;

/// How a reduction combines the ranks' elements.
///
/// The order in which floats are combined, and so their rounding, depends on the engine. Every rank of an
/// all-reduce gets the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Product,
    /// The least. A NaN is ignored, unless every rank has one.
    Min,
    /// The greatest. A NaN is ignored, unless every rank has one.
    Max,
    /// The mean. For integers it is the sum, which wraps, divided by the number of ranks and rounded
    /// towards zero.
    Average,
}

impl ReduceOp {
    pub(super) fn operator(self) -> Operator {
        match self {
            Self::Sum => Operator::Sum,
            Self::Product => Operator::Product,
            Self::Min => Operator::Min,
            Self::Max => Operator::Max,
            Self::Average => Operator::Average,
        }
    }
}

/// An element that collectives can reduce: an integer of 8 to 64 bits, `f32`, `f64`, or `f16` or `bf16` of
/// the `half` crate. NCCL does not reduce `i16` or `u16`.
pub trait Reducible: Element + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! reducible {
    ($($type:ty),*) => {$(
        impl sealed::Sealed for $type {}
        impl Reducible for $type {}
    )*};
}

reducible!(
    i8,
    u8,
    i16,
    u16,
    i32,
    u32,
    i64,
    u64,
    half::f16,
    half::bf16,
    f32,
    f64
);
