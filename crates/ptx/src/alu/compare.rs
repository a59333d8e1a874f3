//! Comparison and selection: `setp`, `set`, `testp`, `selp` and `slct`.

use std::num::FpCategory;

use bytemuck::{CheckedBitPattern, NoUninit};

use super::format::{Format, shifts};
use super::logic::Combine;
use super::operation::{Mode, Operation, Syntax, wrong_type};
use crate::error::Result;
use crate::form::Type::{
    self, B16, B32, B64, Bf16, Bf16x2, F16, F16x2, F32, F64, Pred, S16, S32, S64, U16, U32, U64,
};
use crate::lanes::{Lane, LaneFn, Lanes, WARP, by_lane, mask_of};

// A relation is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// Untyped bits have the first 2 relations, signed integers the first 6, and unsigned ones all.
pub(super) const INTEGER_RELATIONS: [(&str, u8); 10] = [
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
];

/// Floats have these, and the relations of signed integers.
const FLOAT_RELATIONS: [(&str, u8); 8] = [
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

/// Returns whether one of [`INTEGER_RELATIONS`] holds.
pub(super) fn holds(relation: u8, a: i128, b: i128) -> bool {
    relation & [LESS, EQUAL, GREATER][(a.cmp(&b) as i8 + 1) as usize] != 0
}

/// The types that `selp` and `slct` move. They can all be compared too.
const SELECTABLE: [Type; 11] = [B16, B32, B64, U16, U32, U64, S16, S32, S64, F32, F64];

#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Comparison {
    /// The outcomes to test for, never with [`UNORDERED`]. With [`NEGATE`], the result is negated.
    outcomes: u8,
    ftz: bool,
    combine: Combine,
    /// The number of destinations.
    destinations: u8,
    source: Type,
    result: Type,
}

/// Marks a relation that is tested as its complement.
const NEGATE: u8 = 16;

/// Decodes `setp` or `set`.
pub(super) fn decode(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let result = match syntax.opcode {
        "setp" => Pred,
        _ => syntax.take_type(&[U16, S16, U32, S32, F32, F16, Bf16, F16x2, Bf16x2])?,
    };
    let source = syntax.modifiers.take_type()?;
    let is_valid = match source {
        F16 => matches!(result, Pred | U16 | S16 | U32 | S32 | F16 | Bf16),
        Bf16 => matches!(result, Pred | U16 | S16 | U32 | S32 | Bf16),
        F16x2 | Bf16x2 => matches!(result, Pred | U32 | S32) || result == source,
        _ => SELECTABLE.contains(&source) && matches!(result, Pred | U32 | S32 | F32 | F16 | Bf16),
    };
    if !is_valid {
        return Err(wrong_type(source));
    }

    let is_float = source == F64 || Format::of(source).is_some();
    let relation = match source {
        B16 | B32 | B64 => syntax.require(&INTEGER_RELATIONS[..2])?,
        U16 | U32 | U64 => syntax.require(&INTEGER_RELATIONS)?,
        _ => match is_float
            .then(|| syntax.modifiers.choose(&FLOAT_RELATIONS))
            .flatten()
        {
            Some(relation) => relation,
            None => syntax.require(&INTEGER_RELATIONS[..6])?,
        },
    };
    // Any relation between integers is one test, or the negation of one.
    let negate = if is_float {
        relation & UNORDERED != 0
    } else {
        relation.count_ones() == 2
    };
    let combine = syntax
        .modifiers
        .choose(&Combine::MODIFIERS)
        .unwrap_or(Combine::None);
    let destinations = match (result, source) {
        (Pred, F16x2 | Bf16x2) => 2,
        (Pred, _) => syntax.destinations.clamp(1, 2),
        _ => 1,
    };
    let comparison = Comparison {
        outcomes: if negate {
            NEGATE | !relation & (LESS | EQUAL | GREATER)
        } else {
            relation
        },
        ftz: matches!(source, F32 | F16 | F16x2) && syntax.modifiers.take("ftz"),
        combine,
        destinations: destinations as u8,
        source,
        result,
    };
    let function = match source {
        B16 | U16 => natively::<u16>(comparison),
        B32 | U32 => natively::<u32>(comparison),
        B64 | U64 => natively::<u64>(comparison),
        S16 => natively::<i16>(comparison),
        S32 => natively::<i32>(comparison),
        S64 => natively::<i64>(comparison),
        F32 if !comparison.ftz => natively::<f32>(comparison),
        F64 => natively::<f64>(comparison),
        _ => LaneFn::new(compare_by_format),
    };
    let sources = &[source, source, Pred][..2 + usize::from(combine != Combine::None)];
    Ok(Operation::new(function, &[result; 2][..destinations], sources).with(comparison))
}

