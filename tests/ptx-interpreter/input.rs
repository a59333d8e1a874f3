//! Text that is malformed, unsupported, too large or oddly saved.

use stream_executor_ptx::ErrorKind::{self, Malformed, NotFound, TooLarge, Unsupported};
use stream_executor_ptx::{Error, MAX_MODULE_BYTES, Module};

use crate::support::{HEADER, assert_has, case};

#[track_caller]
fn assert_error<T: std::fmt::Debug>(
    result: Result<T, Error>,
    kind: ErrorKind,
    line: u32,
    words: &str,
) {
    let error = result.expect_err(words);
    assert_eq!((error.kind, error.line), (kind, Some(line)), "{error}");
    assert_has(
        &error.to_string(),
        &[&format!("line {line} of the PTX: "), words],
    );
}

#[test]
fn what_is_lacking_is_named_with_its_line() {
    for (instruction, words) in [
        (
            "tex.2d.v4.f32.f32 {%r1, %r2, %r3, %r4}, [%in, {%r1, %r2}];",
            "`tex.2d.v4.f32.f32`",
        ),
        (
            "wgmma.fence.sync.aligned;",
            "`wgmma.fence.sync.aligned`: the instruction is not",
        ),
        (
            "cp.async.bulk.commit_group;",
            "`cp.async.bulk.commit_group`",
        ),
        ("barrier.cluster.arrive;", "`.cluster`"),
        ("mov.u32 %r1, %clusterid.x;", "`%clusterid`"),
        ("ld.shared::cluster.u32 %r1, [%r2];", "`.shared::cluster`"),
        (
            "mbarrier.arrive.expect_tx.shared.b64 _, [%r1], 16;",
            "`.expect_tx`",
        ),
        ("ld.global.novel.u32 %r1, [%in];", "the modifier `.novel`"),
        ("add.novel.u32 %r1, %r1, %r1;", "the modifier `.novel`"),
        ("mov.f64 %d1, 0f3F800000;", "`0f`"),
        ("call outside;", "`outside` is not defined"),
        ("mov.u64 %d1, elsewhere;", "`elsewhere` has no address"),
        ("mov.u64 %d1, picture;", "`picture` is a texture"),
    ] {
        let module =
            ".extern .func outside(); .extern .global .u32 elsewhere; .global .texref picture;";
        let case = case(1, &format!("\n{instruction}")).module(module);
        assert_error(case.kernel(), Unsupported, 5, words);
    }
}

#[test]
fn only_the_kernels_that_reach_an_instruction_are_refused() {
    let module = ".func odd() { novel; }\n.entry other() { call odd; } .entry broken() { ? }";
    let case = case(1, "st.global.u32 [%out], 1;").module(module);
    let module = Module::open(&case.text()).unwrap();
    assert_error(module.kernel("other"), Unsupported, 4, "`novel`");
    assert_error(module.kernel("broken"), Malformed, 5, "found `?`");
    assert_eq!(module.kernel("odd").unwrap_err().kind, NotFound);
    let (_, out) = case
        .launch_with(&module.kernel("k").unwrap(), &false.into(), |_| {})
        .unwrap();
    assert_eq!(out, [1]);
}

#[test]
fn malformed_instruction_is_named_with_its_line() {
    for (instruction, words) in [
        ("add.u32 %r1, %r2;", "expected 3 operands"),
        ("add.u32 %r1, %r2, %r64;", "`%r64` is not declared"),
        ("add.u32 1, %r2, %r2;", "must be a register"),
        ("add.u64 %d1, %r2, %d2;", "cannot be an operand of type"),
        ("add.u32 %r1, %h1, 0;", "a register of 16 bits cannot"),
        ("add.u32 %r1, -%r2, %r2;", "a sign or a selector"),
        ("add.u32 %r1, %r2, 1.5;", "floating-point constant"),
        ("mov.u32 %tid.x, 1;", "must be a register"),
        ("mov.u32 %r1, 1 / 0;", "`/` has no value"),
        ("mov.u32 %r1, 0x1ffffffffffffffff;", "a valid number"),
        ("ld.global.v2.u32 {%r1}, [%in];", "2 elements, but found 1"),
        ("ld.global.u32 %r1, %in;", "in brackets"),
        ("ld.global.u64 %d1, [in];", "another state space"),
        ("@%r1 ret;", "not a predicate"),
        ("bra nowhere;", "`nowhere` is not a label"),
        ("twice: twice: ret;", "defined twice"),
        (".reg .u32 x, x;", "declared twice"),
        ("call k;", "`k`"),
        ("ret ret ret;", "expected `;`"),
    ] {
        assert_error(
            case(1, &format!("\n{instruction}")).kernel(),
            Malformed,
            5,
            words,
        );
    }
}

