//! Loads, stores and moves in every state space, and the module's variables.

use stream_executor_ptx::Module;

use crate::support::{case, for_threads};

#[test]
fn narrow_loads_extend_by_the_sign_of_their_type() {
    let body = "ld.global.s8 %r1, [%in]; ld.global.u8 %r2, [%in]; ld.global.s16 %r3, [%in+2];
        ld.global.u16 %r4, [%in+2]; st.global.v4.u32 [%out], {%r1, %r2, %r3, %r4};
        ld.global.s8 %d1, [%in]; ld.global.u32 %d2, [%in]; st.global.v2.u64 [%out+16], {%d1, %d2};
        st.global.u8 [%out+32], %d2; st.global.u16 [%out+34], %r3;";
    let expected = [
        !0x7e,
        0x81,
        !0x7ffd,
        0x8002,
        !0x7e,
        !0,
        0x8002_0081,
        0,
        0x8002_0081,
    ];
    assert_eq!(case(1, body).input(&[0x8002_0081]).words(9).run(), expected);
}

#[test]
fn lanes_may_read_in_any_pattern() {
    let input = for_threads(128, |index| index * index);
    for (factor, offset) in [(1, 0), (1, 5), (0, 9), (2, 1), (-1, 100)] {
        let body = format!(
            "mad.lo.s32 %r1, %t, {factor}, {offset}; mad.wide.s32 %d1, %r1, 4, %in;
             ld.global.nc.L2::128B.u32 %r2, [%d1]; st.global.u32 [%mine], %r2;"
        );
        let expected = |t| input[(t as i32 * factor + offset) as usize];
        case(50, &body).input(&input).gives(expected);
    }
}

#[test]
fn lanes_of_one_generic_access_may_be_in_different_spaces() {
    let body = ".shared .u32 s[32]; .local .u32 l[2];
        mov.u64 %d1, s; mad.wide.u32 %d1, %t, 4, %d1; st.shared.u32 [%d1], 1;
        st.local.u32 [l+4], 2; cvta.shared.u64 %d1, %d1; cvta.local.u64 %d2, l+4;
        rem.u32 %r1, %t, 3; setp.eq.u32 %p0, %r1, 0; setp.eq.u32 %p1, %r1, 1;
        selp.b64 %d3, %d2, %in, %p1; selp.b64 %d3, %d1, %d3, %p0; ld.u32 %r2, [%d3];
        isspacep.shared %p2, %d3; isspacep.local %p3, %d3; isspacep.global %p4, %d3;
        @%p2 add.u32 %r2, %r2, 10; @%p3 add.u32 %r2, %r2, 20; @%p4 add.u32 %r2, %r2, 30;
        st.u32 [%mine], %r2;";
    case(32, body).input(&[3]).gives(|t| 11 * (t % 3 + 1));
}

#[test]
fn each_thread_has_its_own_local_memory() {
    let body = ".local .align 4 .b8 depot[32]; mov.u64 %d1, depot;
        and.b32 %r1, %t, 7; mad.wide.u32 %d2, %r1, 4, %d1; st.local.u32 [%d2], %t;
        bar.sync 0; ld.local.u32 %r2, [%d2]; st.global.u32 [%mine], %r2;";
    case(64, body).gives(|t| t);
}

#[test]
fn all_extern_shared_arrays_are_the_dynamic_memory() {
    let module = ".extern .shared .align 4 .b8 a[]; .extern .shared .u32 b[];";
    let body = "mov.u32 %r1, %dynamic_smem_size; st.shared.u32 [a+96], %r1;
        ld.shared.u32 %r2, b[24]; st.global.u32 [%mine], %r2;";
    let mut case = case(1, body).module(module);
    case.shared_bytes = 100;
    case.gives(|_| 100);
}

#[test]
fn mov_packs_unpacks_and_swaps() {
    let body = ".reg .v2 .b32 %v; .reg .b128 %q;
        mov.b32 {%h0, %h1}, 0x11112222; add.u16 %h0, %h0, 0xf000; mov.b32 %r1, {%h1, %h0};
        mov.b64 %d1, {%h0, %h1, %h1, %h1}; mov.b64 {%r2, %r3}, %d1;
        mov.v2.b32 %v, {%r2, %r3}; mov.v2.b32 %v, {%v.y, %v.x};
        st.global.u32 [%out], %r1; st.global.v2.b32 [%out+8], %v;
        mov.b128 %q, {%d1, %d1}; st.global.b128 [%out+16], %q;";
    let (low, high) = (0x1111_1222, 0x1111_1111);
    let expected = [0x1222_1111, 0, high, low, low, high, low, high];
    assert_eq!(case(1, body).words(8).run(), expected);
}

