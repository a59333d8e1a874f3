//! Seeded tests that no text makes a parser of ours panic, overflow its stack or run away.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::host::tests::{edit_compiler_output, translate};
use super::unit::Unit;
use super::{encoding, lexer, mangling, ptx};
use crate::signature::ParamKind;
use crate::source::CudaSource;
use random_text::{SEEDS, babble, mutate};

const CUDA: &str = r#"__global__ __device__ __shared__ __constant__ __launch_bounds__ __forceinline__
    __attribute__ __activemask extern "C" template namespace inline typedef using operator alignas
    asm volatile if else for while do switch case constexpr void int64_t k x tex2D wmma ( ( ) ) [ ]
    { { } } < > <<< :: : ; ; , = + * & ? . -> "" " ' R"( )" /* */ // \ 1 1e+ é #pragma #include
    __has_include "h.h" <h.h> #"#;
const PTX: &str = ".entry .func .param .global .const .extern .maxntid .align .b8 .u64 .f32 . k \
    _Z1kPf _ZZ $x ( ) [ ] { } , ; = 0 8 4294967296 99999999999999999999 // /* \" é";
const MANGLED: &str = "_Z _ZZ _ZN N E I J L X T_ T0_ S_ S0_ St P K V R F A4_ A_ M Dp DT sr ad Li1E \
    Lj2E i f v 1k 6float4 6__half 10_INTERNAL_ 12_GLOBAL__N_1 14__device_stub_ 99 é";
const SIGNATURE: &str = "void k ns :: < > ( ) [ ] , * & const volatile unsigned long int float4 \
    (anonymous namespace) operator 32u 0x1f -1 true ' \" é";
const PROBE: &str = "_ZN15stream_executor5probeINS_9SignatureIFviPKf1SPA4_fEJLi4ELi1ELi8ELi4ELi12ELi1ELi8ELi4EEEEEE";
const ASSEMBLY: &str = "idivl %ecx .quad .section .tbss.x .rodata. \"awT\" \"aM\" _sub_I_00099_0 \
    call void @llvm.memcpy( i8* align 16 %7 ) !dbg !12 é";

fn read_source(text: &str) {
    let mut end = 0;
    for token in lexer::tokens(text) {
        assert!(token.start >= end && token.end() > token.start, "{text:?}");
        end = token.end();
    }
    translate(text);
    let mut source = CudaSource::inline(text);
    source.headers.push(("h.h".into(), text.into()));
    if let Ok(unit) = Unit::gather(&source) {
        let lines = encoding::normalize(text).lines().count();
        assert_eq!(unit.text.lines().count(), lines, "{text:?}");
    }
}

fn read_ptx(text: &str) {
    assert!(
        ptx::kernels(text).len() <= text.matches("entry").count(),
        "{text:?}"
    );
    assert!(
        ptx::globals(text)
            .iter()
            .all(|(_, symbol)| text.contains(symbol)),
        "{text:?}"
    );
}

fn read_symbol(symbol: &str) {
    let sized = mangling::describe(symbol, Some(&[8, 4]));
    assert_eq!(
        sized.params.map(|params| params.len()),
        Some(2),
        "{symbol:?}"
    );
    let name = mangling::describe(symbol, None).name;
    assert!(
        mangling::same_name(&name, &format!(" {name}")),
        "{symbol:?}"
    );
    mangling::probed_params(symbol);
    mangling::variable_name(symbol);
}

#[test]
fn any_source_is_scanned() {
    let real = include_str!("../../../tests/conformance/language/kernels/cooperation.cu");
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        read_source(&babble(
            random,
            CUDA,
            &[" ", " ", " ", "", "\n", "\n# 3 \"f\" 1\n"],
        ));
        read_source(&format!(
            "void f(volatile int* x) {{ {} }}",
            babble(random, CUDA, &[" "])
        ));
        if seed % 20 == 0 {
            read_source(&mutate(random, real));
        }
    }
}

#[test]
fn any_bytes_are_decoded() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let special = [
            0, b'\r', b'\n', b'a', 0x1a, 0xbb, 0xbf, 0xd8, 0xef, 0xfe, 0xff,
        ];
        let bytes =
            Vec::from_iter((0..random.usize(..12)).map(|_| special[random.usize(..special.len())]));
        let text = encoding::normalize(&encoding::decode(&bytes));
        assert!(text.ends_with('\n') && !text.contains('\r'), "{bytes:?}");
    }
}

#[test]
fn any_ptx_is_read() {
    let real = include_str!("../../../tests/conformance/kernels/advance.ptx");
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        read_ptx(&babble(random, PTX, &[" ", " ", "", "\n"]));
        read_ptx(&mutate(random, real));
    }
}

#[test]
fn any_symbol_is_described() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        read_symbol(&format!("_Z{}", babble(random, MANGLED, &[""])));
        read_symbol(&mutate(
            random,
            "_ZN2ns1tIfLj32EEEvPT_1SPA4_KfPK6float4PFviE",
        ));
    }
}

