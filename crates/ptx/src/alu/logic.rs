//! Logic on bits and on predicates, and shifts.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::operation::{Mode, Operation, Syntax, with_mode};
use crate::error::{Error, Result};
use crate::form::Type::{B16, B32, B64, Pred, S16, S32, S64, U16, U32, U64};
use crate::lanes::{LaneFn, Lanes, by_lane, mask_of};

/// How a result is combined with a predicate, in `setp`, `set` and `lop3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(super) enum Combine {
    /// The instruction has no such predicate.
    None,
    And,
    Or,
    Xor,
}

impl Combine {
    pub(super) const MODIFIERS: [(&str, Self); 3] =
        [("and", Self::And), ("or", Self::Or), ("xor", Self::Xor)];

    /// Combines the mask `result` with the predicate that is operand number `operand`.
    pub(super) fn apply(self, result: u32, lanes: Lanes<'_>, operand: usize) -> u32 {
        match self {
            Self::None => result,
            Self::And => result & lanes.predicate(operand),
            Self::Or => result | lanes.predicate(operand),
            Self::Xor => result ^ lanes.predicate(operand),
        }
    }
}

/// Decodes `and`, `or`, `xor` or `not`.
pub(super) fn decode_bitwise(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let ty = syntax.take_type(&[Pred, B16, B32, B64])?;
    macro_rules! binary {
        ($operator:tt) => {
            match ty {
                Pred => LaneFn::new(|lanes| {
                    lanes.set_predicate(0, lanes.predicate(1) $operator lanes.predicate(2));
                }),
                B64 => LaneFn::binary(|a: u64, b: u64| a $operator b),
                _ => LaneFn::binary(|a: u32, b: u32| a $operator b),
            }
        };
    }
    let (function, sources) = match (syntax.opcode, ty) {
        ("and", _) => (binary!(&), 2),
        ("or", _) => (binary!(|), 2),
        ("xor", _) => (binary!(^), 2),
        (_, Pred) => (
            LaneFn::new(|lanes| lanes.set_predicate(0, !lanes.predicate(1))),
            1,
        ),
        (_, B64) => (LaneFn::unary(|a: u64| !a), 1),
        _ => (LaneFn::unary(|a: u32| !a), 1),
    };
    Ok(Operation::uniform(function, ty, sources))
}

pub(super) fn decode_cnot(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let ty = syntax.take_type(&[B16, B32, B64])?;
    let unused_bits = (64 - ty.bits()) as u8;
    Ok(Operation::scalar(
        ty,
        &[ty],
        unused_bits,
        |unused_bits, [a, ..]| (a << unused_bits == 0).into(),
    ))
}

pub(super) fn decode_lop3(syntax: &mut Syntax<'_>) -> Result<Operation> {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Lop3 {
        table: u8,
        combine: Combine,
    }
    syntax.take_type(&[B32])?;
    let combine = syntax
        .modifiers
        .choose(&Combine::MODIFIERS[..2])
        .unwrap_or(Combine::None);
    let predicates = usize::from(combine != Combine::None);
    let table = (syntax.operands.get(4 + predicates))
        .and_then(|table| u8::try_from(table.immediate?).ok())
        .ok_or_else(|| Error::malformed("its table must be a constant from 0 to 255"))?;
    let function = LaneFn::new(
        #[inline(always)]
        |lanes| {
            let Lop3 { table, combine } = Mode::of(lanes);
            let first = 1 + usize::from(combine != Combine::None);
            let (a, b, c) = (lanes.get(first), lanes.get(first + 1), lanes.get(first + 2));
            let select = |by: u32, set: u32, clear: u32| by & set | !by & clear;
            let entry = |index: u8| u32::from(table >> index & 1).wrapping_neg();
            let d = by_lane(|lane| {
                let by_c = |index| select(c[lane], entry(index + 1), entry(index));
                let by_b = |index| select(b[lane], by_c(index + 2), by_c(index));
                select(a[lane], by_b(4), by_b(0))
            });
            if combine != Combine::None {
                lanes.set_predicate(1, combine.apply(mask_of(|lane| d[lane] != 0), lanes, 6));
            }
            lanes.set(0, d);
        },
    );
    let (destinations, sources) = ([B32, Pred], [B32, B32, B32, B32, Pred]);
    let operation = Operation::new(
        function,
        &destinations[..1 + predicates],
        &sources[..4 + predicates],
    );
    Ok(operation.with(Lop3 { table, combine }))
}

/// Decodes `shl` or `shr`. A count beyond the width shifts every bit out.
pub(super) fn decode_shift(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let is_left = syntax.opcode == "shl";
    let types = [B16, B32, B64, U16, U32, U64, S16, S32, S64];
    let ty = syntax.take_type(if is_left { &types[..3] } else { &types })?;
    let function = match (is_left, ty) {
        (true, B64) => LaneFn::binary(u64::unbounded_shl),
        (true, _) => LaneFn::binary(u32::unbounded_shl),
        (_, B16 | U16) => LaneFn::binary(|a: u16, count| u32::from(a).unbounded_shr(count)),
        (_, B32 | U32) => LaneFn::binary(u32::unbounded_shr),
        (_, B64 | U64) => LaneFn::binary(u64::unbounded_shr),
        (_, S16) => LaneFn::binary(|a: i16, count: u32| i32::from(a) >> count.min(31)),
        (_, S32) => LaneFn::binary(|a: i32, count: u32| a >> count.min(31)),
        _ => LaneFn::binary(|a: i64, count: u32| a >> count.min(63)),
    };
    Ok(Operation::new(function, &[ty], &[ty, U32]))
}

/// Decodes `shf`, which shifts the pair of words `b:a`.
pub(super) fn decode_funnel_shift(syntax: &mut Syntax<'_>) -> Result<Operation> {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Funnel {
        is_left: bool,
        clamp: bool,
    }
    syntax.take_type(&[B32])?;
    let is_left = syntax.require(&[("l", true), ("r", false)])?;
    let mode = Funnel {
        is_left,
        clamp: syntax.take_clamp()?,
    };
    let function = with_mode(
        #[inline(always)]
        |mode: Funnel, [a, b, count]: [u32; 3]| {
            let count = if mode.clamp {
                count.min(32)
            } else {
                count % 32
            };
            let right = if mode.is_left { 32 - count } else { count };
            b.unbounded_shl(32 - right) | a.unbounded_shr(right)
        },
    );
    Ok(Operation::new(function, &[B32], &[B32, B32, U32]).with(mode))
}
