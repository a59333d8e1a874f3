//! Calls, recursion, the stack, and the functions that the driver supplies.

use stream_executor_ptx::FaultKind;

use crate::support::case;

/// Keeps `n` in a register and in local memory across its calls.
const FIBONACCI: &str = ".func (.param .u32 result) fibonacci(.param .u32 n) {
    .reg .pred %p; .reg .u32 %r<4>; .local .u32 kept;
    ld.param.u32 %r0, [n]; setp.lt.u32 %p, %r0, 2; @%p bra done;
    st.local.u32 [kept], %r0; sub.u32 %r1, %r0, 1;
    { .param .u32 a; .param .u32 b; st.param.u32 [a], %r1; call (b), fibonacci, (a);
    ld.param.u32 %r2, [b]; }
    ld.local.u32 %r1, [kept]; sub.u32 %r1, %r1, 2;
    { .param .u32 a; .param .u32 b; st.param.u32 [a], %r1; call (b), fibonacci, (a);
    ld.param.u32 %r3, [b]; }
    add.u32 %r0, %r2, %r3;
    done: st.param.u32 [result], %r0; ret;
}";

pub(crate) const BUILT_INS: &str = "\
    .extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments); \
    .extern .func (.param .b64 block) malloc(.param .b64 size); \
    .extern .func free(.param .b64 block); \
    .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);";

fn string(name: &str, text: &str) -> String {
    let bytes = Vec::from_iter(text.bytes().map(|byte| byte.to_string()));
    format!(
        ".global .b8 {name}[{}] = {{{}}};",
        text.len() + 1,
        bytes.join(",")
    )
}

#[test]
fn each_lane_recurses_to_its_own_depth() {
    let body = "rem.u32 %r1, %t, 13; call (%r2), fibonacci, (%r1); st.global.u32 [%mine], %r2;";
    let fibonacci = |n| (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0;
    case(40, body)
        .module(FIBONACCI)
        .gives(|t| fibonacci(t % 13));
}

#[test]
fn functions_may_call_each_other_with_registers() {
    let function = |name, other, factor| {
        format!(
            ".func (.reg .u32 %sum) {name}(.reg .u32 %n) {{
                .reg .pred %p; .reg .u32 %less; setp.ne.u32 %p, %n, 0; mov.u32 %sum, 0;
                sub.u32 %less, %n, 1; @%p call (%sum), {other}, (%less);
                @%p mad.lo.u32 %sum, %n, {factor}, %sum;
            }}"
        )
    };
    let prototype = ".func (.reg .u32 %sum) odd(.reg .u32 %n);".to_owned();
    let module = prototype + &function("even", "odd", 1) + &function("odd", "even", 100);
    let body = "call (%r1), even, (%t); st.global.u32 [%mine], %r1;";
    let sum = |t| {
        (1..=t)
            .map(|n| if (t - n) % 2 == 0 { n } else { 100 * n })
            .sum()
    };
    case(33, body).module(&module).gives(sum);
}

const POINTERS: &str = "\
    .func (.param .u32 r) twice(.param .u32 x) { .reg .u32 %r; ld.param.u32 %r, [x]; \
        add.u32 %r, %r, %r; st.param.u32 [r], %r; } \
    .func (.param .u32 r) square(.param .u32 x) { .reg .u32 %r; ld.param.u32 %r, [x]; \
        mul.lo.u32 %r, %r, %r; st.param.u32 [r], %r; } \
    .global .u64 table[3] = {twice, square, 0};";

#[test]
fn each_lane_calls_through_its_own_pointer() {
    let case = |entries| {
        let body = format!(
            "rem.u32 %r1, %t, {entries}; mov.u64 %d1, table; mad.wide.u32 %d1, %r1, 8, %d1;
             ld.global.u64 %d2, [%d1]; type: .callprototype (.param .u32 _) _ (.param .u32 _);
             call (%r2), %d2, (%t), type; activemask.b32 %r3; and.b32 %r2, %r2, %r3;
             st.global.u32 [%mine], %r2;"
        );
        case(32, &body).module(POINTERS)
    };
    case(2).gives(|t| if t % 2 == 0 { 2 * t } else { t * t });
    case(3).faults(
        FaultKind::IllegalInstruction,
        &["a pointer to no function", "thread (2, 0, 0)"],
    );
}

