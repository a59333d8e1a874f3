//! Shuffles, votes and the other operations that cross the lanes of a warp.

use stream_executor_ptx::FaultKind;

use crate::support::case;

#[test]
fn shuffles_keep_within_their_segment() {
    // The source lane for each lane of a segment of `width`, as CUDA C defines it.
    type Source = fn(u32, u32) -> Option<u32>;
    let modes: [(&str, Source); 4] = [
        ("up", |lane, _| lane.checked_sub(3)),
        ("down", |lane, width| {
            Some(lane + 3).filter(|&it| it < width)
        }),
        ("bfly", |lane, _| Some(lane ^ 3)),
        ("idx", |_, _| Some(3)),
    ];
    for (mode, source) in modes {
        for width in [32, 8] {
            let c = (32 - width) << 8 | if mode == "up" { 0 } else { 31 };
            let body = format!(
                "shfl.sync.{mode}.b32 %r1|%p0, %t, 3, {c}, -1; @!%p0 add.u32 %r1, %r1, 1000;
                 st.global.u32 [%mine], %r1;"
            );
            let expected = |t| source(t % width, width).map_or(t + 1000, |it| t - t % width + it);
            case(64, &body).gives(expected);
        }
    }
}

#[test]
fn lanes_meet_by_kind_and_mask_wherever_they_are() {
    let body = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra even;
        add.u32 %r2, %t, 100; bar.warp.sync -1; shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1;
        st.global.u32 [%mine], %r3; ret;
        even: bar.warp.sync -1; shfl.sync.bfly.b32 %r4, %t, 1, 31, -1; st.global.u32 [%mine], %r4;";
    case(32, body).gives(|t| if t % 2 == 0 { t + 101 } else { t - 1 });
}

#[test]
fn each_half_of_a_warp_votes_and_reduces_for_itself() {
    let of_halves = |instructions: &str, low: u32, high: u32| {
        let body = format!(
            "setp.lt.u32 %p0, %t, 16; selp.b32 %r9, 0xffff, 0xffff0000, %p0;
             setp.lt.u32 %p1, %t, 18; sub.s32 %r2, %t, 4; mov.u32 %r1, 0;
             {instructions}, %r9; @%p2 mov.u32 %r1, 1; st.global.u32 [%mine], %r1;"
        );
        let body = format!("setp.ne.u32 %p2, %t, %t; {body}");
        case(32, &body).gives(|t| if t < 16 { low } else { high });
    };
    of_halves("vote.sync.ballot.b32 %r1, %p1", 0xffff, 0x3_0000);
    of_halves("vote.sync.all.pred %p2, %p1", 1, 0);
    of_halves("vote.sync.any.pred %p2, !%p1", 0, 1);
    of_halves("vote.sync.uni.pred %p2, !%p1", 1, 0);
    of_halves("redux.sync.add.s32 %r1, %r2", 56, 312);
    of_halves("redux.sync.min.s32 %r1, %r2", -4i32 as u32, 12);
    of_halves("redux.sync.min.u32 %r1, %r2", 0, 12);
    of_halves("redux.sync.or.b32 %r1, %t", 15, 31);
    of_halves(
        "selp.b32 %r3, 1, 0, %p1; match.all.sync.b32 %r1, %r3",
        0xffff,
        0,
    );
    of_halves("elect.sync %r1|%p3", 0, 16);
}

#[test]
fn match_compares_all_64_bits() {
    let body = "and.b32 %r1, %t, 3; mov.b64 %d1, {7, %r1}; match.any.sync.b64 %r2, %d1, -1;
        st.global.u32 [%mine], %r2;";
    case(32, body).gives(|t| 0x1111_1111 << (t % 4));
}

#[test]
fn operation_does_not_wait_for_lanes_that_exit_later() {
    let body = "setp.ge.u32 %p0, %t, 10; @%p0 bra leave;
        vote.sync.ballot.b32 %r1, !%p0, -1; st.global.u32 [%mine], %r1; leave: ret;";
    case(20, body).gives(|t| if t < 10 { 0x3ff } else { 0 });
}

#[test]
fn lane_outside_its_own_mask_is_a_fault() {
    let words = ["thread (5, 0, 0)", "lane 5", "0xffffffdf"];
    case(32, "bar.warp.sync 0xffffffdf;").faults(FaultKind::IllegalInstruction, &words);
}

#[test]
fn special_registers_describe_the_lane() {
    type Value = fn(u32) -> u32;
    let registers: [(&str, Value); 7] = [
        ("%laneid", |t| t % 32),
        ("%warpid", |t| t / 32),
        ("%lanemask_eq", |t| 1 << (t % 32)),
        ("%lanemask_lt", |t| (1 << (t % 32)) - 1),
        ("%lanemask_le", |t| u32::MAX >> (31 - t % 32)),
        ("%lanemask_ge", |t| u32::MAX << (t % 32)),
        ("%lanemask_gt", |t| !1 << (t % 32)),
    ];
    for (name, value) in registers {
        case(
            64,
            &format!("mov.u32 %r1, {name}; st.global.u32 [%mine], %r1;"),
        )
        .gives(value);
    }
}
