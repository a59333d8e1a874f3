//! Integer arithmetic, with and without the carry flag.
//!
//! A read ignores the bits above its type. So where the low bits of a result depend only on the low
//! bits of the sources, the 32-bit function serves the 16-bit types too.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::operation::{Mode, Operation, Syntax, get_bits, set_bits, with_mode, wrong_type};
use super::width::{Width, low_word};
use crate::error::Result;
use crate::form::Type::{self, Carry, S16, S16x2, S32, S64, U16, U16x2, U32, U64};
use crate::lanes::{LaneFn, Lanes, WARP, each};

/// Decodes an arithmetic instruction whose type, already taken, is not floating-point.
pub(super) fn decode(syntax: &mut Syntax<'_>, ty: Type) -> Result<Operation> {
    let opcode = syntax.opcode;
    if matches!((opcode, ty), ("add" | "min" | "max", U16x2 | S16x2)) {
        return Ok(packed(syntax, ty));
    }
    if !matches!(ty, U16 | S16 | U32 | S32 | U64 | S64) {
        return Err(wrong_type(ty));
    }
    let may_carry = ty.bits() >= 32 && matches!(opcode, "add" | "sub" | "mad");
    let carry_in = ty.bits() >= 32 && matches!(opcode, "addc" | "subc" | "madc");
    let carry_out = (may_carry || carry_in) && syntax.modifiers.take("cc");
    if carry_in || carry_out {
        return with_carry(syntax, ty, carry_in, carry_out);
    }

    let width = Width::of(ty);
    let is_wide = ty.bits() == 64;
    let mut take_if_s32 = |name| ty == S32 && syntax.modifiers.take(name);
    let binary = |function| Operation::uniform(function, ty, 2);
    Ok(match opcode {
        "add" if take_if_s32("sat") => binary(LaneFn::binary(i32::saturating_add)),
        "add" if is_wide => binary(LaneFn::binary(u64::wrapping_add)),
        "add" => binary(LaneFn::binary(u32::wrapping_add)),
        "sub" if take_if_s32("sat") => binary(LaneFn::binary(i32::saturating_sub)),
        "sub" if is_wide => binary(LaneFn::binary(u64::wrapping_sub)),
        "sub" => binary(LaneFn::binary(u32::wrapping_sub)),
        "mul" | "mad" => multiply(syntax, ty)?,
        "mul24" | "mad24" if ty.bits() == 32 => multiply_24(syntax, ty)?,
        "div" | "rem" => divide(ty, opcode == "rem"),
        "min" | "max" => extreme(ty, opcode == "max", take_if_s32("relu")),
        "sad" => Operation::scalar(ty, &[ty; 3], width, |width, [a, b, c, _]| {
            c.wrapping_add(width.value(a).abs_diff(width.value(b)) as u64)
        }),
        "abs" | "neg" if ty.is_signed() => {
            let function = match (opcode, ty) {
                ("abs", S16) => LaneFn::unary(i16::wrapping_abs),
                ("abs", S32) => LaneFn::unary(i32::wrapping_abs),
                ("abs", _) => LaneFn::unary(i64::wrapping_abs),
                (_, S64) => LaneFn::unary(i64::wrapping_neg),
                _ => LaneFn::unary(i32::wrapping_neg),
            };
            Operation::uniform(function, ty, 1)
        }
        _ => return Err(wrong_type(ty)),
    })
}

fn extreme(ty: Type, is_max: bool, relu: bool) -> Operation {
    macro_rules! of {
        ($int:ty) => {
            if is_max {
                LaneFn::binary(<$int>::max)
            } else {
                LaneFn::binary(<$int>::min)
            }
        };
    }
    let function = match ty {
        _ if relu => {
            return Operation::scalar(ty, &[ty; 2], is_max, |is_max, [a, b, ..]| {
                let (a, b) = (a as i32, b as i32);
                (if is_max { a.max(b) } else { a.min(b) }).max(0) as u64
            });
        }
        U16 => of!(u16),
        S16 => of!(i16),
        U32 => of!(u32),
        S32 => of!(i32),
        U64 => of!(u64),
        _ => of!(i64),
    };
    Operation::uniform(function, ty, 2)
}

/// Decodes `add`, `min` or `max` of two 16-bit halves.
fn packed(syntax: &mut Syntax<'_>, ty: Type) -> Operation {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Packed {
        half: Width,
        is_add: bool,
        is_max: bool,
        relu: bool,
    }
    let is_add = syntax.opcode == "add";
    let mode = Packed {
        half: Width::new(16, ty == S16x2),
        is_add,
        is_max: syntax.opcode == "max",
        relu: ty == S16x2 && !is_add && syntax.modifiers.take("relu"),
    };
    Operation::scalar(ty, &[ty; 2], mode, |mode, [a, b, ..]| {
        let half = |shift: u32| {
            let (a, b) = (mode.half.value(a >> shift), mode.half.value(b >> shift));
            let value = match (mode.is_add, mode.is_max) {
                (true, _) => a + b,
                (_, true) => a.max(b),
                _ => a.min(b),
            };
            u64::from(if mode.relu { value.max(0) } else { value } as u16) << shift
        };
        half(0) | half(16)
    })
}

