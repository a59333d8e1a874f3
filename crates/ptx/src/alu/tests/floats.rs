//! Seeded comparisons of the floating-point instructions with code that shares nothing with them.
//!
//! The narrow formats are compared with `rustc_apfloat`. The directed modes of `f64` use that crate
//! themselves, so they are compared with the CPU in those modes.

use std::cmp::Ordering;

use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use super::{INTEGERS, Instruction, Rng, Type, patterned_bits, saturate, types, value};

const ROUNDINGS: [(&str, Round); 4] = [
    ("rn", Round::NearestTiesToEven),
    ("rz", Round::TowardZero),
    ("rm", Round::TowardNegative),
    ("rp", Round::TowardPositive),
];

/// Returns a value whose exponent is often at a limit, or near enough to others to cancel.
fn source(rng: &mut Rng, ty: Type) -> u64 {
    let (exponent_bits, fraction_bits) = match ty {
        Type::F16 => (5, 10),
        Type::Bf16 => (8, 7),
        Type::F32 => (8, 23),
        Type::F64 => (11, 52),
        Type::F16x2 => return source(rng, Type::F16) << 16 | source(rng, Type::F16),
        Type::Bf16x2 => return source(rng, Type::Bf16) << 16 | source(rng, Type::Bf16),
        _ => return patterned_bits(rng, ty.bits()),
    };
    let top = (1_i64 << exponent_bits) - 1;
    let exponent = match rng.u8(..8) {
        0 => rng.i64(0..3),
        1 => top - rng.i64(0..3),
        2 => rng.i64(0..=top),
        3 => top / 2 + rng.i64(-160..=130),
        4 | 5 => top / 2 + rng.i64(-26..=66),
        _ => top / 2 + rng.i64(-2..=2),
    };
    let upper = u64::from(rng.bool()) << exponent_bits | exponent.clamp(0, top) as u64;
    upper << fraction_bits | patterned_bits(rng, fraction_bits)
}

fn soft<F: Float>(bits: u64) -> F {
    F::from_bits(u128::from(bits) & ((1 << F::BITS) - 1))
}

/// Returns the bits of `value`, with the canonical NaN for any NaN.
fn canonical<F: Float>(value: F) -> u64 {
    if value.is_nan() {
        (1 << (F::BITS - 1)) - 1
    } else {
        value.to_bits() as u64
    }
}

fn convert<F: FloatConvert<T>, T: Float>(value: F, round: Round) -> T {
    value.convert_r(round, &mut false).value
}

fn flush<F: Float>(value: F, ftz: bool) -> F {
    if ftz && value.is_denormal() {
        F::ZERO.copy_sign(value)
    } else {
        value
    }
}

/// Checks a form on one value of `F`, or on a pair.
fn check<F: Float>(mnemonic: &str, reference: impl Fn([F; 3]) -> F) {
    let instruction = Instruction::new(mnemonic);
    let bits = instruction.operation.destinations[0].bits() as usize;
    instruction.check(source, |case| {
        let element = |shift: usize| {
            let sources = [0, 1, 2].map(|index| soft(case.get(index).unwrap_or(&0) >> shift));
            canonical(reference(sources)) << shift
        };
        (0..bits).step_by(F::BITS).map(element).sum()
    });
}

fn check_arithmetic<F: Float>(ty: &str, roundings: usize, suffixes: &[&str]) {
    let one = F::from_u128(1).value;
    for (name, round) in &ROUNDINGS[..roundings] {
        for suffix in suffixes {
            let (round, ftz, sat) = (*round, suffix.contains("ftz"), suffix.contains("sat"));
            let check = |opcode: &str, function: &dyn Fn([F; 3]) -> F| {
                check::<F>(
                    &format!("{opcode}.{name}{suffix}.{ty}"),
                    |sources| match flush(function(sources.map(|source| flush(source, ftz))), ftz) {
                        result if sat && result > one => one,
                        result if sat && (result.is_nan() || result.is_negative()) => F::ZERO,
                        result => result,
                    },
                );
            };
            // A result is tiny before rounding if it is subnormal when rounded towards zero.
            let flush_first = |applies: bool, function: &dyn Fn(Round) -> F| {
                let truncated = function(Round::TowardZero);
                let is_tiny = truncated.is_denormal() || truncated.is_zero();
                if ftz && applies && is_tiny {
                    truncated
                } else {
                    function(round)
                }
            };
            check("add", &|[a, b, _]| a.add_r(b, round).value);
            check("sub", &|[a, b, _]| a.sub_r(b, round).value);
            check("mul", &|[a, b, _]| {
                flush_first(*name == "rn", &|round| a.mul_r(b, round).value)
            });
            check("fma", &|[a, b, c]| a.mul_add_r(b, c, round).value);
            if ty == "f32" && !sat {
                check("div", &|[a, b, _]| {
                    flush_first(true, &|round| a.div_r(b, round).value)
                });
                check("rcp", &|[a, ..]| {
                    flush_first(true, &|round| one.div_r(a, round).value)
                });
            }
        }
    }
    check::<F>(&format!("neg.{ty}"), |[a, ..]| -a);
    check::<F>(&format!("abs.{ty}"), |[a, ..]| a.abs());
    for (opcode, pick) in [("min", F::minimum as fn(F, F) -> F), ("max", F::maximum)] {
        let number = |a: F, b: F| {
            if a.is_nan() {
                b
            } else if b.is_nan() {
                a
            } else {
                pick(a, b)
            }
        };
        check::<F>(&format!("{opcode}.NaN.{ty}"), |[a, b, _]| pick(a, b));
        check::<F>(&format!("{opcode}.{ty}"), |[a, b, _]| number(a, b));
        check::<F>(&format!("{opcode}.xorsign.abs.{ty}"), |[a, b, _]| {
            let magnitude = number(a.abs(), b.abs());
            if a.is_negative() == b.is_negative() {
                magnitude
            } else {
                -magnitude
            }
        });
    }
}

