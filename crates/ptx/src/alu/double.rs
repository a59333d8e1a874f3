//! Arithmetic in `f64`.
//!
//! The CPU rounds to nearest, and `rustc_apfloat` does the directed modes. Unlike the narrower
//! types, `f64` passes a NaN source on to the result.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round, StatusAnd};

use super::format::Rounding;
use super::operation::{Operation, Syntax, wrong_type};
use crate::error::Result;
use crate::form::Type::F64;
use crate::lanes::LaneFn;

/// What an invalid operation gives on a GPU.
const DEFAULT_NAN: u64 = 0xfff8 << 48;

/// The bit that makes a NaN quiet.
const QUIET: u64 = 1 << 51;

/// Returns `result`. If it is NaN, that is the first NaN among `sources`, made quiet.
#[inline(always)]
pub(super) fn with_nan<const N: usize>(result: f64, sources: [f64; N]) -> f64 {
    let mut nan = DEFAULT_NAN;
    for source in sources.iter().rev() {
        nan = if source.is_nan() {
            source.to_bits() | QUIET
        } else {
            nan
        };
    }
    if result.is_nan() {
        f64::from_bits(nan)
    } else {
        result
    }
}

/// Returns what `add.rn.f64` gives.
#[inline(always)]
pub(crate) fn add_f64(a: f64, b: f64) -> f64 {
    with_nan(a + b, [a, b])
}

/// Returns what `fma.f64` gives with a directed rounding.
pub(crate) fn directed_fma_f64(sources: [f64; 3], rounding: Rounding) -> f64 {
    let [a, b, c] = sources.map(|source| Double::from_bits(source.to_bits().into()));
    let result = a.mul_add_r(b, c, round(rounding)).value;
    with_nan(f64::from_bits(result.to_bits() as u64), sources)
}

/// Decodes an arithmetic instruction whose type, already taken, is `f64`.
pub(super) fn decode(syntax: &mut Syntax<'_>) -> Result<Operation> {
    let opcode = syntax.opcode;
    if opcode == "rsqrt" {
        syntax.require(&[("approx", ())])?;
        if syntax.modifiers.take("ftz") {
            return Ok(Operation::scalar(F64, &[F64], (), |(), [a, ..]| {
                coarse(a, rsqrt)
            }));
        }
    }
    if opcode == "rcp" && syntax.modifiers.take("approx") {
        syntax.require(&[("ftz", ())])?;
        return Ok(Operation::scalar(F64, &[F64], (), |(), [a, ..]| {
            coarse(a, f64::recip)
        }));
    }
    let rounding = match opcode {
        "add" | "sub" | "mul" => syntax.modifiers.choose(&Rounding::MODIFIERS),
        "fma" | "mad" | "div" | "rcp" | "sqrt" => Some(syntax.require(&Rounding::MODIFIERS)?),
        _ => None,
    };
    if let Some(rounding) = rounding.filter(|&rounding| rounding != Rounding::NearestEven) {
        return Ok(directed(opcode, rounding));
    }

    let unary = |function| Operation::uniform(function, F64, 1);
    let binary = |function| Operation::uniform(function, F64, 2);
    Ok(match opcode {
        "add" => binary(LaneFn::binary(add_f64)),
        "sub" => binary(LaneFn::binary(|a, b| with_nan(a - b, [a, b]))),
        "mul" => binary(LaneFn::binary(|a, b| with_nan(a * b, [a, b]))),
        "div" => binary(LaneFn::binary(|a, b| with_nan(a / b, [a, b]))),
        "fma" | "mad" => {
            let function = LaneFn::ternary(|a: f64, b, c| with_nan(a.mul_add(b, c), [a, b, c]));
            Operation::uniform(function, F64, 3)
        }
        "rcp" => unary(LaneFn::unary(|a: f64| with_nan(a.recip(), [a]))),
        "sqrt" => unary(LaneFn::unary(|a: f64| with_nan(a.sqrt(), [a]))),
        "rsqrt" => unary(LaneFn::unary(|a| with_nan(rsqrt(a), [a]))),
        "abs" => unary(LaneFn::unary(|a: f64| if a.is_nan() { a } else { a.abs() })),
        "neg" => unary(LaneFn::unary(|a: f64| if a.is_nan() { a } else { -a })),
        "copysign" => binary(LaneFn::binary(|a, b: f64| b.copysign(a))),
        "min" => binary(LaneFn::binary(extreme::<false>)),
        "max" => binary(LaneFn::binary(extreme::<true>)),
        _ => return Err(wrong_type(F64)),
    })
}

