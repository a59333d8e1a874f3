//! The table of edge values, and the forms that are refused.

use super::{Instruction, Operand, Type};

/// Reads the decorations of a value in `edges.txt`, and returns the bare value too.
fn operand(text: &str) -> (&str, Operand<'_>) {
    let (text, selector) = text
        .split_once(':')
        .map_or((text, None), |(a, b)| (a, Some(b)));
    let (text, is_negated) = text
        .strip_prefix("neg")
        .map_or((text, false), |text| (text, true));
    let immediate = text
        .strip_prefix("0x")
        .and_then(|hex| u64::from_str_radix(hex, 16).ok());
    (
        text,
        Operand {
            immediate,
            selector,
            is_negated,
        },
    )
}

fn bits(text: &str, ty: Type) -> u64 {
    match (operand(text), ty) {
        (
            (
                _,
                Operand {
                    immediate: Some(bits),
                    ..
                },
            ),
            _,
        ) => bits,
        ((text, _), Type::F32) => text.parse::<f32>().unwrap().to_bits().into(),
        ((text, _), Type::F64) => text.parse::<f64>().unwrap().to_bits(),
        ((text, _), _) => text.parse::<i128>().unwrap() as u64,
    }
}

#[test]
fn edge_values_give_the_results_in_the_table() {
    let mut failures = Vec::new();
    for line in include_str!("edges.txt").lines() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (left, right) = line.split_once(" = ").unwrap();
        let (left, expected): (Vec<_>, Vec<_>) = (
            left.split_whitespace().collect(),
            right.split_whitespace().collect(),
        );
        let (mnemonic, sources) = (left[0], &left[1..]);
        let written = expected.len() - usize::from(mnemonic.contains(".cc"));
        let operands: Vec<_> = expected
            .iter()
            .chain(sources)
            .map(|text| operand(text).1)
            .collect();
        let instruction = Instruction::with_operands(mnemonic, written, &operands)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        let operation = &instruction.operation;
        assert_eq!(operation.sources.len(), sources.len(), "{line}");

        let case = sources
            .iter()
            .zip(&operation.sources)
            .map(|(text, &ty)| bits(text, ty));
        let expected: Vec<_> = (expected.iter().zip(&operation.destinations))
            .map(|(text, &ty)| bits(text, ty) & instruction.defined_bits(ty))
            .collect();
        let results = instruction.run(&vec![case.collect(); 64]);
        if let Some(result) = results.iter().find(|&result| *result != expected) {
            failures.push(format!("{line}, but it gave {result:x?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_form_that_is_not_honoured_is_refused_by_name() {
    for (mnemonic, reason) in [
        ("add.sat.u32", "`.sat`"),
        ("add.ftz.f64", "`.ftz`"),
        ("add.rz.f16", "`.rz`"),
        ("add.sat.bf16", "`.sat`"),
        ("add.cc.u16", "`.cc`"),
        ("add.b32", "`.b32`"),
        ("add.rn.rz.f32", "`.rz`"),
        ("add.f32x2", "no type"),
        ("abs.u32", "`.u32`"),
        ("mul.s32", "`.lo`"),
        ("mul.wide.u64", "`.lo` or `.hi`"),
        ("mul.hi.sat.s32", "`.sat`"),
        ("mad.lo.sat.s32", "`.sat`"),
        ("mad.wide.sat.s32", "`.sat`"),
        ("fma.f32", "`.rn`"),
        ("fma.rn.oob.f16", "`.oob`"),
        ("fma.rn.relu.f32", "`.relu`"),
        ("fma.rn.sat.relu.f16", "`.relu`"),
        ("rem.f32", "`.f32`"),
        ("div.rn.f16", "`.f16`"),
        ("sin.f32", "`.approx`"),
        ("sin.approx.f64", "`.f64`"),
        ("tanh.approx.ftz.f32", "`.ftz`"),
        ("ex2.approx.bf16", "`.ftz`"),
        ("min.xorsign.f32", "`.abs`"),
        ("min.abs.f32", "`.abs`"),
        ("max.NaN.f64", "`.NaN`"),
        ("shl.s32", "`.s32`"),
        ("shf.l.b32", "`.clamp`"),
        ("lop3.b32", "constant"),
        ("setp.lt.b32", "`.eq`"),
        ("setp.lo.s32", "`.lt`"),
        ("setp.equ.s32", "`.eq`"),
        ("setp.eq.ftz.f64", "`.ftz`"),
        ("setp.eq.f16x2", "two destinations"),
        ("cvt.s32.f32", "`.rni`"),
        ("cvt.f32.s32", "`.rn`"),
        ("cvt.f16.f32", "`.rn`"),
        ("cvt.rn.f64.f32", "`.rn`"),
        ("cvt.rn.f32.f32", "`.rn`"),
        ("cvt.sat.s64.s32", "`.sat`"),
        ("cvt.rn.ftz.f16.f64", "`.ftz`"),
        ("cvt.rm.relu.f16.f32", "`.relu`"),
        ("cvt.rn.e4m3x2.f32", "`.satfinite`"),
        ("cvt.rn.f32.e4m3x2", "`.e4m3x2`"),
        ("cvt.rs.f16x2.f32", "`.rn`"),
        ("vadd4.u32.u32.u32.sat.add", "`.add`"),
        ("vshl.u32.u32.s32.wrap", "`.s32`"),
        ("vavrg.u32.u32.u32", "unknown opcode"),
    ] {
        match Instruction::with_operands(mnemonic, 1, &[]) {
            Ok(_) => panic!("{mnemonic} was accepted"),
            Err(error) => assert!(error.message.contains(reason), "{mnemonic}: {error}"),
        }
    }
}

#[test]
fn a_selector_that_means_nothing_is_refused() {
    for (opcode, operand, selector) in [
        ("vadd", 1, "b4"),
        ("vadd", 0, "h10"),
        ("vadd2", 0, "h01"),
        ("vadd2", 0, "h"),
        ("vadd2", 1, "h40"),
        ("vadd2", 2, "b10"),
        ("vadd4", 0, "b33"),
        ("vadd4", 1, "b321"),
        ("vadd4", 2, "b8210"),
    ] {
        let mut operands = [Operand::default(); 4];
        operands[operand].selector = Some(selector);
        let result = Instruction::with_operands(&format!("{opcode}.u32.u32.u32"), 1, &operands);
        let error = result
            .err()
            .unwrap_or_else(|| panic!("{opcode} took {selector}"));
        assert!(error.message.contains(&format!("`.{selector}`")), "{error}");
    }
}
