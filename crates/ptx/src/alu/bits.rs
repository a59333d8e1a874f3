//! Counting, finding and moving the bits and bytes within a register.

use super::operation::{Operation, Syntax, with_mode};
use super::width::Width;
use crate::error::Result;
use crate::form::Type::{B32, B64, S32, S64, U32, U64};
use crate::lanes::LaneFn;

/// What `bfind` and `fns` give when there is no such bit.
const NOT_FOUND: u64 = u32::MAX as u64;

/// Decodes `popc`, `clz`, `brev`, `bfind`, `fns`, `bfe`, `bfi`, `szext` or `bmsk`.
pub(super) fn decode(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let ty = syntax.take_type(match syntax.opcode {
        "bfind" | "bfe" => &[U32, S32, U64, S64],
        "szext" => &[U32, S32],
        "fns" | "bmsk" => &[B32],
        _ => &[B32, B64],
    })?;
    let width = Width::of(ty);
    Ok(match syntax.opcode {
        "popc" => Operation::scalar(U32, &[ty], (), |(), [a, ..]| a.count_ones().into()),
        "clz" => Operation::scalar(U32, &[ty], width, |width, [a, ..]| {
            u64::from(a.leading_zeros()) + u64::from(width.bits) - 64
        }),
        "brev" => Operation::scalar(ty, &[ty], width, |width, [a, ..]| {
            a.reverse_bits() >> (64 - width.bits)
        }),
        "bfind" if syntax.modifiers.take("shiftamt") => {
            Operation::scalar(U32, &[ty], width, |width, [a, ..]| {
                highest_bit(width, a).map_or(NOT_FOUND, |bit| u64::from(width.bits) - 1 - bit)
            })
        }
        "bfind" => Operation::scalar(U32, &[ty], width, |width, [a, ..]| {
            highest_bit(width, a).unwrap_or(NOT_FOUND)
        }),
        "fns" => Operation::scalar(B32, &[B32, U32, S32], (), |(), [mask, base, offset, _]| {
            nth_set_bit(mask, base, offset as i32).unwrap_or(NOT_FOUND)
        }),
        "bfe" if ty == U32 => {
            let function = LaneFn::ternary(|a: u32, start: u8, length: u8| {
                a.unbounded_shr(start.into()) & low_bits(length.into())
            });
            Operation::uniform(function, U32, 3)
        }
        "bfe" => Operation::scalar(ty, &[ty, U32, U32], width, extract),
        "bfi" if ty == B32 => {
            let function = with_mode(|(), [a, b, start, length]: [u32; 4]| {
                let field = low_bits(length & 0xff).unbounded_shl(start & 0xff);
                a.wrapping_shl(start) & field | b & !field
            });
            Operation::new(function, &[ty], &[ty, ty, U32, U32])
        }
        // As in `extract`, the 64-bit form uses every bit of its start and its length.
        "bfi" => Operation::scalar(ty, &[ty, ty, U32, U32], (), |(), [a, b, start, length]| {
            let field = (!u64::MAX.unbounded_shl(length as u32)).unbounded_shl(start as u32);
            a.wrapping_shl(start as u32) & field | b & !field
        }),
        "szext" => {
            let mode = [syntax.take_clamp()?, ty == S32].map(u8::from);
            Operation::scalar(
                ty,
                &[ty, U32],
                mode,
                |[clamp, is_signed], [a, bits, ..]| match limit(bits, clamp != 0) {
                    0 => 0,
                    bits => Width::new(bits, is_signed != 0).extend(a),
                },
            )
        }
        _ => Operation::scalar(
            ty,
            &[U32; 2],
            syntax.take_clamp()?,
            |clamp, [start, length, ..]| {
                u64::from(low_bits(limit(length, clamp))) << limit(start, clamp)
            },
        ),
    })
}

/// Returns a word with its `count` lowest bits set.
#[inline(always)]
fn low_bits(count: u32) -> u32 {
    !u32::MAX.unbounded_shl(count)
}

/// Applies `.clamp` or `.wrap` to a number of bits.
fn limit(bits: u64, clamp: bool) -> u32 {
    (if clamp { bits.min(32) } else { bits % 32 }) as u32
}

/// Returns the position of the highest bit that differs from the sign.
fn highest_bit(width: Width, a: u64) -> Option<u64> {
    let value = width.value(a);
    (if value < 0 { !value } else { value })
        .checked_ilog2()
        .map(u64::from)
}

/// Searches from bit `base`, upwards for a positive `offset` and downwards for a negative one.
fn nth_set_bit(mask: u64, base: u64, offset: i32) -> Option<u64> {
    let bits = (0..32).filter(|bit| mask >> bit & 1 != 0);
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    match offset {
        0 => bits.into_iter().find(|&bit| bit == base),
        1.. => bits.filter(|&bit| bit >= base).nth(skipped),
        _ => bits.filter(|&bit| bit <= base).nth_back(skipped),
    }
}

/// The ISA takes the start and the length modulo 256, but a GPU does so only for 32-bit types.
fn extract(width: Width, [a, start, length, _]: [u64; 4]) -> u64 {
    let used = if width.bits == 32 { 0xff } else { u64::MAX };
    let shifted = (width.value(a) >> (start & used).min(64)) as u64;
    match (length & used).min(64) {
        0 => 0,
        length => Width::new(length as u32, width.is_signed).extend(shifted),
    }
}

/// For each mode of `prmt`, the general selectors that the two low bits of `c` choose between.
const PERMUTATIONS: [(&str, [u16; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

pub(super) fn decode_prmt(syntax: &mut Syntax<'_>) -> Result<Operation> {
    syntax.take_type(&[B32])?;
    let index_of = |name| PERMUTATIONS.iter().position(|entry| entry.0 == name);
    Ok(match syntax.modifiers.take_with(index_of) {
        Some(index) => Operation::scalar(B32, &[B32; 3], index as u8, |index, [a, b, c, _]| {
            let selectors = PERMUTATIONS[usize::from(index)].1[c as usize % 4];
            permute(a as u32, b as u32, selectors.into()).into()
        }),
        None => Operation::uniform(LaneFn::ternary(permute), B32, 3),
    })
}

/// Each nibble of `selectors` picks a byte of `b:a`, or with its top bit set, that byte's sign.
#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u32 {
    let mut result = 0;
    for place in 0..4 {
        let selector = selectors >> (4 * place);
        let word = if selector & 4 == 0 { a } else { b };
        let at_top = (word << (8 * (!selector & 3))) as i32;
        let byte = at_top >> if selector & 8 == 0 { 24 } else { 31 };
        result |= (byte as u32 & 0xff) << (8 * place);
    }
    result
}