#[test]
fn constants_follow_the_rules_of_c() {
    let cases = [
        ("u32", "2 + 3 * 4 - (1 << 3)", 6),
        ("u32", "010 + 0x10 + 0b11U", 27),
        ("s32", "-7 / 2", -3i32 as u32),
        ("s32", "(-1 < 0) + 2 * (-1 < 0U) + 4 * !5", 1),
        ("u32", "WARP_SZ > 16 ? ~0 & 0xff : 0", 255),
        ("f32", "1.5e-1 * 10.0", 1.5f32.to_bits()),
        ("f32", "0d3FF8000000000000", 1.5f32.to_bits()),
        ("f32", "0f7FC00001", 0x7fc0_0001),
    ];
    for (ty, text, bits) in cases {
        let body = format!("mov.{ty} %r1, {text}; st.global.b32 [%out], %r1;");
        case(1, &body).gives(|_| bits);
    }
}

#[test]
fn initialisers_nest_and_hold_addresses() {
    let module = ".const .u16 rows[][3] = {{1, 2}, {4, 5, 6}};
        .global .f32 scale = 0.5;
        .global .u64 pointer = generic(rows) + 6;
        .global .align 8 .u8 bytes[8] = {0xFF(generic(scale)), 0xFF00(generic(scale)),
            0xFF0000(generic(scale)), 0xFF000000(generic(scale)), 0xFF00000000(generic(scale)),
            0xFF0000000000(generic(scale)), 0xFF000000000000(generic(scale))};";
    let body = "ld.const.u16 %r1, [rows+4]; ld.global.u64 %d1, [pointer]; ld.u16 %r2, [%d1+4];
        ld.global.u64 %d2, [bytes]; ld.u32 %r3, [%d2]; isspacep.const %p0, %d1;
        selp.u32 %r4, 1, 0, %p0; st.global.v4.u32 [%out], {%r1, %r2, %r3, %r4};";
    let out = case(1, body).module(module).words(4).run();
    assert_eq!(out, [0, 6, 0.5f32.to_bits(), 1]);
}

#[test]
fn variables_last_from_launch_to_launch_and_the_host_reaches_them() {
    let body = ".global .u32 calls = 100; atom.global.add.u32 %r1, [calls], 1;
        ld.const.u32 %r2, [step]; add.u32 %r1, %r1, %r2; st.global.u32 [%out], %r1;";
    let case = case(1, body).module(".const .u32 step;");
    let module = Module::open(&case.text()).unwrap();
    let step = module.variable("step").unwrap();
    assert_eq!((step.size, step.is_constant), (4, true));
    assert_eq!(module.variables(), [("step", step)]);
    // SAFETY: The variable has 4 bytes, and no kernel runs.
    unsafe { (step.address as *mut u32).write(20) };
    let kernel = module.kernel("k").unwrap();
    drop(module);
    for expected in [120, 121] {
        let (_, out) = case.launch_with(&kernel, &false.into(), |_| {}).unwrap();
        assert_eq!(out, [expected]);
    }
}

#[test]
fn local_keeps_its_value_while_a_loop_repeats_a_call() {
    let body = "setp.eq.u32 %p0, %t, %t;
        again: { .param .b32 a; st.param.b32 [a], 99; call f, (a); }
        .local .b32 x; @!%p0 bra done; st.local.u32 [x], 7; not.pred %p0, %p0; bra again;
        done: ld.local.u32 %r1, [x]; st.global.u32 [%mine], %r1;";
    case(1, body)
        .module(".func f(.param .b32 a) {}")
        .gives(|_| 7);
}

#[test]
fn variables_of_two_scopes_differ_though_they_share_a_line() {
    let scope = |nth| format!("{{ .global .u32 x = {nth}; ld.global.u32 %r{nth}, [x]; }}");
    let body = scope(1) + &scope(2) + "st.global.v2.u32 [%out], {%r1, %r2};";
    assert_eq!(case(1, &body).words(2).run(), [1, 2]);
}

#[test]
fn cooperative_groups_have_shared_memory_of_their_own() {
    let body = ".shared .u32 s; st.shared.u32 [s], 1; mov.u32 %r1, %reserved_smem_offset_1;
        st.shared.u32 [%r1], 2; ld.shared.u32 %r2, [s]; st.global.u32 [%mine], %r2;";
    case(1, body).gives(|_| 1);
    assert_eq!(case(1, body).kernel().unwrap().static_shared_bytes(), 4);
}
