//! Seeded comparisons of the integer instructions with unbounded or bit-by-bit arithmetic.

use super::{INTEGERS, Instruction, Rng, Type, mask, patterned_bits, saturate, types, value};

fn source(rng: &mut Rng, ty: Type) -> u64 {
    patterned_bits(rng, ty.bits())
}

/// Checks an instruction against a function of its sources' values.
fn check(mnemonic: &str, reference: impl Fn(i128, i128, i128, i128) -> i128) {
    let instruction = Instruction::new(mnemonic);
    let types = &instruction.operation.sources;
    instruction.check(source, |case| {
        let source = |index: usize| case.get(index).map_or(0, |&bits| value(types[index], bits));
        reference(source(0), source(1), source(2), source(3)) as u64
    });
}

/// Builds a value from its bits.
fn from_bits(count: u32, bit: impl Fn(i128) -> bool) -> i128 {
    (0..count.into())
        .map(|index| i128::from(bit(index)) << index)
        .sum()
}

fn bit(value: i128, index: i128) -> bool {
    value >> index.min(127) & 1 != 0
}

#[test]
fn arithmetic_is_that_of_unbounded_integers() {
    for (name, ty) in types("u16 s16 u32 s32 u64 s64") {
        let high = |a: i128, b: i128| a.wrapping_mul(b) >> ty.bits();
        check(&format!("add.{name}"), |a, b, _, _| a + b);
        check(&format!("sub.{name}"), |a, b, _, _| a - b);
        check(&format!("mul.lo.{name}"), |a, b, _, _| a.wrapping_mul(b));
        check(&format!("mul.hi.{name}"), |a, b, _, _| high(a, b));
        check(&format!("mad.lo.{name}"), |a, b, c, _| {
            a.wrapping_mul(b).wrapping_add(c)
        });
        check(&format!("mad.hi.{name}"), |a, b, c, _| high(a, b) + c);
        check(&format!("div.{name}"), |a, b, _, _| {
            a.checked_div(b).unwrap_or(-1)
        });
        check(&format!("rem.{name}"), |a, b, _, _| {
            a.checked_rem(b).unwrap_or(-1)
        });
        check(&format!("min.{name}"), |a, b, _, _| a.min(b));
        check(&format!("max.{name}"), |a, b, _, _| a.max(b));
        check(&format!("sad.{name}"), |a, b, c, _| (a - b).abs() + c);
        check(&format!("shr.{name}"), |a, b, _, _| a >> b.min(100));
        if ty.bits() < 64 {
            check(&format!("mul.wide.{name}"), |a, b, _, _| a * b);
            check(&format!("mad.wide.{name}"), |a, b, c, _| a * b + c);
        }
        if ty.is_signed() {
            check(&format!("abs.{name}"), |a, _, _, _| a.abs());
            check(&format!("neg.{name}"), |a, _, _, _| -a);
        }
    }
    check("add.sat.s32", |a, b, _, _| saturate(Type::S32, a + b));
    check("sub.sat.s32", |a, b, _, _| saturate(Type::S32, a - b));
    check("mad.hi.sat.s32", |a, b, c, _| {
        saturate(Type::S32, ((a * b) >> 32) + c)
    });
}

#[test]
fn products_of_parts_use_each_part_by_its_sign() {
    let part = |word: i128, bits: u32, index: u32, ty: Type| {
        let part = word >> (bits * index) & ((1 << bits) - 1);
        part - (i128::from(ty.is_signed() && bit(part, (bits - 1).into())) << bits)
    };
    for (a_name, a_type) in types("u32 s32") {
        let product = |a, b| part(a, 24, 0, a_type) * part(b, 24, 0, a_type);
        check(&format!("mul24.lo.{a_name}"), |a, b, _, _| product(a, b));
        check(&format!("mad24.hi.{a_name}"), |a, b, c, _| {
            (product(a, b) >> 16) + c
        });
        for (b_name, b_type) in types("u32 s32") {
            for (opcode, terms, skip) in [("dp4a", 4, 0), ("dp2a.lo", 2, 0), ("dp2a.hi", 2, 2)] {
                check(&format!("{opcode}.{a_name}.{b_name}"), |a, b, c, _| {
                    let term = |i| part(a, 32 / terms, i, a_type) * part(b, 8, skip + i, b_type);
                    c + (0..terms).map(term).sum::<i128>()
                });
            }
            for (opcode, function) in [
                ("vadd", (|a, b| a + b) as fn(i128, i128) -> i128),
                ("vsub", |a, b| a - b),
                ("vabsdiff", |a, b| (a - b).abs()),
                ("vmin", i128::min),
                ("vmax", i128::max),
                ("vavrg", |a, b| ((a + b) as f64 / 2.0).round() as i128),
            ] {
                for (count, result) in [(2, Type::S16), (4, Type::S8)] {
                    let bits = result.bits();
                    let element =
                        |a, b, i| function(part(a, bits, i, a_type), part(b, bits, i, b_type));
                    let form = format!("{opcode}{count}.s32.{a_name}.{b_name}");
                    check(&format!("{form}.add"), |a, b, c, _| {
                        c + (0..count).map(|i| element(a, b, i)).sum::<i128>()
                    });
                    check(&format!("{form}.sat"), |a, b, _, _| {
                        let field =
                            |i| saturate(result, element(a, b, i)) & i128::from(mask(result));
                        (0..count).map(|i| field(i) << (bits * i)).sum()
                    });
                }
            }
        }
    }
}

