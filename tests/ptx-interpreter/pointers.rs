//! The proof of which parameters a kernel only reads.

use stream_executor_ptx::Module;

use crate::calls::BUILT_INS;
use crate::support::{HEADER, assemble, case};

const FUNCTIONS: &str = "
    .global .u64 kept;
    .func put(.param .u64 at) { .reg .u64 %a; ld.param.u64 %a, [at]; st.u32 [%a], 1; }
    .func (.reg .u64 %b) same(.reg .u64 %a) { mov.u64 %b, %a; }";

/// Tells for `out` and `in` whether each is proved to be only read.
#[track_caller]
fn proof(body: &str) -> [bool; 2] {
    let case = case(1, body).module(&[BUILT_INS, FUNCTIONS].concat());
    assemble(&case.text());
    let kernel = case.kernel().unwrap();
    [0, 1].map(|index| kernel.only_reads(index))
}

#[test]
fn parameter_that_reaches_no_write_is_only_read() {
    for body in [
        "ld.u32 %r1, [%in]; st.u32 [%mine], %r1;",
        "ld.u64 %d2, [%in]; shl.b64 %d1, %d2, 2; add.u64 %d1, %out, %d1; st.u32 [%d1], 0;",
        "ld.u32 %r1, [%in]; cvt.u64.u32 %d1, %r1; add.u64 %d1, %d1, %out; red.add.u32 [%d1], 1;",
        "setp.eq.u64 %p0, %in, 0; selp.u64 %d1, %out, %mine, %p0; st.u32 [%d1], 0;",
        "{ .param .u64 a; st.param.u64 [a], %out; call put, (a); } ld.u32 %r1, [%in];",
        ".shared .u32 s; cvta.shared.u64 %d1, s; st.u32 [%d1], 0; st.u64 [kept], 0; st.u32 [%out], 0;",
        "call (%d1), malloc, (4); st.u32 [%d1], 0; st.u32 [%out], 0;",
    ] {
        assert_eq!(proof(body), [false, true], "{body}");
    }
}

#[test]
fn parameter_is_written_by_any_route_to_a_write() {
    for body in [
        "st.global.u32 [%in], 0;",
        "atom.global.add.u32 %r1, [%in], 0;",
        "cvta.to.global.u64 %d1, %in; and.b64 %d1, %d1, -16; st.global.u32 [%d1+16], 0;",
        "mov.u64 %d1, kept; again: st.u32 [%d1], 0; mov.u64 %d1, %in; @%p0 bra again;",
        "mov.b64 {%r1, %r2}, %in; shfl.sync.idx.b32 %r1, %r1, 0, 31, -1; mov.b64 %d1, {%r1, %r2}; st.u32 [%d1], 0;",
        "call put, (%in);",
        "discard.global.L2 [%in], 128;",
        "call (%d1), same, (%in); st.u32 [%d1], 0;",
        "st.global.u64 [kept], %in;",
        "wmma.store.d.sync.aligned.row.m8n8k32.s32 [%in], {%r1, %r2};",
    ] {
        assert_eq!(proof(body), [true, false], "{body}");
    }
}

#[test]
fn write_through_a_pointer_of_unknown_origin_proves_nothing() {
    for body in [
        "ld.u64 %d1, [kept]; st.u32 [%d1], 0;",
        "ld.u64 %d1, [kept]; add.u64 %d1, %d1, %out; st.u32 [%d1], 0;",
        "ld.v2.u32 {%r1, %r2}, [kept]; mov.b64 %d1, {%r1, %r2}; add.u64 %d1, %d1, %out; st.u32 [%d1], 0;",
        "atom.exch.b64 %d1, [kept], 0; selp.u64 %d1, %d1, %out, %p0; st.u32 [%d1], 0;",
        "ld.u64 %d1, [kept]; shr.u64 %d2, %d1, 4; shl.b64 %d3, %d2, 4; add.u64 %d4, %d3, %out; st.u32 [%d4], 0;",
        "mov.u64 %d1, 0x7f0000000000; st.u32 [%d1], 0;",
        "mov.u64 %d1, put; type: .callprototype _ (.param .u64 _); call %d1, (%out), type;",
    ] {
        assert_eq!(proof(body), [false, false], "{body}");
    }
}

#[test]
fn pointer_in_a_struct_has_an_unknown_origin() {
    let text = format!(
        "{HEADER} .entry k(.param .align 8 .b8 s[16], .param .u64 other) {{
         .reg .u64 %d; ld.param.u64 %d, [s+8]; st.global.u32 [%d], 0; }}"
    );
    assert!(
        !Module::open(&text)
            .unwrap()
            .kernel("k")
            .unwrap()
            .only_reads(1)
    );
}