#[test]
fn struct_goes_by_value_and_a_callee_may_hold_a_barrier() {
    let module = ".func (.param .align 4 .b8 r[8]) swap(.param .align 4 .b8 pair[8]) {
        .reg .u32 %a, %b; .reg .u64 %at; mov.u64 %at, pair; ld.local.u32 %a, [%at];
        ld.param.u32 %b, [pair+4]; bar.sync 0; st.param.u32 [r], %b; st.param.u32 [r+4], %a; }";
    let body = ".param .align 4 .b8 a[8]; .param .align 4 .b8 b[8];
        st.param.u32 [a], %t; st.param.u32 [a+4], 1000; call (b), swap, (a);
        ld.param.u32 %r1, [b]; ld.param.u32 %r2, [b+4]; sub.u32 %r1, %r1, %r2;
        st.global.u32 [%mine], %r1;";
    case(64, body).module(module).gives(|t| 1000 - t);
}

#[test]
fn endless_recursion_overflows_the_stack() {
    let case = case(32, "call again;").module(".func again() { call again; }");
    case.faults(FaultKind::StackOverflow, &["stack overflow at line 4"]);
}

#[test]
fn alloca_lasts_until_the_stack_is_restored() {
    let body = "stacksave.u64 %d1; mul.wide.u32 %d2, %t, 400; add.u64 %d2, %d2, 4;
        alloca.u64 %d3, %d2, 16; add.u64 %d3, %d3, %d2; st.local.u32 [%d3+-4], %t;
        ld.local.u32 %r1, [%d3+-4]; st.global.u32 [%mine], %r1; stackrestore.u64 %d1;";
    case(32, body).gives(|t| t);
    let late = format!("{body} st.local.u32 [%d3+-4], 0;");
    case(32, &late).faults(FaultKind::IllegalAddress, &["the thread's local memory"]);
}

#[test]
fn printf_formats_as_c_does() {
    let format = "%d|%-4u|%#llx|%.2f|%5.2s|%c|%hhd|%*d|%%|%y\n";
    let module = [BUILT_INS, &string("format", format), &string("word", "abc")].concat();
    let body =
        ".local .align 8 .b8 list[48]; cvta.global.u64 %d1, format; cvta.global.u64 %d2, word;
        st.local.u32 [list], -1; st.local.u32 [list+4], %t; st.local.u64 [list+8], 0xabcdef012345;
        st.local.f64 [list+16], 2.5; st.local.u64 [list+24], %d2; st.local.u32 [list+32], 120;
        st.local.u32 [list+36], 255; st.local.u32 [list+40], 3; st.local.u32 [list+44], 7;
        cvta.local.u64 %d3, list; call (%r1), vprintf, (%d1, %d3); st.global.u32 [%mine], %r1;";
    let (report, out) = case(2, body).module(&module).launch();
    let line = |t| format!("-1|{t}   |0xabcdef012345|2.50|   ab|x|-1|  7|%|%y\n");
    assert_eq!(
        String::from_utf8(report.output).unwrap(),
        line(0) + &line(1)
    );
    assert_eq!(out, [9, 9]);
}

#[test]
fn failed_assertion_names_its_expression_and_its_line() {
    let module = [
        BUILT_INS,
        &string("text", "n > 0"),
        &string("file", "sum.cu"),
    ]
    .concat();
    let body = "cvta.global.u64 %d1, text; cvta.global.u64 %d2, file; setp.eq.u32 %p0, %t, 37;
        @%p0 call __assertfail, (%d1, %d2, 12, %d1, 1);";
    let whole = "assertion `n > 0` failed at sum.cu:12 in block (0, 0, 0), thread (37, 0, 0)";
    case(64, body)
        .module(&module)
        .faults(FaultKind::Assert, &[whole]);
}

#[test]
fn block_from_malloc_has_bounds_and_an_end() {
    let case = |rest: &str| {
        let body = format!("call (%d1), malloc, (32); st.u32 [%d1+28], %t; {rest}");
        case(8, &body).module(BUILT_INS)
    };
    case("ld.u32 %r1, [%d1+28]; call free, (%d1); st.global.u32 [%mine], %r1;").gives(|t| t);
    case("call (%d1), malloc, (1 << 40); setp.eq.u64 %p0, %d1, 0; @%p0 st.u32 [%mine], 1;")
        .gives(|_| 1);
    let kind = FaultKind::IllegalAddress;
    case("st.u32 [%d1+32], 0;").faults(
        kind,
        &["offset 32 of a block from malloc or new (32 bytes)"],
    );
    case("call free, (%d1); st.u32 [%d1], 0;").faults(kind, &["out-of-bounds write"]);
    case("call free, (%d1); call free, (%d1);").faults(kind, &["not a live block"]);
}