#[inline(always)]
fn rsqrt(a: f64) -> f64 {
    a.sqrt().recip()
}

#[inline(always)]
fn extreme<const IS_MAX: bool>(a: f64, b: f64) -> f64 {
    let takes_a = b.is_nan() | !a.is_nan() & (a.total_cmp(&b).is_gt() == IS_MAX);
    with_nan(if takes_a { a } else { b }, [b])
}

/// Computes an `.approx.ftz` form, which reads and writes only the upper word.
fn coarse(a: u64, function: fn(f64) -> f64) -> u64 {
    const UPPER: u64 = u64::MAX << 32;
    let flush = |value: f64| {
        if value.is_subnormal() {
            0.0_f64.copysign(value)
        } else {
            value
        }
    };
    let result = flush(function(flush(f64::from_bits(a & UPPER))));
    match result.is_nan() || f64::from_bits(a).is_nan() {
        true => 0x7fff_ffff << 32,
        false => (result.to_bits() + (1 << 31)) & UPPER,
    }
}

fn directed(opcode: &str, rounding: Rounding) -> Operation {
    /// Makes an operation of `N` sources from a function on software floats.
    fn soft<const N: usize>(
        rounding: Rounding,
        f: impl Fn([Double; N], Round) -> StatusAnd<Double> + Copy,
    ) -> Operation {
        Operation::scalar(F64, &[F64; N], rounding, move |rounding, bits| {
            let bits: [u64; N] = std::array::from_fn(|index| bits[index]);
            let result = f(
                bits.map(|bits| Double::from_bits(bits.into())),
                round(rounding),
            );
            let result = f64::from_bits(result.value.to_bits() as u64);
            with_nan(result, bits.map(f64::from_bits)).to_bits()
        })
    }
    match opcode {
        "add" => soft(rounding, |[a, b], round| a.add_r(b, round)),
        "sub" => soft(rounding, |[a, b], round| a.sub_r(b, round)),
        "mul" => soft(rounding, |[a, b], round| a.mul_r(b, round)),
        "div" => soft(rounding, |[a, b], round| a.div_r(b, round)),
        "rcp" => soft(rounding, |[a], round| {
            Double::from_bits(1.0_f64.to_bits().into()).div_r(a, round)
        }),
        "sqrt" => Operation::scalar(F64, &[F64], rounding, |rounding, [a, ..]| {
            directed_sqrt(f64::from_bits(a), rounding).to_bits()
        }),
        _ => Operation::scalar(F64, &[F64; 3], rounding, |rounding, [a, b, c, ..]| {
            directed_fma_f64([a, b, c].map(f64::from_bits), rounding).to_bits()
        }),
    }
}

fn round(rounding: Rounding) -> Round {
    match rounding {
        Rounding::NearestEven => Round::NearestTiesToEven,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    }
}

/// Returns the bits of `integer` as an `f64`.
pub(super) fn from_integer(integer: i128, rounding: Rounding) -> u64 {
    Double::from_i128_r(integer, round(rounding))
        .value
        .to_bits() as u64
}

/// Corrects the nearest root by the sign of its residual.
fn directed_sqrt(a: f64, rounding: Rounding) -> f64 {
    let root = a.sqrt();
    // The residual of a tiny root would underflow, so both are scaled by a power of two.
    let scale = if a < 1.0 { (1_u128 << 100) as f64 } else { 1.0 };
    let excess = (root * scale).mul_add(root * scale, -a * scale * scale);
    match rounding {
        Rounding::Up if excess < 0.0 => root.next_up(),
        Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down(),
        _ => with_nan(root, [a]),
    }
}