#[test]
fn narrow_arithmetic_is_rounded_once() {
    let suffixes = ["", ".ftz", ".sat", ".ftz.sat"];
    check_arithmetic::<Single>("f32", 4, &suffixes);
    check_arithmetic::<Half>("f16", 1, &suffixes);
    check_arithmetic::<Half>("f16x2", 1, &suffixes);
    check_arithmetic::<BFloat>("bf16", 1, &[""]);
    check_arithmetic::<BFloat>("bf16x2", 1, &[""]);
}

/// Checks the conversions from `F` to `T`, but for NaN, which the table of edge values has.
fn check_conversion<F: FloatConvert<T>, T: Float>(from: &str, to: &str) {
    let number = |rng: &mut Rng, ty| loop {
        let bits = source(rng, ty);
        if !soft::<F>(bits).is_nan() {
            return bits;
        }
    };
    for (name, round) in ROUNDINGS {
        let modifier = match T::BITS.cmp(&F::BITS) {
            _ if from == to => format!(".{name}i"),
            Ordering::Greater => String::new(),
            _ => format!(".{name}"),
        };
        Instruction::new(&format!("cvt{modifier}.{to}.{from}")).check(number, |case| {
            let a = soft::<F>(case[0]);
            let a = if from == to {
                a.round_to_integral(round).value
            } else {
                a
            };
            convert::<F, T>(a, round).to_bits() as u64
        });
    }
}

fn check_conversions<F>(float: &str)
where
    F: FloatConvert<Half> + FloatConvert<BFloat> + FloatConvert<Single> + FloatConvert<Double>,
{
    check_conversion::<F, Half>(float, "f16");
    check_conversion::<F, BFloat>(float, "bf16");
    check_conversion::<F, Single>(float, "f32");
    check_conversion::<F, Double>(float, "f64");
    for (integer, ty) in types(INTEGERS) {
        for (name, round) in ROUNDINGS {
            Instruction::new(&format!("cvt.{name}.{float}.{integer}")).check(source, |case| {
                F::from_i128_r(value(ty, case[0]), round).value.to_bits() as u64
            });
            Instruction::new(&format!("cvt.{name}i.{integer}.{float}")).check(source, |case| {
                match soft::<F>(case[0]) {
                    a if !a.is_nan() => {
                        saturate(ty, a.to_i128_r(128, round, &mut false).value) as u64
                    }
                    _ if F::BITS == 64 || ty.bits() == 64 => value(ty, 1 << (ty.bits() - 1)) as u64,
                    _ => 0,
                }
            });
        }
    }
}

#[test]
fn conversions_are_rounded_once() {
    check_conversions::<Half>("f16");
    check_conversions::<BFloat>("bf16");
    check_conversions::<Single>("f32");
    check_conversions::<Double>("f64");
}

#[test]
fn fp8_conversions_saturate_and_come_back_exactly() {
    fn to_fp8<F: FloatConvert<T>, T: Float>(bits: u64) -> u64 {
        let a = soft::<F>(bits);
        let result = convert::<F, T>(a, Round::NearestTiesToEven);
        let largest = if a.is_negative() {
            -T::largest()
        } else {
            T::largest()
        };
        canonical(if a.is_nan() || result.is_finite() {
            result
        } else {
            largest
        })
    }
    fn check<T: FloatConvert<Half>>(name: &str)
    where
        Single: FloatConvert<T>,
        Half: FloatConvert<T>,
    {
        Instruction::new(&format!("cvt.rn.satfinite.{name}.f32")).check(source, |case| {
            to_fp8::<Single, T>(case[0]) << 8 | to_fp8::<Single, T>(case[1])
        });
        Instruction::new(&format!("cvt.rn.satfinite.{name}.f16x2")).check(source, |case| {
            to_fp8::<Half, T>(case[0] >> 16) << 8 | to_fp8::<Half, T>(case[0])
        });
        let widen = |bits| canonical(convert::<T, Half>(soft(bits), Round::NearestTiesToEven));
        Instruction::new(&format!("cvt.rn.f16x2.{name}")).check(
            |rng, _| rng.u64(..),
            |case| widen(case[0] >> 8) << 16 | widen(case[0]),
        );
    }
    check::<Float8E4M3FN>("e4m3x2");
    check::<Float8E5M2>("e5m2x2");
}