/// Makes the function for a type that the CPU compares.
fn natively<T: Lane + PartialOrd>(comparison: Comparison) -> LaneFn {
    /// Makes the function of the usual `setp`, which is one test and sets one predicate.
    fn plain<T: Lane>(test: impl Fn(T, T) -> bool + Copy) -> LaneFn {
        LaneFn::new(
            #[inline(always)]
            move |lanes| {
                let (a, b) = (lanes.get(1), lanes.get(2));
                let mask = mask_of(|lane| test(a[lane], b[lane]));
                // `outcomes` is the first byte of the mode.
                lanes.set_predicate(
                    0,
                    if u8::of(lanes) & NEGATE != 0 {
                        !mask
                    } else {
                        mask
                    },
                );
            },
        )
    }
    let Comparison {
        result,
        destinations,
        combine,
        outcomes,
        ..
    } = comparison;
    match (result, destinations, combine, outcomes & !NEGATE) {
        (Pred, 1, Combine::None, LESS) => plain::<T>(|a, b| a < b),
        (Pred, 1, Combine::None, EQUAL) => plain::<T>(|a, b| a == b),
        (Pred, 1, Combine::None, GREATER) => plain::<T>(|a, b| a > b),
        _ => LaneFn::new(
            #[inline(always)]
            |lanes| {
                let comparison = Comparison::of(lanes);
                let first = usize::from(comparison.destinations);
                let mask = comparison.test::<T>(lanes.get(first), lanes.get(first + 1));
                comparison.write(lanes, mask, None);
            },
        ),
    }
}

/// Compares 16-bit floats, pairs of them, or `f32` with `.ftz`.
#[inline(always)]
fn compare_by_format(lanes: Lanes<'_>) {
    let comparison = Comparison::of(lanes);
    let format = Format::of(comparison.source).unwrap_or(Format::F32);
    let first = usize::from(comparison.destinations);
    let words: [[u32; WARP]; 2] = [lanes.get(first), lanes.get(first + 1)];
    let mut masks = [None; 2];
    for &shift in shifts(comparison.source) {
        // Floats are ordered as their signs and magnitudes are, but for NaN.
        let mut keys = [[0; WARP]; 2];
        let mut unordered = 0;
        for (keys, words) in keys.iter_mut().zip(&words) {
            unordered |= mask_of(|lane| format.is_nan(words[lane].wrapping_shr(shift)));
            for (key, word) in keys.iter_mut().zip(words) {
                let bits = format.flush(word.wrapping_shr(shift), comparison.ftz);
                let magnitude = format.magnitude(bits) as i32;
                *key = if bits & format.sign() == 0 {
                    magnitude
                } else {
                    magnitude.wrapping_neg()
                };
            }
        }
        let mask = comparison.test(keys[0], keys[1]);
        let negate = comparison.outcomes & NEGATE != 0;
        masks[usize::from(shift != 0)] = Some(if negate {
            mask | unordered
        } else {
            mask & !unordered
        });
    }
    comparison.write(lanes, masks[0].unwrap_or_default(), masks[1]);
}

impl Comparison {
    #[inline(always)]
    fn test<T: Copy + PartialOrd>(self, a: [T; WARP], b: [T; WARP]) -> u32 {
        let mut mask = 0;
        if self.outcomes & LESS != 0 {
            mask |= mask_of(|lane| a[lane] < b[lane]);
        }
        if self.outcomes & EQUAL != 0 {
            mask |= mask_of(|lane| a[lane] == b[lane]);
        }
        if self.outcomes & GREATER != 0 {
            mask |= mask_of(|lane| a[lane] > b[lane]);
        }
        if self.outcomes & NEGATE != 0 {
            !mask
        } else {
            mask
        }
    }

