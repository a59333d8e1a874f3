//! The barriers of a block.

use stream_executor_ptx::FaultKind;

use crate::support::case;

/// Makes `%r1` the shared address of the thread's word, and `%r2` that of the thread 32 away.
pub(crate) const WORDS: &str = ".shared .align 16 .u32 words[128]; mov.u32 %r2, words; \
    mad.lo.u32 %r1, %t, 4, %r2; xor.b32 %r3, %t, 32; mad.lo.u32 %r2, %r3, 4, %r2;";

#[test]
fn barrier_orders_the_warps_in_every_block() {
    let body = format!(
        "{WORDS} mad.lo.u32 %r3, %b, 128, %t; st.shared.u32 [%r1], %r3; bar.sync 0;
         ld.shared.u32 %r3, [%r2]; st.global.u32 [%mine], %r3;"
    );
    case(128, &body).blocks(3).checked().gives(|t| t ^ 32);
}

#[test]
fn arms_of_a_branch_may_each_have_the_barrier() {
    let body = format!(
        "{WORDS} and.b32 %r3, %t, 1; setp.eq.u32 %p0, %r3, 0; @%p0 bra even;
         st.shared.u32 [%r1], 1; barrier.sync 0; bra both;
         even: st.shared.u32 [%r1], 2; barrier.sync 0;
         both: ld.shared.u32 %r3, [%r2]; st.global.u32 [%mine], %r3;"
    );
    case(64, &body).gives(|t| 2 - t % 2);
}

#[test]
fn barrier_does_not_wait_for_threads_that_exit() {
    let body = "setp.ge.u32 %p0, %t, 40; @%p0 exit; setp.lt.u32 %p1, %t, 99;
        barrier.red.popc.u32 %r1, 0, %p1; st.global.u32 [%mine], %r1;";
    case(100, body).gives(|t| if t < 40 { 40 } else { 0 });
}

#[test]
fn reductions_count_the_whole_block() {
    for (bound, expected) in [(0, 0), (33, 33 + 200), (70, 70 + 300)] {
        let body = format!(
            "setp.ge.u32 %p0, %t, {bound}; bar.red.popc.u32 %r1, 0, !%p0;
             bar.red.and.pred %p1, 0, !%p0; bar.red.or.pred %p2, 1, !%p0;
             @%p1 add.u32 %r1, %r1, 100; @%p2 add.u32 %r1, %r1, 200; st.global.u32 [%mine], %r1;"
        );
        case(70, &body).gives(|_| expected);
    }
}

#[test]
fn producer_arrives_at_a_named_barrier_and_goes_on() {
    let body = format!(
        "{WORDS} setp.ge.u32 %p0, %t, 64; @%p0 bra end; setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
         st.shared.u32 [%r1], %t; bar.arrive 3, 64; bra end;
         consume: bar.sync 3, 64; ld.shared.u32 %r3, [%r2]; st.global.u32 [%mine], %r3;
         end: bar.sync 0;"
    );
    (case(96, &body).checked()).gives(|t| if t < 32 { t + 32 } else { 0 });
}

#[test]
fn warps_at_different_barriers_are_a_deadlock() {
    let words = [
        "a barrier can never be met at line 4",
        "at barrier 0, but only 32",
    ];
    case(64, "shr.u32 %r1, %t, 5; bar.sync %r1;").faults(FaultKind::Deadlock, &words);
    case(64, "bar.sync 1, 96;").faults(FaultKind::Deadlock, &["96 threads at barrier 1"]);
}

#[test]
fn lane_at_a_barrier_never_reaches_a_shuffle() {
    let body = "setp.eq.u32 %p0, %t, 5; @%p0 bra skip;
        shfl.sync.idx.b32 %r1, %t, 0, 31, -1;
        skip: bar.sync 0;";
    let whole = "a barrier can never be met at line 5 of the PTX in block (0, 0, 0), thread \
        (0, 0, 0), which waits for the lanes 0xffffffff of its warp, but lane 5 waits at \
        __syncthreads at line 6 of the PTX";
    case(32, body).faults(FaultKind::Deadlock, &[whole]);
}

#[test]
fn barrier_with_bad_operands_is_a_fault() {
    let kind = FaultKind::IllegalInstruction;
    case(32, "add.u32 %r1, %b, 16; bar.sync %r1;").faults(kind, &["barrier 16"]);
    case(32, "add.u32 %r1, %b, 20; bar.sync 0, %r1;").faults(kind, &["20 threads"]);
}

#[test]
fn warp_that_arrives_and_exits_counts_once() {
    let body = ".shared .u32 s; shr.u32 %r1, %t, 5; setp.eq.u32 %p0, %r1, 1; @%p0 bra consume;
        setp.eq.u32 %p0, %r1, 2; @%p0 st.volatile.shared.u32 [s], 7; bar.arrive 1, 96; ret;
        consume: bar.sync 1, 96; ld.shared.u32 %r2, [s]; st.global.u32 [%mine], %r2;";
    case(96, body).gives(|t| if t / 32 == 1 { 7 } else { 0 });
}

#[test]
fn barrier_of_some_warps_waits_though_the_others_have_exited() {
    let body = ".shared .u32 s; setp.lt.u32 %p0, %t, 64; @%p0 exit; setp.ge.u32 %p0, %t, 96;
        @%p0 st.volatile.shared.u32 [s], 7; bar.sync 1, 64; ld.shared.u32 %r2, [s];
        st.global.u32 [%mine], %r2;";
    case(128, body).gives(|t| if t < 64 { 0 } else { 7 });
}
