//! `cvt`, between any two types, and `cvt.pack`.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::double::{from_integer, with_nan};
use super::format::{Clamp, Format, Rounding, sum_to_odd};
use super::operation::{Mode, Operation, Syntax, get_bits, set_bits, with_mode, wrong_type};
use super::width::{Width, low_word};
use crate::error::Result;
use crate::form::Type::{
    self, B32, Bf16, Bf16x2, E4m3x2, E5m2x2, F16, F16x2, F32, F64, S8, S16, S32, S64, Tf32, U8,
    U16, U32, U64,
};
use crate::lanes::{LaneFn, Lanes, WARP, by_lane};

const TO_INTEGER: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

fn is_integer(ty: Type) -> bool {
    matches!(ty, U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64)
}

fn is_plain_float(ty: Type) -> bool {
    matches!(ty, F16 | Bf16 | F32 | F64)
}

#[inline(always)]
fn is_pair(ty: Type) -> bool {
    matches!(ty, F16x2 | Bf16x2 | E4m3x2 | E5m2x2)
}

/// The mode of a conversion with a floating-point type on either side.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Conversion {
    to: Type,
    from: Type,
    rounding: Rounding,
    /// Whether `rounding` goes to an integer, rather than to a value of `to`.
    is_integral: bool,
    ftz: bool,
    clamp: Clamp,
    /// `.satfinite`.
    is_finite: bool,
}

pub(super) fn decode(syntax: &mut Syntax<'_>) -> Result<Operation> {
    if syntax.modifiers.take("pack") {
        return decode_pack(syntax);
    }
    let (to, from) = (syntax.modifiers.take_type()?, syntax.modifiers.take_type()?);
    if is_integer(to) && is_integer(from) {
        return Ok(between_integers(syntax, to, from));
    }
    if (to, from) == (Tf32, F32) && syntax.modifiers.take("rna") {
        let saturates = syntax.modifiers.take("satfinite");
        return Ok(Operation::new(with_mode(to_tf32), &[to], &[from]).with(saturates));
    }
    let mut conversion = Conversion {
        to,
        from,
        rounding: Rounding::NearestEven,
        is_integral: false,
        ftz: false,
        clamp: Clamp::None,
        is_finite: false,
    };
    conversion.take_modifiers(syntax)?;

    let Conversion {
        rounding,
        clamp,
        ftz,
        is_finite,
        is_integral,
        ..
    } = conversion;
    let is_simple = rounding == Rounding::NearestEven && clamp == Clamp::None && !is_finite;
    macro_rules! unary {
        ($closure:expr) => {
            LaneFn::unary(
                #[inline(always)]
                $closure,
            )
        };
    }
    let function = match (to, from) {
        (F32, S32) if is_simple => unary!(|a: i32| a as f32),
        (F32, U32) if is_simple => unary!(|a: u32| a as f32),
        (F32, F16) if is_simple => unary!(|a| Format::F16.to_f32(a)),
        // A GPU only moves the bits in these, so a NaN stays as it is.
        (F32, Bf16) if clamp == Clamp::None && !ftz => unary!(|a: u32| a << 16),
        (F32, F32) if is_simple && !ftz && !is_integral => unary!(|a: u32| a),
        (F64, F64) if is_simple && !is_integral => unary!(|a: u64| a),
        (F16, F32) if is_simple => {
            unary!(|a: f32| Format::F16.narrow(a.into(), Rounding::NearestEven))
        }
        (Bf16, F32) if is_simple && !ftz => {
            unary!(|a: f32| Format::BF16.narrow(a.into(), Rounding::NearestEven))
        }
        (F64, S64 | U64) if rounding != Rounding::NearestEven && clamp == Clamp::None => {
            return Ok(Operation::scalar(
                to,
                &[from],
                conversion,
                |conversion, [a, ..]| {
                    from_integer(Width::of(conversion.from).value(a), conversion.rounding)
                },
            ));
        }
        _ => LaneFn::new(through_f64),
    };
    let sources = 1 + usize::from(is_pair(to) && !is_pair(from));
    Ok(Operation::new(function, &[to], &[from; 2][..sources]).with(conversion))
}

