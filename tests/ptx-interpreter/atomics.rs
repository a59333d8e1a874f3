//! `atom` and `red`, and threads that wait for one another through memory.

use crate::support::{case, for_threads};

#[test]
fn each_operation_returns_the_old_value_and_leaves_the_new() {
    let (one, tiny) = (1f32.to_bits(), 1);
    let cases: &[(&str, u32, &str, u32)] = &[
        ("add.u32", !0, "2", 1),
        ("min.s32", 1, "-1", !0),
        ("min.u32", 1, "-1", 1),
        ("max.s32", 1, "-1", 1),
        ("max.u32", 1, "-1", !0),
        ("and.b32", 6, "3", 2),
        ("or.b32", 6, "3", 7),
        ("xor.b32", 6, "3", 5),
        ("inc.u32", 4, "5", 5),
        ("inc.u32", 5, "5", 0),
        ("dec.u32", 5, "5", 4),
        ("dec.u32", 0, "5", 5),
        ("dec.u32", 9, "5", 5),
        ("exch.b32", 1, "2", 2),
        ("cas.b32", 1, "1, 9", 9),
        ("cas.b32", 1, "2, 9", 1),
        ("add.f32", one, "0.5", 1.5f32.to_bits()),
        // Global memory flushes subnormal numbers.
        ("add.f32", tiny, "0f00000001", 0),
        ("add.noftz.f16x2", 0x3c00_4000, "%r2", 0x4000_4400),
        ("add.noftz.bf16x2", 0x3f80_4000, "%r2", 0x4000_4080),
    ];
    for &(form, old, operands, new) in cases {
        let body = format!(
            "mov.b32 %r2, {old}; st.global.u32 [%out], %r2;
             atom.global.{form} %r1, [%out], {operands}; st.global.u32 [%out+4], %r1;"
        );
        assert_eq!(case(1, &body).words(2).run(), [new, old], "{form}");
    }
}

#[test]
fn atomics_have_16_and_64_bits_too() {
    let body = ".shared .f32 s; st.shared.u32 [s], 1; red.shared.add.f32 [s], 0f00000001;
        ld.shared.u32 %r1, [s]; st.global.u32 [%out], %r1;
        mov.b16 %h1, 0x3c00; red.global.add.noftz.f16 [%out+6], %h1;
        atom.global.cas.b16 %h2, [%out+4], 0, 7;
        red.global.min.s64 [%out+8], -2; red.global.add.f64 [%out+16], 1.0;";
    let expected = [2, 0x3c00_0007, !1, !0, 0, 0x3ff0_0000];
    assert_eq!(case(1, body).words(6).run(), expected);
}

#[test]
fn tickets_are_unique_among_threads_of_the_process() {
    let body = "atom.global.add.u32 %r1, [next], 1; mad.wide.u32 %d1, %r1, 4, %out;
        red.global.add.u32 [%d1], 1;";
    let mut case = case(64, body).module(".global .u32 next;").blocks(2000);
    case.workers = 3;
    case.gives(|_| 1);
}

#[test]
fn one_thread_gives_the_same_order_each_time() {
    let body =
        "again: atom.global.cas.b32 %r1, [lock], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra again;
        atom.global.add.u32 %r2, [next], 1; st.global.u32 [%mine], %r2;
        wait: ld.volatile.global.u32 %r3, [next]; setp.lt.u32 %p0, %r3, 1; @%p0 bra wait;
        atom.global.exch.b32 %r1, [lock], 0;";
    let case = case(48, body).module(".global .u32 next, lock;").blocks(3);
    let mut first = case.run();
    assert_eq!(first, case.run());
    first.sort_unstable();
    assert_eq!(first, for_threads(144, |t| t));
}

#[test]
fn lane_may_spin_on_a_lock_that_a_lane_of_its_warp_holds() {
    let body =
        ".shared .u32 lock, count; st.shared.u32 [lock], 0; st.shared.u32 [count], 0; bar.sync 0;
        again: atom.shared.cas.b32 %r1, [lock], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra again;
        ld.shared.u32 %r2, [count]; add.u32 %r2, %r2, 1; st.shared.u32 [count], %r2;
        atom.shared.exch.b32 %r1, [lock], 0;
        bar.sync 0; ld.shared.u32 %r2, [count]; st.global.u32 [%mine], %r2;";
    case(96, body).gives(|_| 96);
}

#[test]
fn resident_grid_meets_at_a_barrier_of_its_own() {
    let body = "setp.ne.u32 %p0, %t, 0; @%p0 bra met; mov.u32 %r2, %nctaid.x;
        red.release.gpu.global.add.u32 [arrived], 1;
        wait: ld.acquire.gpu.global.u32 %r1, [arrived]; setp.lt.u32 %p1, %r1, %r2; @%p1 bra wait;
        met: bar.sync 0; ld.global.u32 %r1, [arrived]; st.global.u32 [%mine], %r1;";
    for (blocks, threads, workers) in [(8, 32, 1), (3000, 64, 1), (200, 1024, 1), (300, 64, 3)] {
        let mut case = case(threads, body).module(".global .u32 arrived;");
        (case.blocks, case.workers) = (blocks, workers);
        case.gives(|_| blocks);
    }
}

#[test]
fn grid_too_large_to_be_resident_may_wait_for_its_neighbours() {
    let in_turn =
        "wait: ld.acquire.gpu.global.u32 %r1, [done]; setp.ne.u32 %p0, %r1, %b; @%p0 bra wait;
        red.release.gpu.global.add.u32 [done], 1; st.global.u32 [%mine], %r1;";
    // Each block waits for the next to start, except the last of every three.
    let in_threes =
        "st.volatile.global.u32 [%mine], 1; rem.u32 %r1, %b, 3; setp.eq.u32 %p0, %r1, 2; @%p0 ret;
        wait: ld.volatile.global.u32 %r1, [%mine+4]; setp.eq.u32 %p1, %r1, 0; @%p1 bra wait;";
    for workers in [1, 3] {
        let [mut in_turn, mut in_threes] = [in_turn, in_threes]
            .map(|body| case(1, body).module(".global .u32 done;").blocks(5001));
        (in_turn.workers, in_threes.workers) = (workers, workers);
        in_turn.gives(|block| block);
        in_threes.gives(|_| 1);
    }
}

#[test]
fn block_may_wait_for_a_later_one_with_reads_that_never_repeat() {
    let body = "setp.ne.u32 %p0, %b, 0; @%p0 red.global.or.b32 [word], 0x80000000; @%p0 ret;
        wait: atom.global.add.u32 %r1, [word], 1; setp.ge.s32 %p1, %r1, 0; @%p1 bra wait;
        st.global.u32 [%mine], 1;";
    let case = case(1, body).module(".global .u32 word;").blocks(2);
    assert_eq!(case.run(), [1, 0]);
}

#[test]
fn cooperative_groups_find_a_zeroed_workspace() {
    let body = "mov.u32 %r1, %envreg2; mov.u32 %r2, %envreg1; mov.b64 %d1, {%r1, %r2};
        atom.add.u32 %r3, [%d1+4], 1; st.global.u32 [%mine], %r3;";
    case(2, body).blocks(2).gives(|t| t);
}