    /// Writes the results of a comparison. `upper` is that of the upper halves of a packed type.
    #[inline(never)]
    fn write(self, lanes: Lanes<'_>, lower: u32, upper: Option<u32>) {
        let combine = |mask| {
            self.combine
                .apply(mask, lanes, usize::from(self.destinations) + 2)
        };
        let (first, second) = (combine(lower), combine(upper.unwrap_or(!lower)));
        if self.result == Pred {
            lanes.set_predicate(0, first);
            if self.destinations == 2 {
                lanes.set_predicate(1, second);
            }
            return;
        }
        let truth = Format::of(self.result).map_or(u32::MAX, Format::one);
        let (low, high) = if upper.is_some() {
            (truth & 0xffff, truth << 16)
        } else {
            (truth, 0)
        };
        let if_set = |mask: u32, lane: usize, value| if mask & 1 << lane != 0 { value } else { 0 };
        lanes.set(
            0,
            by_lane(|lane| if_set(first, lane, low) | if_set(second, lane, high)),
        );
    }
}

pub(super) fn decode_testp(syntax: &mut Syntax<'_>) -> Result<Operation> {
    const NAN: u8 = 1;
    const INFINITE: u8 = 2;
    const SUBNORMAL: u8 = 4;
    /// The ISA counts zero as normal.
    const NORMAL: u8 = 8;
    fn class_is<T: Lane>(classify: impl Fn(T) -> FpCategory + Copy) -> LaneFn {
        LaneFn::new(move |lanes| {
            let (classes, a) = (u8::of(lanes), lanes.get(1));
            let class = |lane: usize| match classify(a[lane]) {
                FpCategory::Nan => NAN,
                FpCategory::Infinite => INFINITE,
                FpCategory::Subnormal => SUBNORMAL,
                FpCategory::Zero | FpCategory::Normal => NORMAL,
            };
            lanes.set_predicate(0, mask_of(|lane| class(lane) & classes != 0));
        })
    }
    let ty = syntax.take_type(&[F32, F64])?;
    let classes = syntax.require(&[
        ("finite", NORMAL | SUBNORMAL),
        ("infinite", INFINITE),
        ("number", !NAN),
        ("notanumber", NAN),
        ("normal", NORMAL),
        ("subnormal", SUBNORMAL),
    ])?;
    let function = if ty == F32 {
        class_is(f32::classify)
    } else {
        class_is(f64::classify)
    };
    Ok(Operation::new(function, &[Pred], &[ty]).with(classes))
}

pub(super) fn decode_selp(syntax: &mut Syntax<'_>) -> Result<Operation> {
    fn selp<T: Lane>() -> LaneFn {
        LaneFn::new(
            #[inline(always)]
            |lanes| {
                let (a, b, mask) = (lanes.get::<T>(1), lanes.get::<T>(2), lanes.predicate(3));
                let pick = |lane: usize| {
                    std::hint::select_unpredictable(mask & 1 << lane != 0, a[lane], b[lane])
                };
                lanes.set(0, by_lane(pick));
            },
        )
    }
    let ty = syntax.take_type(&SELECTABLE)?;
    let function = if ty.bits() == 64 {
        selp::<u64>()
    } else {
        selp::<u32>()
    };
    Ok(Operation::new(function, &[ty], &[ty, ty, Pred]))
}

pub(super) fn decode_slct(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let ty = syntax.take_type(&SELECTABLE)?;
    Ok(match syntax.take_type(&[S32, F32])? {
        S32 => Operation::scalar(
            ty,
            &[ty, ty, S32],
            (),
            |(), [a, b, c, _]| {
                if c as i32 >= 0 { a } else { b }
            },
        ),
        _ => {
            let ftz = syntax.modifiers.take("ftz");
            Operation::scalar(ty, &[ty, ty, F32], ftz, |ftz, [a, b, c, _]| {
                if f32::from_bits(Format::F32.flush(c as u32, ftz)) >= 0.0 {
                    a
                } else {
                    b
                }
            })
        }
    })
}