#[test]
fn a_chain_of_carries_computes_a_number_of_two_words() {
    for (name, ty) in types("u32 u64") {
        let join = |low: u64, high: u64| u128::from(high) << ty.bits() | u128::from(low);
        for opcode in ["add", "sub"] {
            let first = Instruction::new(&format!("{opcode}.cc.{name}"));
            let second = Instruction::new(&format!("{opcode}c.{name}"));
            let (lows, mut highs) = (first.cases(source), second.cases(source));
            let low_results = first.run(&lows);
            for (high, low_result) in highs.iter_mut().zip(&low_results) {
                high[2] = low_result[1];
            }
            for (index, high_result) in second.run(&highs).iter().enumerate() {
                let [a, b] = [0, 1].map(|source| join(lows[index][source], highs[index][source]));
                let expected = if opcode == "add" {
                    a.wrapping_add(b)
                } else {
                    a.wrapping_sub(b)
                };
                let result = join(low_results[index][0], high_result[0]);
                assert_eq!(
                    result,
                    expected & join(mask(ty), mask(ty)),
                    "{a:x} {opcode} {b:x}"
                );
            }
        }
        check(&format!("madc.hi.{name}"), |a, b, c, carry| {
            (a.wrapping_mul(b) >> ty.bits()) + c + carry
        });
    }
}

#[test]
fn bit_instructions_agree_with_a_loop_over_the_bits() {
    for (name, ty) in types("b16 b32 b64") {
        check(&format!("and.{name}"), |a, b, _, _| a & b);
        check(&format!("or.{name}"), |a, b, _, _| a | b);
        check(&format!("xor.{name}"), |a, b, _, _| a ^ b);
        check(&format!("not.{name}"), |a, _, _, _| !a);
        check(&format!("cnot.{name}"), |a, _, _, _| (a == 0).into());
        check(
            &format!("selp.{name}"),
            |a, b, c, _| if c == 1 { a } else { b },
        );
        check(&format!("shl.{name}"), |a, b, _, _| {
            from_bits(ty.bits(), |i| i >= b && bit(a, i - b))
        });
    }
    for bits in [32, 64] {
        let top = i128::from(bits) - 1;
        let byte = |count: i128| if bits == 32 { count % 256 } else { count };
        check(&format!("popc.b{bits}"), |a, _, _, _| {
            (0..=top).filter(|&i| bit(a, i)).count() as i128
        });
        check(&format!("clz.b{bits}"), |a, _, _, _| {
            (0..=top).rev().take_while(|&i| !bit(a, i)).count() as i128
        });
        check(&format!("brev.b{bits}"), |a, _, _, _| {
            from_bits(bits, |i| bit(a, top - i))
        });
        check(&format!("bfi.b{bits}"), |a, b, start, length| {
            let field = byte(start)..byte(start) + byte(length);
            from_bits(bits, |i| {
                if field.contains(&i) {
                    bit(a, i - field.start)
                } else {
                    bit(b, i)
                }
            })
        });
        for sign in ["u", "s"] {
            check(&format!("bfind.{sign}{bits}"), |a, _, _, _| {
                (0..=top)
                    .rev()
                    .find(|&i| bit(a, i) != (a < 0))
                    .unwrap_or(-1)
            });
            check(&format!("bfe.{sign}{bits}"), |a, start, length, _| {
                let (start, length) = (byte(start), byte(length));
                let fill = sign == "s" && length > 0 && bit(a, start + length - 1);
                from_bits(bits, |i| if i < length { bit(a, start + i) } else { fill })
            });
        }
    }
    for mode in ["clamp", "wrap"] {
        let count = |count: i128| {
            if mode == "clamp" {
                count.min(32)
            } else {
                count % 32
            }
        };
        check(&format!("shf.l.{mode}.b32"), |a, b, c, _| {
            (b << 32 | a) << count(c) >> 32
        });
        check(&format!("shf.r.{mode}.b32"), |a, b, c, _| {
            (b << 32 | a) >> count(c)
        });
        check(&format!("bmsk.{mode}.b32"), |a, b, _, _| {
            from_bits(32, |i| (count(a)..count(a) + count(b)).contains(&i))
        });
        check(&format!("szext.{mode}.s32"), |a, b, _, _| {
            from_bits(32, |i| count(b) > 0 && bit(a, i.min(count(b) - 1)))
        });
    }
    check("prmt.b32", |a, b, c, _| {
        from_bits(32, |i| {
            let selector = c >> (i / 8 * 4);
            bit(
                b << 32 | a,
                selector % 8 * 8 + if bit(selector, 3) { 7 } else { i % 8 },
            )
        })
    });
}

#[test]
fn comparisons_and_conversions_go_by_value() {
    for (name, _) in types("u16 s16 u32 s32 u64 s64") {
        for (relation, holds) in [
            ("eq", i128::eq as fn(&i128, &i128) -> bool),
            ("ne", i128::ne),
            ("lt", i128::lt),
            ("le", i128::le),
            ("gt", i128::gt),
            ("ge", i128::ge),
        ] {
            check(&format!("setp.{relation}.{name}"), |a, b, _, _| {
                holds(&a, &b).into()
            });
            check(&format!("set.{relation}.xor.u32.{name}"), |a, b, c, _| {
                -(i128::from(holds(&a, &b)) ^ c)
            });
        }
    }
    for (to_name, to) in types(INTEGERS) {
        for (from_name, from) in types(INTEGERS) {
            let form = format!("{to_name}.{from_name}");
            check(&format!("cvt.{form}"), |a, _, _, _| {
                value(to, a as u64 & mask(to))
            });
            let extremes = [i128::MIN, i128::MAX].map(|extreme| saturate(from, extreme));
            if extremes
                .iter()
                .any(|&extreme| saturate(to, extreme) != extreme)
            {
                check(&format!("cvt.sat.{form}"), |a, _, _, _| saturate(to, a));
            }
        }
    }
}