/// The part of a product that is kept.
#[derive(Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Part {
    Low,
    High,
    Whole,
}

const PARTS: [(&str, Part); 3] = [("lo", Part::Low), ("hi", Part::High), ("wide", Part::Whole)];

/// The mode of the rarer forms of `mul` and `mad`. A missing addend is read as 0.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Product {
    factor: Width,
    /// The number of low bits of the product that are dropped.
    shift: u8,
    /// Whether the sum saturates as an `s32`.
    saturate: bool,
}

impl Product {
    fn operation(self, result: Type, sources: &[Type]) -> Operation {
        Operation::scalar(result, sources, self, |mode, [a, b, c, _]| {
            let product = mode.factor.value(a).wrapping_mul(mode.factor.value(b));
            let part = (product >> mode.shift) as u64;
            match mode.saturate {
                true => (part as i32).saturating_add(c as i32) as u64,
                false => part.wrapping_add(c),
            }
        })
    }
}

fn multiply(syntax: &mut Syntax<'_>, ty: Type) -> Result<Operation> {
    let adds = syntax.opcode == "mad";
    let part = syntax.require(&PARTS[..if ty.bits() == 64 { 2 } else { 3 }])?;
    let result = match (part, ty) {
        (Part::Whole, U16) => U32,
        (Part::Whole, S16) => S32,
        (Part::Whole, U32) => U64,
        (Part::Whole, _) => S64,
        _ => ty,
    };
    let sources = &[ty, ty, result][..2 + usize::from(adds)];
    let unsigned = |a: u32, b: u32| u64::from(a) * u64::from(b);
    let signed = |a: i32, b: i32| i64::from(a) * i64::from(b);
    let function = match (adds, part, ty) {
        (false, Part::Low, U64 | S64) => LaneFn::binary(u64::wrapping_mul),
        (false, Part::Low, _) => LaneFn::binary(u32::wrapping_mul),
        (false, Part::High, U32) => LaneFn::binary(move |a, b| (unsigned(a, b) >> 32) as u32),
        (false, Part::High, S32) => LaneFn::binary(move |a, b| (signed(a, b) >> 32) as i32),
        (false, Part::Whole, U16) => LaneFn::binary(|a: u16, b: u16| u32::from(a) * u32::from(b)),
        (false, Part::Whole, S16) => LaneFn::binary(|a: i16, b: i16| i32::from(a) * i32::from(b)),
        (false, Part::Whole, U32) => LaneFn::binary(unsigned),
        (false, Part::Whole, S32) => LaneFn::binary(signed),
        (true, Part::Low, U64 | S64) => {
            LaneFn::ternary(|a: u64, b, c| a.wrapping_mul(b).wrapping_add(c))
        }
        (true, Part::Low, _) => LaneFn::ternary(|a: u32, b, c| a.wrapping_mul(b).wrapping_add(c)),
        (true, Part::Whole, U32) => LaneFn::ternary(move |a, b, c| unsigned(a, b).wrapping_add(c)),
        (true, Part::Whole, S32) => LaneFn::ternary(move |a, b, c| signed(a, b).wrapping_add(c)),
        _ => {
            let factor = Width::of(ty);
            let shift = if part == Part::High { factor.bits } else { 0 };
            let saturate = ty == S32 && syntax.modifiers.take("sat");
            return Ok(Product {
                factor,
                shift,
                saturate,
            }
            .operation(result, sources));
        }
    };
    Ok(Operation::new(function, &[result], sources))
}

fn multiply_24(syntax: &mut Syntax<'_>, ty: Type) -> Result<Operation> {
    let adds = syntax.opcode == "mad24";
    let is_high = syntax.require(&PARTS[..2])? == Part::High;
    let product = Product {
        factor: Width::new(24, ty.is_signed()),
        shift: if is_high { 16 } else { 0 },
        saturate: adds && is_high && ty == S32 && syntax.modifiers.take("sat"),
    };
    Ok(product.operation(ty, &[ty; 3][..2 + usize::from(adds)]))
}

/// Decodes `div` or `rem`. The ISA leaves division by zero to the machine, and a GPU sets every bit
/// of both results.
fn divide(ty: Type, is_remainder: bool) -> Operation {
    // No CPU divides vectors of integers, but a quotient in `f64` has the right integer part.
    macro_rules! through_f64 {
        ($int:ty) => {
            with_mode(
                #[inline(always)]
                |is_remainder: bool, [a, b]: [$int; 2]| {
                    let quotient = low_word((f64::from(a) / f64::from(b)).trunc()) as $int;
                    let remainder = a.wrapping_sub(quotient.wrapping_mul(b));
                    let result = if is_remainder { remainder } else { quotient };
                    if b == 0 { !0 } else { result }
                },
            )
        };
    }
    macro_rules! by_lane {
        ($int:ty) => {
            Operation::scalar(
                ty,
                &[ty; 2],
                is_remainder,
                |is_remainder, [a, b, ..]| match (a as $int, b as $int) {
                    (_, 0) => !0,
                    (a, b) if is_remainder => a.wrapping_rem(b) as u64,
                    (a, b) => a.wrapping_div(b) as u64,
                },
            )
        };
    }
    match ty {
        U32 => Operation::uniform(through_f64!(u32), ty, 2).with(is_remainder),
        S32 => Operation::uniform(through_f64!(i32), ty, 2).with(is_remainder),
        U16 => by_lane!(u16),
        S16 => by_lane!(i16),
        U64 => by_lane!(u64),
        _ => by_lane!(i64),
    }
}