/// The parameters are written here, so their sizes are known.
#[test]
fn ptx_parameters_have_the_sizes_that_are_written() {
    let types = [
        ("u8", 1),
        ("s16", 2),
        ("f32", 4),
        ("b32", 4),
        ("u64", 8),
        ("f64", 8),
    ];
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (mut params, mut sizes) = (Vec::new(), Vec::new());
        for nth in 0..random.usize(..8) {
            let (name, size) = types[random.usize(..types.len())];
            let gap = [" ", "\t", "\n", " /* ) */ ", " // .param\n"][random.usize(..5)];
            let count = random.bool().then(|| random.usize(1..100));
            params.push(match count {
                Some(count) => format!(".param{gap}.align 8 .{name}{gap}p{nth}[{count}]"),
                None => format!(".param{gap}.{name}{gap}p{nth}"),
            });
            sizes.push(ParamKind::Untyped {
                size: size * count.unwrap_or(1),
            });
        }
        let text = format!(".visible .entry k({}) {{ ret; }}", params.join(","));
        let found = ptx::kernels(&text).pop().and_then(|kernel| kernel.params);
        let kinds = found.map(|params| Vec::from_iter(params.iter().map(|param| param.kind)));
        assert_eq!(kinds, Some(sizes), "{text:?}");
    }
}

/// Signatures come back as symbols, and users spell the names that are matched against them.
#[test]
fn any_signature_is_split_and_any_name_compared() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let [one, other] = [(); 2].map(|()| babble(random, SIGNATURE, &[" ", ""]));
        assert!(mangling::same_name(&one, &one), "{one:?}");
        let is_same = mangling::same_name(&one, &other);
        assert_eq!(
            is_same,
            mangling::same_name(&other, &one),
            "{one:?} {other:?}"
        );
        let real = "void ns::t<float, 32u>(float const (*) [4], void (*)(int, char))";
        for function in [one, mutate(random, real)] {
            let params = mangling::split_function(&function).map_or(0, |(_, params)| params.len());
            assert!(params <= function.matches(',').count() + 1, "{function:?}");
        }
        read_symbol(&mutate(random, PROBE));
    }
}

#[test]
fn any_compiler_output_is_edited() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let text = babble(random, ASSEMBLY, &[" ", ", ", "", "\n"]);
        edit_compiler_output(&text);
        edit_compiler_output(&format!("call void @llvm.memcpy({text}"));
    }
}

/// Linear work on these takes well under a second each, and quadratic work takes minutes.
#[test]
fn deep_nesting_and_long_runs_take_linear_time() {
    const COUNT: usize = 5_000;
    let within_reason = |what: &str, work: &dyn Fn()| {
        let start = Instant::now();
        work();
        assert!(
            start.elapsed() < Duration::from_secs(20),
            "{what}: {:?}",
            start.elapsed()
        );
    };
    for run in [
        "(",
        "{",
        "}",
        "<",
        "a<",
        "a<b,",
        "if (x) ",
        "for (;;) ",
        "do ",
        "namespace n {",
        "namespace ",
        "extern \"C\" {",
        "template <",
        "__shared__ ",
        "extern __shared__ int a[];",
        "volatile ",
        "asm ",
        "x = ",
        "x[0] = ",
        "case ",
        "f() const ",
        "R\"",
        "/*",
        "#include \"\n",
        "__global__ void k(){}",
    ] {
        let text = run.repeat(COUNT);
        within_reason(run, &|| {
            read_source(&format!("__device__ {text};"));
            read_source(&format!(
                "__global__ void k(volatile int* x) {{ {text} x[0] = 1; }}"
            ));
        });
    }
    for run in [
        ".entry k(",
        ".entry k{}",
        ".param ",
        ".global ",
        "{",
        ".maxntid 1,",
    ] {
        within_reason(run, &|| read_ptx(&run.repeat(COUNT)));
    }
    for run in ["P", "PF", "N1a", "1aI", "A1_", "DTad"] {
        within_reason(run, &|| read_symbol(&format!("_Z1k{}i", run.repeat(3000))));
    }
    for run in ["(", "a<", "a::", "unsigned ", "(*)(", "1u,"] {
        let text = run.repeat(COUNT);
        within_reason(run, &|| {
            assert!(mangling::same_name(&text, &text));
            mangling::split_function(&format!("void k{text}({text})"));
        });
    }
    // Each parameter names the one before it twice.
    let doubling = (0..35).map(|nth| char::from_digit(nth, 36).unwrap().to_ascii_uppercase());
    let doubling = String::from_iter(doubling.map(|nth| format!("S_IS{nth}_S{nth}_E")));
    within_reason("doubling", &|| {
        read_symbol(&format!("_Z1k1aIiiE{doubling}"))
    });
}