#[test]
fn malformed_module_is_refused_when_it_is_opened() {
    for (text, words) in [
        (".entry k() { ret;", "the `{` of line 4 is never closed"),
        ("/* open", "never closed"),
        (".file 1 \"open", "never closed"),
        (".global .u32 a[2] = {1, 2, 3};", "more elements"),
        (".global .u64 a = missing;", "`missing` is not declared"),
        (".global .align 3 .u32 a;", "alignment cannot be 3"),
        (".global .u32 a; .global .u32 a;", "defined twice"),
        (".entry k(.reg .u32 a) {}", "must be a `.param`"),
        (".novel", "`.novel` is unknown"),
        ("é", "0xc3"),
    ] {
        assert_error(
            Module::open(&format!("{HEADER}{text}")),
            Malformed,
            4,
            words,
        );
    }
    for text in ["", "__global__ void k() {}"] {
        assert_error(Module::open(text), Malformed, 1, "`.version`");
    }
    assert_error(
        Module::open(".version 7.0 .address_size 32"),
        Unsupported,
        1,
        "64-bit",
    );
}

#[test]
fn text_cut_short_anywhere_never_gives_the_kernel() {
    let text = case(1, "/* é */ st.global.u32 [%out], 1;")
        .module(".global .u8 a[] = {1, 2};")
        .text();
    for (end, _) in text.trim_end().char_indices() {
        assert!(
            Module::open(&text[..end])
                .and_then(|it| it.kernel("k"))
                .is_err(),
            "{end}"
        );
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = |open: &str, middle: &str, close: &str| {
        open.repeat(100_000) + middle + &close.repeat(100_000)
    };
    let operands = [
        deep("(", "1", ")"),
        deep("{", "1", "}"),
        deep("~", "1", ""),
        deep("1?", "1", ":1"),
        deep("[1,", "1", "]"),
    ];
    let bodies = operands.map(|operand| format!("mov.u32 %r1, {operand};"));
    for body in bodies.into_iter().chain([deep("{", "", "}")]) {
        assert_error(case(1, &body).kernel(), TooLarge, 4, "nests more than");
    }
    for module in [
        format!(".global .u8 a = {};", deep("1(", "1", ")")),
        format!(".global .attribute{} .u8 a;", deep("(", "", ")")),
    ] {
        assert_error(
            case(1, "").module(&module).kernel(),
            TooLarge,
            4,
            "nests more than",
        );
    }
}

#[test]
fn sizes_over_the_limits_are_refused() {
    for (module, body, words) in [
        (".global .u64 a[1 << 40][1 << 40];", "", "2 GiB"),
        (".global .u8 a[1 << 31], b[1 << 31];", "", "no room"),
        (".entry big(.param .b8 a[40000]) {}", "", "32764 bytes"),
        (
            "",
            ".local .u8 a[600000];",
            "`k` are over the limit of 512 KiB",
        ),
        ("", ".shared .u8 a[200000], b[200000];", "256 KiB"),
        ("", ".global .u8 a[1 << 29], b[1 << 29];", "no room"),
        (
            &format!(".global .u8 a{};", "[1]".repeat(33)),
            "",
            "32 dimensions",
        ),
        (
            "",
            &format!("ld{}.u32 %r1, [%in];", ".ca".repeat(100)),
            "256 bytes",
        ),
        ("", &";".repeat(5 << 20), "statements"),
    ] {
        assert_error(case(1, body).module(module).kernel(), TooLarge, 4, words);
    }
    let huge = String::from_utf8(vec![0; MAX_MODULE_BYTES + 1]).unwrap();
    assert_eq!(Module::open(&huge).unwrap_err().kind, TooLarge);
}

#[test]
fn long_chains_of_calls_and_loops_need_no_deep_stack() {
    let count = 10_000;
    let mut module = format!(".func f{count}() {{}}");
    (0..count)
        .rev()
        .for_each(|nth| module += &format!(".func f{nth}() {{ call f{}; }}", nth + 1));
    let heads = String::from_iter((0..count).map(|nth| format!("L{nth}: add.u32 %r1, %r1, 1;")));
    let tails = String::from_iter((0..count).rev().map(|nth| format!("@%p0 bra L{nth};")));
    let body = format!(".reg .u32 %many<4000000000>; {heads} call f0; {tails}");
    case(1, &body).module(&module).kernel().unwrap();
}

#[test]
fn byte_order_mark_crlf_and_a_final_nul_make_no_difference() {
    let saved = |text: String| format!("\u{feff}{}\0junk", text.replace('\n', "\r\n"));
    let good = case(1, "// one\n/* two\n*/ st.global.u32 [%out], 7;");
    let kernel = Module::open(&saved(good.text()))
        .unwrap()
        .kernel("k")
        .unwrap();
    assert_eq!(
        good.launch_with(&kernel, &false.into(), |_| {}).unwrap().1,
        [7]
    );
    let bad = case(1, "// one\n/* two\n*/ novel;");
    assert_error(
        Module::open(&saved(bad.text())).unwrap().kernel("k"),
        Unsupported,
        6,
        "novel",
    );
}