/// The mode of an instruction that reads or writes the carry flag.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Chain {
    width: Width,
    carry_in: bool,
    carry_out: bool,
    subtracts: bool,
    multiplies: bool,
    is_high: bool,
}

fn with_carry(
    syntax: &mut Syntax<'_>,
    ty: Type,
    carry_in: bool,
    carry_out: bool,
) -> Result<Operation> {
    let multiplies = syntax.opcode.starts_with("mad");
    let chain = Chain {
        width: Width::of(ty),
        carry_in,
        carry_out,
        subtracts: syntax.opcode.starts_with("sub"),
        multiplies,
        is_high: multiplies && syntax.require(&PARTS[..2])? == Part::High,
    };
    let function = LaneFn::new(run_chain);
    let mut operation = Operation::uniform(function, ty, 2 + usize::from(multiplies)).with(chain);
    operation.destinations.extend(carry_out.then_some(Carry));
    operation.sources.extend(carry_in.then_some(Carry));
    Ok(operation)
}

/// A GPU subtracts by adding the complement, so its flag is set where there is *no* borrow. That
/// differs from the ISA's text, and shows only in a chain that mixes sums with differences.
#[inline(never)]
fn run_chain(lanes: Lanes<'_>) {
    let chain = Chain::of(lanes);
    let (width, is_wide) = (chain.width, chain.width.bits == 64);
    let first = 1 + usize::from(chain.carry_out);
    let last = first + 1 + usize::from(chain.multiplies);
    let [a, b, c] = [first, first + 1, last].map(|operand| get_bits(lanes, operand, is_wide));
    let carries = match (chain.carry_in, chain.subtracts) {
        (true, _) => lanes.predicate(last + 1),
        (false, true) => !0,
        (false, false) => 0,
    };
    let (mut sums, mut carries_out) = ([0; WARP], 0);
    for lane in each(lanes.mask) {
        let left = match (chain.multiplies, chain.is_high) {
            (true, true) => width.high_product(a[lane], b[lane]),
            (true, false) => a[lane].wrapping_mul(b[lane]),
            (false, _) => a[lane],
        };
        let right = if chain.subtracts { !c[lane] } else { c[lane] };
        let terms = [
            left & width.mask(),
            right & width.mask(),
            u64::from(carries >> lane & 1),
        ];
        let sum: u128 = terms.into_iter().map(u128::from).sum();
        sums[lane] = sum as u64;
        carries_out |= ((sum >> width.bits) as u32) << lane;
    }
    set_bits(lanes, is_wide, sums);
    if chain.carry_out {
        lanes.set_predicate(1, carries_out);
    }
}

/// Decodes `dp4a` or `dp2a`.
pub(super) fn decode_dot_product(syntax: &mut Syntax<'_>) -> Result<Operation> {
    #[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
    #[repr(C)]
    struct Dot {
        a_is_signed: bool,
        b_is_signed: bool,
        /// The position of the first byte of `b` that is used.
        b_shift: u8,
    }
    #[inline(always)]
    fn dot<const TERMS: u32>(mode: Dot, [a, b, c]: [u32; 3]) -> u32 {
        let element = |word: u32, bits: u32, index: u32, is_signed: bool| {
            let sign = u32::from(is_signed) << (bits - 1);
            (word >> (bits * index) & ((1 << bits) - 1) ^ sign).wrapping_sub(sign)
        };
        let mut sum = c;
        for index in 0..TERMS {
            let a = element(a, 32 / TERMS, index, mode.a_is_signed);
            let b = element(
                b.wrapping_shr(mode.b_shift.into()),
                8,
                index,
                mode.b_is_signed,
            );
            sum = sum.wrapping_add(a.wrapping_mul(b));
        }
        sum
    }
    let (a, b) = (
        syntax.take_type(&[U32, S32])?,
        syntax.take_type(&[U32, S32])?,
    );
    let (function, b_shift) = match syntax.opcode {
        "dp4a" => (with_mode(dot::<4>), 0),
        _ => (
            with_mode(dot::<2>),
            syntax.require(&[("lo", 0), ("hi", 16)])?,
        ),
    };
    let mode = Dot {
        a_is_signed: a == S32,
        b_is_signed: b == S32,
        b_shift,
    };
    let sum = if a == U32 { b } else { S32 };
    Ok(Operation::new(function, &[sum], &[a, b, sum]).with(mode))
}
