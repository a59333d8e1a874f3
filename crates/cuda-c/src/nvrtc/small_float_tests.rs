//! Holds our `cuda_fp16.h` and `cuda_bf16.h` to the instructions that each GPU has.

use std::fmt::Write;

use super::*;

/// The PTX of `source`, which has also been assembled for that GPU, without NVIDIA's headers. It is
/// `None` if there is no NVRTC, or if NVRTC does not compile for that GPU.
fn ptx_with_our_headers(source: &str, capability: (u32, u32)) -> Option<String> {
    let nvrtc = tests::nvrtc_for("a test of our 16-bit floats")?.nvrtc;
    let (source, arch) = (CudaSource::inline(source), capability.0 * 10 + capability.1);
    let compilation = Compilation {
        nvrtc,
        architecture: Architecture {
            is_virtual: false,
            number: *nvrtc.archs.iter().find(|&&known| known == arch)?,
            suffix: None,
        },
        unit: &Unit::gather(&source).unwrap(),
        toolkit: &Toolkit::default(),
        cache: None,
        started: Instant::now(),
        is_wanted: &|| true,
    };
    match compilation.run(Goal::Code, &[], &[Dialect::Toolkit]) {
        Ok((_, output)) => Some(output.ptx),
        Err(Failure::Rejected(log)) => panic!("sm_{arch}: {log}"),
        Err(Failure::Broken(error)) => panic!("sm_{arch}: {error}"),
    }
}

/// Each architecture that brought instructions for 16-bit floats, the oldest, and a newer one.
const ARCHS: [u32; 8] = [50, 53, 60, 70, 75, 80, 90, 120];

const NEVER: u32 = u32::MAX;

/// An expression, the instruction that it should become, and the first architectures that have that
/// for `__half` and for `__nv_bfloat16`, by the PTX ISA. `@` stands for the type, as the names of
/// functions and of instructions spell it. `s` points to such values, and `p` to pairs.
type Case = (String, String, [u32; 2]);

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |code: &str, instruction: &str, since| {
        cases.push((code.to_owned(), instruction.to_owned(), since));
    };
    add("__@2float(*s)", "cvt.f32.@", [50, 90]);
    add("__float2@(*(float*)s)", "cvt.rn.@.f32", [50, 80]);
    add("__double2@(*(double*)s)", "cvt.rn.@.f64", [50, 90]);
    add("__float22@2_rn(*(float2*)s)", "cvt.rn.@x2.f32", [80, 80]);
    add("static_cast<int>(*s)", "cvt.rzi.s32.@", [50, 90]);
    add("static_cast<signed char>(*s)", "cvt.rzi.s8.@", [50, 90]);
    add("static_cast<unsigned char>(*s)", "cvt.rzi.u8.@", [50, 90]);
    add("Small(*(long*)s)", "cvt.rn.@.s64", [50, 90]);
    let integers = [("short", "s16"), ("ushort", "u16"), ("int", "s32")];
    let wider = [("uint", "u32"), ("ll", "s64"), ("ull", "u64")];
    for (way, mode, since) in [
        ("rn", "rn", 80),
        ("rz", "rz", 80),
        ("ru", "rp", 90),
        ("rd", "rm", 90),
    ] {
        let code = format!("__float2@_{way}(*(float*)s)");
        add(&code, &format!("cvt.{mode}.@.f32"), [50, since]);
        for (word, name) in integers.into_iter().chain(wider) {
            let code = format!("__{word}2@_{way}(*(long*)s)");
            add(&code, &format!("cvt.{mode}.@.{name}"), [50, 90]);
            let code = format!("__@2{word}_{way}(*s)");
            add(&code, &format!("cvt.{mode}i.{name}.@"), [50, 90]);
        }
    }
    for (name, mode) in [
        ("ceil", "rpi"),
        ("floor", "rmi"),
        ("rint", "rni"),
        ("trunc", "rzi"),
    ] {
        add(
            &format!("h{name}(*s)"),
            &format!("cvt.{mode}.@.@"),
            [50, 90],
        );
    }
    add("*s < s[1]", "setp.lt.@", [53, 90]);
    add("*p + p[1]", "add.@x2", [53, 90]);
    add("atomicAdd(s, s[1])", "atom.add.noftz.@", [70, 90]);
    add("atomicAdd(p, p[1])", "atom.add.noftz.@x2", [60, 90]);
    for name in ["eq", "ne", "lt", "le", "gt", "ge"] {
        for test in [name.to_owned(), format!("{name}u")] {
            for (code, instruction) in [
                (format!("__h{test}(*s, s[1])"), format!("setp.{test}.@")),
                (
                    format!("__h{test}2(*p, p[1])"),
                    format!("set.{test}.@x2.@x2"),
                ),
                (
                    format!("__hb{test}2(*p, p[1])"),
                    format!("set.{test}.u32.@x2"),
                ),
            ] {
                add(&code, &instruction, [53, 90]);
            }
        }
    }
    // `#` is where the form for pairs has a 2.
    let mut add_both = |name: &str, operands: usize, instruction: &str, since| {
        for (two, pointer, width) in [("", 's', ""), ("2", 'p', "x2")] {
            let operands = Vec::from_iter((0..operands).map(|nth| format!("{pointer}[{nth}]")));
            let code = format!("{}({})", name.replace('#', two), operands.join(", "));
            add(&code, &format!("{instruction}.@{width}"), since);
        }
    };
    add_both("__hneg#", 1, "neg", [53, 80]);
    add_both("__habs#", 1, "abs", [53, 80]);
    add_both("h#tanh_approx", 1, "tanh.approx", [75, 90]);
    add_both("__hfma#", 3, "fma.rn", [53, 80]);
    add_both("__hfma#_sat", 3, "fma.rn.sat", [53, NEVER]);
    add_both("__hfma#_relu", 3, "fma.rn.relu", [80, 80]);
    for name in ["add", "sub", "mul"] {
        add_both(&format!("__h{name}#"), 2, name, [53, 90]);
        add_both(
            &format!("__h{name}#_rn"),
            2,
            &format!("{name}.rn"),
            [53, 90],
        );
        add_both(
            &format!("__h{name}#_sat"),
            2,
            &format!("{name}.sat"),
            [53, NEVER],
        );
    }
    for name in ["min", "max"] {
        add_both(&format!("__h{name}#"), 2, name, [80, 80]);
        add_both(
            &format!("__h{name}#_nan"),
            2,
            &format!("{name}.NaN"),
            [80, 80],
        );
    }
    cases
}

