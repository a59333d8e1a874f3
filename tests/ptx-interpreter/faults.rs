//! Accesses that are refused, and the words for them.

use stream_executor_ptx::FaultKind::{self, IllegalAddress, MisalignedAddress};

use crate::support::{assert_has, case};

#[test]
fn overrun_names_the_argument_the_block_and_the_thread() {
    let case = case(64, "st.global.u32 [%mine], 1;").blocks(2).words(100);
    let whole = "out-of-bounds write of 4 bytes at offset 400 of argument 1 (400 bytes) at line 4 \
        of the PTX in block (1, 0, 0), thread (36, 0, 0)";
    assert_eq!(case.launch().0.result.unwrap_err().message, whole);
}

#[test]
fn each_space_has_its_bounds() {
    let module = ".global .u32 _ZN2ns5tableE[8]; .const .u32 fixed[8];
    .extern .shared .u32 dynamic[]; \
        .shared .u32 _ZZ1kPiE4tile[8]; .shared .u32 next[8];";
    let cases = [
        (
            "ld.global.u32 %r1, [%in+-4];",
            "read of 4 bytes at offset -4 of argument 2 (8 bytes)",
        ),
        (
            "ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%in];",
            "read of 16 bytes at offset 0 of argument 2",
        ),
        (
            "st.global.u8 [%in+1], 0;",
            "write of 1 byte at offset 1 of argument 2 (8 bytes), which is read-only,",
        ),
        (
            "red.global.add.u32 [%in], 0;",
            "atomic access of 4 bytes at offset 0 of argument 2 (8 bytes), which is",
        ),
        (
            "ld.global.u32 %r1, [_ZN2ns5tableE+32];",
            "offset 32 of `ns::table` (32 bytes)",
        ),
        (
            "cvta.const.u64 %d1, fixed; st.u32 [%d1], 0;",
            "`fixed` (32 bytes), which is read-only",
        ),
        (
            "st.shared.u32 [_ZZ1kPiE4tile+32], 0; st.shared.u32 [next], 0;",
            "offset 32 of __shared__ `tile` (32 bytes)",
        ),
        (
            "ld.shared.u32 %r1, [next+-4];",
            "offset -4 of __shared__ `next`",
        ),
        (
            "ld.shared.u32 %r1, [dynamic];",
            "offset 0 of the dynamic shared memory (0 bytes)",
        ),
        (
            ".local .u32 l[8]; st.local.u32 [l+32], 0;",
            "offset 32 of the thread's local memory",
        ),
        (
            "mov.u64 %d1, in; ld.param.u64 %d1, [%d1+8];",
            "offset 16 of the kernel's arguments",
        ),
        (
            "mov.u64 %d1, 0; ld.u32 %r1, [%d1+12];",
            "offset 12 of a null pointer",
        ),
        ("mov.u64 %d1, -8; st.u64 [%d1], 0;", "out-of-bounds write"),
        (
            "mov.u32 %r1, -4; st.shared.u32 [%r1], 0;",
            "near no buffer or variable",
        ),
    ];
    for (body, words) in cases {
        case(32, body)
            .module(module)
            .input(&[0, 0])
            .faults(IllegalAddress, &[words]);
    }
}

#[test]
fn one_stray_lane_is_found_among_good_ones() {
    let spaces = [("global", "%in"), ("shared", "s"), ("local", "l")];
    for (space, base) in spaces {
        for (offset, kind) in [
            (128i64, IllegalAddress),
            (-4, IllegalAddress),
            (1 << 19, IllegalAddress),
            (2, MisalignedAddress),
        ] {
            let body = format!(
                ".shared .u32 s[32]; .local .u32 l[32]; mov.u64 %d1, {base};
                mul.wide.u32 %d2, %t, 4;
                 setp.eq.u32 %p0, %t, 19; @%p0 mov.u64 %d2, {offset}; add.u64 %d1, %d1, %d2;
                 @!%p0 ld.{space}.u32 %r1, [%d1];
                 ld.{space}.u32 %r1, [%d1];"
            );
            case(32, &body)
                .input(&[0; 32])
                .faults(kind, &["line 8", "thread (19, 0, 0)"]);
        }
    }
}

#[test]
fn vector_needs_the_alignment_of_its_whole() {
    let words =
        "misaligned access at offset 4 of argument 2 (16 bytes), which needs a multiple of 8,";
    let case = case(1, "ld.global.v2.u32 {%r1, %r2}, [%in+4];").input(&[0; 4]);
    case.faults(MisalignedAddress, &[words]);
}

#[test]
fn fault_names_the_innermost_line_of_the_users_own() {
    let module = r#".file 1 "/src/scale.cu" .file 2 "/cuda/include/sm_32_intrinsics.hpp"
        .section .debug_str { name: .b8 102, 0 }"#;
    let body = ".loc 1 30 1
        .loc 1 12 5, function_name name, inlined_at 1 30 1
        .loc 2 700 3, function_name name, inlined_at 1 12 5
        trap;";
    (case(1, body).module(module)).faults(FaultKind::Trap, &["__trap at scale.cu:12 in block"]);
}

#[test]
fn path_of_a_source_file_may_hold_quotes() {
    for path in [
        r#""/my "odd" folder/a.cu""#,
        r#""/folder" "a.cu""#,
        r#""a.cu", 1, 2 // "b""#,
    ] {
        let case = case(1, ".loc 1 7 1\ntrap;").module(&format!(".file 1 {path}\n"));
        let (report, _) = case
            .launch_with(&case.kernel().unwrap(), &false.into(), |_| {})
            .unwrap();
        assert_has(&report.result.unwrap_err().message, &["at a.cu:7 "]);
    }
}

#[test]
fn lowest_block_is_reported_though_it_faults_later() {
    let body = "setp.ne.u32 %p0, %b, 0; @%p0 trap; mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 200000; @%p1 bra again; trap;";
    let mut case = case(32, body).blocks(8);
    case.workers = 3;
    (0..20).for_each(|_| case.faults(FaultKind::Trap, &["block (0, 0, 0)"]));
}

#[test]
fn lowest_block_is_reported_though_it_has_not_started_when_another_faults() {
    let body = "setp.ne.u32 %p0, %b, 0; @%p0 trap; mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 200000; @%p1 bra again;";
    let mut case = case(32, body).blocks(6000);
    case.workers = 3;
    (0..20).for_each(|_| case.faults(FaultKind::Trap, &["block (1, 0, 0)"]));
}

#[test]
fn name_that_would_demangle_to_gigabytes_stays_mangled() {
    // Each argument of the template names the one before it twice.
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().skip(1);
    let arguments = String::from_iter(digits.map(|digit| format!("S0_IS{digit}_S{digit}_E")));
    let name = format!("_Z1vI1AIiiE{arguments}E");
    let case = case(1, &format!("ld.global.u32 %r1, [{name}+4];"));
    case.module(&format!(".global .u32 {name};"))
        .faults(IllegalAddress, &[&name]);
}

#[test]
fn indexed_branch_beyond_its_list_is_a_fault() {
    let case = case(3, "list: .branchtargets a, a; brx.idx %t, list; a: ret;");
    case.faults(FaultKind::IllegalInstruction, &["target 2 of 2"]);
}