impl Conversion {
    /// Takes the modifiers that the ISA allows for these two types.
    fn take_modifiers(&mut self, syntax: &mut Syntax<'_>) -> Result<()> {
        let (to, from) = (self.to, self.from);
        let (roundings, is_optional): (&[_], _) = match (to, from) {
            (F16x2 | Bf16x2 | Tf32, F32) => (&Rounding::MODIFIERS[..2], false),
            (E4m3x2 | E5m2x2, F32 | F16x2) | (F16x2, E4m3x2 | E5m2x2) => {
                (&Rounding::MODIFIERS[..1], false)
            }
            _ if !is_integer(to) && !is_plain_float(to) => return Err(wrong_type(to)),
            _ if !is_integer(from) && !is_plain_float(from) => return Err(wrong_type(from)),
            _ if is_integer(to) || to == from => (&TO_INTEGER, to == from),
            _ if is_integer(from) || to.bits() < from.bits() => (&Rounding::MODIFIERS, false),
            (Bf16, _) | (_, Bf16) => (&Rounding::MODIFIERS, true),
            _ => (&[], true),
        };
        let rounding = match is_optional {
            true => syntax.modifiers.choose(roundings),
            false => Some(syntax.require(roundings)?),
        };
        self.rounding = rounding.unwrap_or(Rounding::NearestEven);
        self.is_integral = rounding.is_some() && roundings == TO_INTEGER;

        let is_special = is_pair(to) || to == Tf32;
        let is_directed = matches!(self.rounding, Rounding::Down | Rounding::Up);
        if is_special || from == F32 && matches!(to, F16 | Bf16) && !is_directed {
            self.is_finite = match to {
                E4m3x2 | E5m2x2 => syntax.require(&[("satfinite", true)])?,
                _ => from == F32 && syntax.modifiers.take("satfinite"),
            };
            if syntax.modifiers.take("relu") {
                self.clamp = Clamp::Relu;
            }
        }
        if !is_special && !self.is_finite && self.clamp == Clamp::None {
            self.ftz = (to == F32 || from == F32) && syntax.modifiers.take("ftz");
            // An integer result saturates anyway.
            if to != Bf16 && syntax.modifiers.take("sat") && !is_integer(to) {
                self.clamp = Clamp::Saturate;
            }
        }
        Ok(())
    }

    /// Reads the source, or one of a pair of them, counted from the lower half of the result.
    #[inline(always)]
    fn read(self, lanes: Lanes<'_>, half: u32, values: &mut [f64; WARP]) {
        let from = self.from;
        if let Some(format) = Format::of(from) {
            let (operand, shift) = match (is_pair(from), is_pair(self.to)) {
                (false, true) => (2 - half as usize, 0),
                _ => (1, half * format.width()),
            };
            // Despite the ISA, a GPU does not flush an `f32` that it converts to `f16`.
            let ftz = self.ftz && from == F32 && self.to != F16;
            format.widen_all(lanes.get(operand), shift, ftz, values);
        } else if from == F64 {
            *values = lanes.get(1);
        } else {
            // An integer is split into two words, each of which an `f64` holds exactly.
            let (width, bits) = (Width::of(from), get_bits(lanes, 1, from.bits() == 64));
            let is_nearest = self.to == F64;
            for (value, bits) in values.iter_mut().zip(&bits) {
                let bits = width.extend(*bits);
                let upper = (bits >> 32) as u32;
                let upper = if width.is_signed {
                    f64::from(upper as i32)
                } else {
                    upper.into()
                };
                let (upper, lower) = (upper * (1_u64 << 32) as f64, f64::from(bits as u32));
                *value = if is_nearest {
                    upper + lower
                } else {
                    sum_to_odd(upper, lower)
                };
            }
        }
    }

    /// Converts to a floating-point type narrower than `f64`, and puts the bits into `words`.
    #[inline(always)]
    fn narrow(self, format: Format, values: &[f64; WARP], half: u32, words: &mut [u32; WARP]) {
        let shift = if self.to == Tf32 {
            32 - format.width()
        } else {
            half * format.width()
        };
        let ftz = self.ftz && self.to == F32;
        let narrowed = format.narrow_all(values, self.rounding, self.is_finite);
        for (word, &bits) in words.iter_mut().zip(&narrowed) {
            *word |= format.clamp(format.flush(bits, ftz), self.clamp) << shift;
        }
        // Only this conversion keeps the sign and the payload of a NaN.
        if (self.to, self.from, self.clamp) == (F32, F64, Clamp::None) {
            for (word, value) in words.iter_mut().zip(values) {
                let bits = value.to_bits();
                let payload = (bits >> 29) as u32 & 0x003f_ffff;
                let nan = (bits >> 32) as u32 & format.sign() | 0x7fc0_0000 | payload;
                *word = if value.is_nan() { nan } else { *word };
            }
        }
    }

    /// Converts values that have been rounded to integers, and saturates them.
    #[inline(always)]
    fn integers(self, values: &[f64; WARP]) -> [u64; WARP] {
        let width = Width::of(self.to);
        let nan = match self.from == F64 || width.bits == 64 {
            true => width.extend(1 << (width.bits - 1)),
            false => 0,
        };
        let mut bits = [0; WARP];
        if width.bits == 64 {
            to_wide_integers(values, width.is_signed, &mut bits);
        } else {
            let (min, max) = (width.min() as i64 as f64, width.max() as i64 as f64);
            for (bits, value) in bits.iter_mut().zip(values) {
                *bits = low_word(value.max(min).min(max)).into();
            }
        }
        for (bits, value) in bits.iter_mut().zip(values) {
            *bits = if value.is_nan() { nan } else { *bits };
        }
        bits
    }
}

