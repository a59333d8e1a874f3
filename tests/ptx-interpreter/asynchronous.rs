//! `cp.async` and `mbarrier`.

use stream_executor_ptx::FaultKind;

use crate::barriers::WORDS;
use crate::support::{case, for_threads};

#[test]
fn copy_lands_only_when_its_group_is_waited_for() {
    let waits = [
        ("", [9, 9, 9]),
        ("cp.async.wait_group 1;", [1, 9, 9]),
        ("cp.async.wait_group 0;", [1, 2, 9]),
        ("cp.async.wait_all;", [1, 2, 3]),
    ];
    for (wait, expected) in waits {
        let body = format!(
            "{WORDS} st.shared.v4.u32 [words], {{9, 9, 9, 9}};
             cp.async.ca.shared.global [words], [%in], 4; cp.async.commit_group;
             cp.async.ca.shared.global [words+4], [%in+4], 4; cp.async.commit_group;
             cp.async.ca.shared.global [words+8], [%in+8], 4; {wait}
             ld.shared.v4.u32 {{%r4, %r5, %r6, %r7}}, [words];
             st.global.v4.u32 [%out], {{%r4, %r5, %r6, %r7}};"
        );
        let out = case(1, &body).input(&[1, 2, 3]).words(4).run();
        assert_eq!(out[..3], expected, "{wait}");
    }
}

#[test]
fn copy_fills_with_zeros_what_it_does_not_read() {
    let case = |size: &str| {
        let body = format!(
            "{WORDS} st.shared.v4.u32 [words], {{9, 9, 9, 9}}; setp.eq.u32 %p0, %t, 0;
             cp.async.cg.shared.global [words], [%in], 16, {size}; cp.async.wait_all;
             ld.shared.v4.u32 {{%r4, %r5, %r6, %r7}}, [words];
             st.global.v4.u32 [%out], {{%r4, %r5, %r6, %r7}};"
        );
        case(1, &body).input(&[1, 2]).words(4)
    };
    assert_eq!(case("8").run(), [1, 2, 0, 0]);
    assert_eq!(case("%p0").run(), [0; 4]);
    case("12").faults(
        FaultKind::IllegalAddress,
        &["read of 12 bytes at offset 0 of argument 2"],
    );
}

/// Makes an `mbarrier` called `gate`, which expects `count` arrivals.
fn gate(count: u32) -> String {
    format!(
        "{WORDS} .shared .u64 gate; setp.eq.u32 %p0, %t, 0;
         @%p0 mbarrier.init.shared.b64 [gate], {count}; bar.sync 0;"
    )
}

#[test]
fn mbarrier_orders_the_threads_in_each_phase() {
    let body = gate(64)
        + "st.shared.u32 [%r1], %t; mbarrier.arrive.shared.b64 %d1, [gate];
        first: mbarrier.test_wait.shared.b64 %p1, [gate], %d1; @!%p1 bra first;
        ld.shared.u32 %r4, [%r2]; mbarrier.arrive.shared.b64 _, [gate];
        second: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 1; @!%p1 bra second;
        st.shared.u32 [%r1], 0; st.global.u32 [%mine], %r4;";
    case(64, &body).blocks(2).checked().gives(|t| (t % 64) ^ 32);
}

#[test]
fn mbarrier_waits_for_the_copies_of_other_threads() {
    let body = gate(64)
        + "mad.wide.u32 %d2, %t, 4, %in; cp.async.ca.shared.global [%r1], [%d2], 4;
        cp.async.mbarrier.arrive.noinc.shared.b64 [gate];
        wait: mbarrier.test_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra wait;
        ld.shared.u32 %r4, [%r2]; st.global.u32 [%mine], %r4;";
    let input = for_threads(64, |t| 3 * t);
    case(64, &body)
        .input(&input)
        .checked()
        .gives(|t| 3 * (t ^ 32));
}

#[test]
fn dropped_arrival_is_not_expected_again() {
    let body = gate(5)
        + "mbarrier.arrive_drop.noComplete.shared.b64 %d1, [gate], 2;
        mbarrier.arrive.shared.b64 _, [gate], 3;
        mbarrier.arrive.noComplete.shared.b64 %d2, [gate], 1;
        mbarrier.pending_count.b64 %r4, %d1; mbarrier.pending_count.b64 %r5, %d2;
        st.global.v2.u32 [%out], {%r4, %r5};";
    assert_eq!(case(1, &body).words(2).run(), [5, 3]);
    let too_many = gate(1) + "mbarrier.arrive.shared.b64 _, [gate], 2;";
    case(1, &too_many).faults(FaultKind::IllegalInstruction, &["more arrivals"]);
}