/// A kernel for each of `expressions`, in the type that functions name with `word`.
fn source_of<'a>(word: &str, expressions: impl Iterator<Item = &'a str>) -> String {
    let mut source = format!("#include <cuda_bf16.h>\nusing Small = __nv_{word};\n");
    for (nth, code) in expressions.enumerate() {
        let code = code.replace('@', word);
        let _ = writeln!(
            source,
            "extern \"C\" __global__ void k{nth}(Small* s, __nv_{word}2* p, void* out) {{ \
             *static_cast<decltype({code})*>(out) = {code}; }}"
        );
    }
    source
}

/// The instructions on 16-bit floats in the kernel for expression `nth`.
fn instructions_of(ptx: &str, nth: usize) -> Vec<&str> {
    let mut entries = ptx.split(".entry ");
    let entry = entries.find(|entry| entry.starts_with(&format!("k{nth}(")));
    let words = entry.expect("each has a kernel").split_whitespace();
    words.filter(|word| word.contains("f16")).collect()
}

#[test]
fn each_function_is_one_instruction_on_every_gpu_that_has_it() {
    let cases = cases();
    for (column, (word, name)) in [("half", "f16"), ("bfloat16", "bf16")]
        .into_iter()
        .enumerate()
    {
        let source = source_of(word, cases.iter().map(|(code, ..)| &**code));
        for arch in ARCHS {
            // The assembler refuses an instruction that the GPU lacks.
            let Some(ptx) = ptx_with_our_headers(&source, (arch / 10, arch % 10)) else {
                continue;
            };
            for (nth, (code, instruction, since)) in cases.iter().enumerate() {
                if arch >= since[column] {
                    let found = instructions_of(&ptx, nth);
                    let expected = instruction.replace('@', name);
                    assert_eq!(found, [expected], "{code} for {word} on sm_{arch}");
                }
            }
        }
    }
}

#[test]
fn bfloat_arithmetic_on_sm_80_is_one_fma() {
    let cases = [
        ("*s + s[1]", "fma.rn.bf16"),
        ("*s - s[1]", "fma.rn.bf16"),
        ("*s * s[1]", "fma.rn.bf16"),
        ("*p + p[1]", "fma.rn.bf16x2"),
        ("*p - p[1]", "fma.rn.bf16x2"),
        ("*p * p[1]", "fma.rn.bf16x2"),
    ];
    let source = source_of("bfloat16", cases.iter().map(|&(code, _)| code));
    let Some(ptx) = ptx_with_our_headers(&source, (8, 0)) else {
        return;
    };
    for (nth, (code, instruction)) in cases.into_iter().enumerate() {
        assert_eq!(instructions_of(&ptx, nth), [instruction], "{code}");
    }
}