/// Does `cvt.rna.tf32.f32` with the integer arithmetic that a GPU uses, which treats NaN as it does
/// infinity.
#[inline(always)]
fn to_tf32(saturates: bool, [a]: [u32; 1]) -> u32 {
    const UNIT: u32 = 1 << (32 - Format::TF32.width());
    let is_finite = |bits| f32::from_bits(bits).is_finite();
    let rounded = if is_finite(a) {
        a.wrapping_add(UNIT / 2)
    } else {
        a
    } & !(UNIT - 1);
    if saturates && !is_finite(rounded) {
        rounded.wrapping_sub(UNIT)
    } else {
        rounded
    }
}

/// AVX2 has no instruction for this, so it is kept out of line.
#[inline(never)]
fn to_wide_integers(values: &[f64], is_signed: bool, bits: &mut [u64]) {
    for (bits, &value) in bits.iter_mut().zip(values) {
        *bits = if is_signed {
            value as i64 as u64
        } else {
            value as u64
        };
    }
}

/// Converts in stages, each of which is a loop over the lanes.
#[inline(always)]
fn through_f64(lanes: Lanes<'_>) {
    let conversion = Conversion::of(lanes);
    let Conversion { to, rounding, .. } = conversion;
    let (mut values, mut words) = ([0.0; WARP], [0; WARP]);
    let format = Format::of(to);
    for half in 0..1 + u32::from(is_pair(to)) {
        conversion.read(lanes, half, &mut values);
        if conversion.is_integral {
            round_to_integers(&mut values, rounding);
        }
        if let Some(format) = format {
            conversion.narrow(format, &values, half, &mut words);
        }
    }
    if format.is_some() {
        lanes.set(0, words);
    } else if to == F64 {
        let saturate = conversion.clamp == Clamp::Saturate;
        for value in &mut values {
            let saturated = if *value > 0.0 { value.min(1.0) } else { 0.0 };
            *value = if saturate {
                saturated
            } else {
                with_nan(*value, [*value])
            };
        }
        lanes.set(0, values);
    } else {
        set_bits(lanes, to.bits() == 64, conversion.integers(&values));
    }
}

#[inline(always)]
fn round_to_integers(values: &mut [f64; WARP], rounding: Rounding) {
    *values = match rounding {
        Rounding::Zero => by_lane(|lane| values[lane].trunc()),
        Rounding::Down => by_lane(|lane| values[lane].floor()),
        Rounding::Up => by_lane(|lane| values[lane].ceil()),
        _ => by_lane(|lane| values[lane].round_ties_even()),
    };
}

/// The mode of a conversion between integers.
#[derive(Clone, Copy, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Resize {
    to: Width,
    from: Width,
}

fn between_integers(syntax: &mut Syntax<'_>, to: Type, from: Type) -> Operation {
    let resize = Resize {
        to: Width::of(to),
        from: Width::of(from),
    };
    let can_overflow = resize.from.min() < resize.to.min() || resize.from.max() > resize.to.max();
    if can_overflow && syntax.modifiers.take("sat") {
        return Operation::scalar(to, &[from], resize, |Resize { to, from }, [a, ..]| {
            to.saturate(from.value(a)) as u64
        });
    }
    let function = match (to, from) {
        (U64 | S64, U32) => LaneFn::unary(|a: u32| u64::from(a)),
        (U64 | S64, S32) => LaneFn::unary(|a: i32| i64::from(a)),
        (U32 | S32, U64 | S64) => LaneFn::unary(|a: u64| a as u32),
        _ => LaneFn::new(
            #[inline(always)]
            |lanes| {
                let Resize { to, from } = Mode::of(lanes);
                let a = get_bits(lanes, 1, from.bits == 64);
                set_bits(
                    lanes,
                    to.bits == 64,
                    by_lane(|lane| to.extend(from.extend(a[lane]))),
                );
            },
        ),
    };
    Operation::new(function, &[to], &[from]).with(resize)
}

fn decode_pack(syntax: &mut Syntax<'_>) -> Result<Operation> {
    syntax.require(&[("sat", ())])?;
    let (bits, is_signed) = syntax.require(&[
        ("u16", (16, false)),
        ("s16", (16, true)),
        ("u8", (8, false)),
        ("s8", (8, true)),
        ("u4", (4, false)),
        ("s4", (4, true)),
        ("u2", (2, false)),
        ("s2", (2, true)),
    ])?;
    syntax.take_type(&[S32])?;
    let sources: &[_] = match bits {
        16 => &[S32, S32],
        _ => &[S32, S32, syntax.take_type(&[B32])?],
    };
    Ok(Operation::scalar(
        U32,
        sources,
        Width::new(bits, is_signed),
        |width, [a, b, c, _]| {
            let field = |source: u64| width.saturate((source as i32).into()) as u64 & width.mask();
            (c << width.bits | field(a)) << width.bits | field(b)
        },
    ))
}
