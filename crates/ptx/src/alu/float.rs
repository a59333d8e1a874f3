//! Arithmetic in `f32`, `f16` and `bf16`, and in pairs of the 16-bit types.
//!
//! Every NaN that these instructions compute is the canonical one, as on a GPU. An `.approx` form is
//! computed in `f64` and rounded, which is well within the ISA's bounds and the same on every CPU.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::format::{Clamp, Format, Rounding, shifts, sum_to_odd};
use super::operation::{Mode, Operation, Syntax, with_mode, wrong_type};
use super::width::low_word;
use crate::error::{Error, Result};
use crate::form::Type::{self, Bf16, Bf16x2, F16, F16x2, F32};
use crate::lanes::{LaneFn, Lanes, WARP, each};

#[derive(Clone, Copy, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
enum Function {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
    DivApprox,
    Rcp,
    Sqrt,
    Rsqrt,
    Ex2,
    Lg2,
    Sin,
    Cos,
    Tanh,
}

impl Function {
    fn sources(self) -> usize {
        match self {
            Self::Fma => 3,
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::DivApprox => 2,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Arithmetic {
    function: Function,
    ty: Type,
    rounding: Rounding,
    ftz: bool,
    clamp: Clamp,
}

/// Decodes an arithmetic instruction whose type, already taken, is `f32` or a 16-bit float.
pub(super) fn decode(syntax: &mut Syntax<'_>, ty: Type) -> Result<Operation> {
    let opcode = syntax.opcode;
    let is_bf16 = matches!(ty, Bf16 | Bf16x2);
    let ftz = match opcode {
        "ex2" if is_bf16 => syntax.require(&[("ftz", true)])?,
        "ex2" if ty != F32 => false,
        "tanh" | "copysign" => false,
        _ => !is_bf16 && syntax.modifiers.take("ftz"),
    };
    let mut function = match (opcode, ty) {
        ("abs" | "neg" | "min" | "max", _) => return decode_unrounded(syntax, ty, ftz),
        ("copysign", F32) => {
            return Ok(Operation::uniform(
                LaneFn::binary(|a, b: f32| b.copysign(a)),
                ty,
                2,
            ));
        }
        ("add", _) => Function::Add,
        ("sub", _) => Function::Sub,
        ("mul", _) => Function::Mul,
        ("fma", _) | ("mad", F32) => Function::Fma,
        ("ex2", _) => Function::Ex2,
        ("tanh", _) => Function::Tanh,
        ("div", F32) => Function::Div,
        ("rcp", F32) => Function::Rcp,
        ("sqrt", F32) => Function::Sqrt,
        ("rsqrt", F32) => Function::Rsqrt,
        ("lg2", F32) => Function::Lg2,
        ("sin", F32) => Function::Sin,
        ("cos", F32) => Function::Cos,
        _ => return Err(wrong_type(ty)),
    };

    let nearest = Rounding::NearestEven;
    // The ISA gives the 16-bit types only `.rn`, but ptxas takes every mode for `fma` in `bf16`.
    let has_every_mode = ty == F32 || is_bf16 && function == Function::Fma;
    let roundings = &Rounding::MODIFIERS[..if has_every_mode { 4 } else { 1 }];
    let rounding = match function {
        Function::Add | Function::Sub | Function::Mul => {
            syntax.modifiers.choose(roundings).unwrap_or(nearest)
        }
        Function::Div if syntax.modifiers.take("approx") => {
            function = Function::DivApprox;
            nearest
        }
        Function::Div if syntax.modifiers.take("full") => nearest,
        Function::Rcp | Function::Sqrt if syntax.modifiers.take("approx") => nearest,
        Function::Fma | Function::Div | Function::Rcp | Function::Sqrt => {
            syntax.require(roundings)?
        }
        _ => syntax.require(&[("approx", nearest)])?,
    };
    let may_saturate = !is_bf16
        && matches!(
            function,
            Function::Add | Function::Sub | Function::Mul | Function::Fma
        );
    let clamp = if may_saturate && syntax.modifiers.take("sat") {
        Clamp::Saturate
    } else if function == Function::Fma && ty != F32 && syntax.modifiers.take("relu") {
        Clamp::Relu
    } else {
        Clamp::None
    };

    let native = match (ty, rounding, clamp, ftz) {
        (F32, Rounding::NearestEven, Clamp::None, false) => natively::<false>(function),
        (F32, Rounding::NearestEven, Clamp::None, true) => natively::<true>(function),
        _ => None,
    };
    let lane_fn = native.unwrap_or_else(|| LaneFn::new(through_f64));
    let mode = Arithmetic {
        function,
        ty,
        rounding,
        ftz,
        clamp,
    };
    Ok(Operation::uniform(lane_fn, ty, function.sources()).with(mode))
}

/// Returns the function of a common `f32` form that rounds to nearest, as the CPU does.
fn natively<const FTZ: bool>(function: Function) -> Option<LaneFn> {
    let input = |bits: u32| f32::from_bits(Format::F32.flush(bits, FTZ));
    let output = |value: f32| match value.is_nan() {
        true => Format::F32.nan(),
        false => Format::F32.flush(value.to_bits(), FTZ),
    };
    Some(match function {
        Function::Add => LaneFn::binary(move |a, b| output(input(a) + input(b))),
        Function::Sub => LaneFn::binary(move |a, b| output(input(a) - input(b))),
        Function::Fma => {
            LaneFn::ternary(move |a, b, c| output(input(a).mul_add(input(b), input(c))))
        }
        Function::Mul if FTZ => LaneFn::binary(move |a, b| {
            let product = f64::from(input(a)) * f64::from(input(b));
            output(flush_unrounded(Format::F32, product) as f32)
        }),
        Function::Mul => LaneFn::binary(move |a, b| output(input(a) * input(b))),
        Function::Div if !FTZ => LaneFn::binary(move |a, b| output(input(a) / input(b))),
        _ => return None,
    })
}

/// Under `.ftz`, a GPU flushes a tiny quotient, or a tiny product that is rounded to nearest, even
/// if rounding would have made it normal.
#[inline(always)]
fn flush_unrounded(format: Format, value: f64) -> f64 {
    if value.abs() < format.min_normal() {
        0.0_f64.copysign(value)
    } else {
        value
    }
}

/// Computes any form in stages, each of which is a loop over the lanes.
#[inline(always)]
fn through_f64(lanes: Lanes<'_>) {
    let Arithmetic {
        function,
        ty,
        rounding,
        ftz,
        clamp,
    } = Mode::of(lanes);
    let format = Format::of(ty).unwrap_or(Format::F32);
    let mut results = [0; WARP];
    for &shift in shifts(ty) {
        let mut sources = [[0.0; WARP]; 3];
        for (index, values) in sources.iter_mut().enumerate().take(function.sources()) {
            format.widen_all(lanes.get(1 + index), shift, ftz, values);
        }
        let [values, b, c] = &mut sources;
        compute(function, rounding, lanes.mask, values, b, c);

        let flushes_first = match function {
            Function::Mul => rounding == Rounding::NearestEven,
            _ => matches!(
                function,
                Function::Div | Function::DivApprox | Function::Rcp
            ),
        };
        if ftz && flushes_first {
            for value in values.iter_mut() {
                *value = flush_unrounded(format, *value);
            }
        }
        let words = format.narrow_all(values, rounding, false);
        for (result, word) in results.iter_mut().zip(&words) {
            *result |= format.clamp(format.flush(*word, ftz), clamp) << shift;
        }
    }
    lanes.set(0, results);
}

/// Replaces `a` with a value that rounds as the exact result does, unless the form is approximate.
///
/// A quotient or a root is rounded twice. That is harmless in any mode: unless it is a value or a
/// tie of `f32`, it lies further from each than the precision of `f64`.
#[inline(always)]
fn compute(
    function: Function,
    rounding: Rounding,
    mask: u32,
    a: &mut [f64; WARP],
    b: &[f64; WARP],
    c: &[f64; WARP],
) {
    macro_rules! lanewise {
        (|$a:ident, $b:pat_param, $c:pat_param| $result:expr) => {
            for lane in 0..WARP {
                let ($a, $b, $c) = (a[lane], b[lane], c[lane]);
                a[lane] = $result;
            }
        };
    }
    // Terms that cancel give -0.0 when rounding down, which the sum of their negations imitates.
    let sign = if rounding == Rounding::Down {
        -1.0
    } else {
        1.0
    };
    match function {
        Function::Add | Function::Sub => {
            let b_sign = if function == Function::Sub {
                -sign
            } else {
                sign
            };
            lanewise!(|a, b, _| sign * sum_to_odd(sign * a, b_sign * b));
        }
        Function::Mul => lanewise!(|a, b, _| a * b),
        Function::Fma => lanewise!(|a, b, c| sign * sum_to_odd(sign * a * b, sign * c)),
        Function::Div => lanewise!(|a, b, _| a / b),
        // The ISA has the reciprocal of a divisor above 2¹²⁶ count as zero.
        Function::DivApprox => {
            let limit = Format::F32.min_normal().recip();
            lanewise!(|a, b, _| a / if b.abs() > limit {
                f64::INFINITY.copysign(b)
            } else {
                b
            });
        }
        Function::Rcp => lanewise!(|a, _, _| a.recip()),
        Function::Sqrt => lanewise!(|a, _, _| a.sqrt()),
        Function::Rsqrt => lanewise!(|a, _, _| a.sqrt().recip()),
        Function::Ex2 => lanewise!(|a, _, _| exp2(a)),
        Function::Lg2 => call(libm::log2, mask, a),
        Function::Sin => call(libm::sin, mask, a),
        Function::Cos => call(libm::cos, mask, a),
        Function::Tanh => call(libm::tanh, mask, a),
    }
}

#[inline(never)]
fn call(function: fn(f64) -> f64, mask: u32, values: &mut [f64; WARP]) {
    for lane in each(mask) {
        values[lane] = function(values[lane]);
    }
}

/// Returns 2 to the power `x` within a relative error of 2⁻³¹, wherever `f32` can hold it.
///
/// Every `expf` ends in `ex2`, so it is worth a form that vectorises, which `libm`'s does not.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-200.0, 200.0);
    let whole = x.round_ties_even();
    let t = (x - whole) * std::f64::consts::LN_2;
    // Taylor's series of eᵗ, by Horner's rule.
    let mut series = 0.0;
    for factorial in [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * t + 1.0 / factorial;
    }
    series * f64::from_bits(u64::from(low_word(whole + 1023.0)) << 52)
}

/// The mode of `abs`, `neg`, `min` and `max`, which work on bits.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Unrounded {
    ty: Type,
    ftz: bool,
    /// Tells `neg` from `abs`, and `max` from `min`.
    is_other: bool,
    /// `.NaN` makes the result NaN if either source is.
    keeps_nan: bool,
    /// `.xorsign.abs` compares magnitudes, and gives the result the sign of a product.
    xor_sign: bool,
}

fn decode_unrounded(syntax: &mut Syntax<'_>, ty: Type, ftz: bool) -> Result<Operation> {
    let is_binary = matches!(syntax.opcode, "min" | "max");
    let mut take = |name| is_binary && syntax.modifiers.take(name);
    let (keeps_nan, xor_sign) = (take("NaN"), take("xorsign"));
    if xor_sign && !take("abs") {
        return Err(Error::malformed("`.xorsign` needs `.abs`"));
    }
    let is_other = matches!(syntax.opcode, "neg" | "max");
    // A lone 16-bit value is treated as a pair, since a read ignores the upper half.
    macro_rules! for_type {
        ($function:ident) => {
            match ty {
                F32 => with_mode(
                    #[inline(always)]
                    |mode, sources| $function(mode, Format::F32, sources),
                ),
                _ => with_mode(
                    #[inline(always)]
                    |mode: Unrounded, sources| {
                        let format = if matches!(mode.ty, F16 | F16x2) {
                            Format::F16
                        } else {
                            Format::BF16
                        };
                        let lower = $function(mode, format, sources) & 0xffff;
                        lower | $function(mode, format, sources.map(|word| word >> 16)) << 16
                    },
                ),
            }
        };
    }
    let function = if is_binary {
        for_type!(extreme)
    } else {
        for_type!(change_sign)
    };
    let mode = Unrounded {
        ty,
        ftz,
        is_other,
        keeps_nan,
        xor_sign,
    };
    Ok(Operation::uniform(function, ty, 1 + usize::from(is_binary)).with(mode))
}

#[inline(always)]
fn change_sign(mode: Unrounded, format: Format, [a]: [u32; 1]) -> u32 {
    let a = format.flush(a, mode.ftz);
    format.canonical(if mode.is_other {
        a ^ format.sign()
    } else {
        format.magnitude(a)
    })
}

#[inline(always)]
fn extreme(mode: Unrounded, format: Format, [a, b]: [u32; 2]) -> u32 {
    let (a, b) = (format.flush(a, mode.ftz), format.flush(b, mode.ftz));
    let own_sign = if mode.xor_sign { 0 } else { format.sign() };
    // The key puts -0.0 below +0.0.
    let key = |bits: u32| {
        let magnitude = format.magnitude(bits) as i32;
        if bits & own_sign == 0 {
            magnitude
        } else {
            !magnitude
        }
    };
    let (a_is_nan, b_is_nan) = (format.is_nan(a), format.is_nan(b));
    let takes_a = b_is_nan | !a_is_nan & ((key(a) > key(b)) == mode.is_other);
    let chosen = if takes_a { a } else { b };
    let sign = if mode.xor_sign { a ^ b } else { chosen } & format.sign();
    let is_nan = a_is_nan & b_is_nan | mode.keeps_nan & (a_is_nan | b_is_nan);
    if is_nan {
        format.nan()
    } else {
        format.magnitude(chosen) | sign
    }
}