#[test]
fn comparisons_tell_ordered_from_unordered() {
    fn check<F: Float>(ty: &str) {
        for (relation, holds) in [
            ("eq", Ordering::is_eq as fn(Ordering) -> bool),
            ("ne", Ordering::is_ne),
            ("lt", Ordering::is_lt),
            ("le", Ordering::is_le),
            ("gt", Ordering::is_gt),
            ("ge", Ordering::is_ge),
        ] {
            for (suffix, if_unordered) in [("", false), ("u", true)] {
                Instruction::new(&format!("setp.{relation}{suffix}.{ty}")).check(source, |case| {
                    let [a, b] =
                        [0, 1].map(|index| flush(soft::<F>(case[index]), ty.contains("ftz")));
                    a.partial_cmp(&b).map_or(if_unordered, holds).into()
                });
            }
        }
    }
    check::<Half>("f16");
    check::<Half>("ftz.f16");
    check::<BFloat>("bf16");
    check::<Single>("f32");
    check::<Single>("ftz.f32");
    check::<Double>("f64");
}

#[test]
fn approximate_forms_are_within_one_ulp_of_the_system_library() {
    for (opcode, function) in [
        ("rcp", f64::recip as fn(f64) -> f64),
        ("sqrt", f64::sqrt),
        ("rsqrt", |a| 1.0 / a.sqrt()),
        ("ex2", f64::exp2),
        ("lg2", f64::log2),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tanh", f64::tanh),
    ] {
        let instruction = Instruction::new(&format!("{opcode}.approx.f32"));
        let cases = instruction.cases(source);
        for (case, result) in cases.iter().zip(instruction.run(&cases)) {
            let expected = function(f32::from_bits(case[0] as u32).into()) as f32;
            let expected = canonical(soft::<Single>(expected.to_bits().into()));
            assert!(
                result[0].abs_diff(expected) <= 1,
                "{opcode} of {case:x?} gave {result:x?}"
            );
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::hint::black_box;

    use super::{Instruction, ROUNDINGS, source};
    use crate::alu::DefaultFloatMode;
    use crate::alu::environment::control::{DEFAULT, swap};

    /// The rounding bits of MXCSR, in the order of `ROUNDINGS`.
    const ROUNDING_BITS: [u32; 4] = [0, 0x6000, 0x2000, 0x4000];

    fn in_mode<T>(bits: u32, compute: impl FnOnce() -> T) -> T {
        let saved = swap(DEFAULT | bits);
        let result = black_box(black_box(compute)());
        swap(saved);
        result
    }

    #[test]
    fn f64_and_square_roots_round_as_the_cpu_does_in_each_mode() {
        for ((name, _), bits) in ROUNDINGS.into_iter().zip(ROUNDING_BITS) {
            for (opcode, function) in [
                ("add", (|[a, b, _]| a + b) as fn([f64; 3]) -> f64),
                ("sub", |[a, b, _]| a - b),
                ("mul", |[a, b, _]| a * b),
                ("div", |[a, b, _]| a / b),
                ("fma", |[a, b, c]| a.mul_add(b, c)),
                ("rcp", |[a, ..]| 1.0 / a),
                ("sqrt", |[a, ..]| a.sqrt()),
            ] {
                Instruction::new(&format!("{opcode}.{name}.f64")).check(source, |case| {
                    let sources =
                        [0, 1, 2].map(|index| f64::from_bits(*case.get(index).unwrap_or(&0)));
                    match sources.iter().find(|source| source.is_nan()) {
                        Some(nan) => nan.to_bits() | 1 << 51,
                        None => in_mode(bits, || function(sources)).to_bits(),
                    }
                });
            }
            Instruction::new(&format!("sqrt.{name}.f32")).check(source, |case| {
                let root = in_mode(bits, || f32::from_bits(case[0] as u32).sqrt());
                if root.is_nan() {
                    0x7fff_ffff
                } else {
                    root.to_bits().into()
                }
            });
        }
    }

    #[test]
    fn the_mode_of_the_thread_is_set_aside_and_then_restored() {
        const FLUSH_AND_ROUND_UP: u32 = 0xc040;
        let add = Instruction::new("add.f32");
        let run = || {
            add.run(&[vec![1, 1], vec![0x3f80_0000, 0x0080_0000]])
                .concat()
        };
        let results = in_mode(FLUSH_AND_ROUND_UP, || {
            let mode = DefaultFloatMode::enter();
            let within = run();
            drop(mode);
            [within, run()]
        });
        assert_eq!(results, [[2, 0x3f80_0000], [0, 0x3f80_0001]]);
    }
}
