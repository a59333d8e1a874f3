//! The search for races in shared memory.

use stream_executor_ptx::FaultKind;

use crate::barriers::WORDS;
use crate::support::case;

/// `before` and `after` race, unless `cure` stands between them.
#[track_caller]
fn needs(cure: &str, before: &str, after: &str, words: &[&str]) {
    let case = |cure| case(64, &format!("{WORDS} {before}\n{cure}\n{after}")).blocks(3);
    case(cure).checked().run();
    case("").run();
    case("").checked().faults(FaultKind::Race, words);
}

#[test]
fn race_names_both_threads_and_both_lines() {
    let whole = "shared-memory race: write of 4 bytes at offset 128 of __shared__ `words` (512 bytes) \
        at line 4 of the PTX in block (0, 0, 0), thread (32, 0, 0), with no barrier after the read \
        at line 6 of the PTX by thread (0, 0, 0)";
    needs(
        "bar.sync 0;",
        "st.shared.u32 [%r1], 1;",
        "ld.shared.u32 %r4, [%r2];",
        &[whole],
    );
}

#[test]
fn write_races_with_any_earlier_reader() {
    let write = "setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 [words], 1;";
    needs(
        "bar.sync 0;",
        "ld.shared.u32 %r4, [words];",
        write,
        &["after the read"],
    );
    // The lanes of the writer's own warp are ordered, but the first warp is not.
    let read = "ld.shared.u32 %r4, [words]; bar.warp.sync -1;";
    needs(
        "bar.sync 0;",
        read,
        write,
        &["after the read", "by thread (0, 0, 0)"],
    );
}

#[test]
fn threads_may_share_a_word_but_not_a_byte() {
    let own = "mov.u32 %r4, words; add.u32 %r4, %r4, %t; st.shared.u8 [%r4], 1;";
    needs(
        "bar.sync 0;",
        own,
        "st.shared.u8 [%r4+1], 1;",
        &["write of 1 byte"],
    );
}

#[test]
fn warp_operation_orders_only_its_lanes() {
    let write =
        "st.shared.u32 [%r1], 1; and.b32 %r4, %t, 16; shl.b32 %r4, 0xffff, %r4; bar.warp.sync %r4;";
    let read = |distance| format!("xor.b32 %r5, %r1, {distance}; ld.shared.u32 %r5, [%r5];");
    case(64, &format!("{WORDS} {write} {}", read(4)))
        .checked()
        .run();
    needs(
        "bar.warp.sync -1;",
        write,
        &read(64),
        &["by thread (16, 0, 0)"],
    );
    needs("vote.sync.any.pred %p0, 1, -1;", write, &read(64), &[]);
}

#[test]
fn atomics_and_volatile_accesses_race_only_with_plain_writes() {
    let reset = "setp.eq.u32 %p0, %t, 0; @%p0 st.shared.u32 [words], 0;";
    needs(
        "bar.sync 0;",
        reset,
        "red.shared.add.u32 [words], 1;",
        &["atomic access"],
    );
    let words = ["volatile read", "thread (32, 0, 0), with"];
    needs(
        "bar.sync 0;",
        reset,
        "ld.volatile.shared.u32 %r4, [words];",
        &words,
    );
}

#[test]
fn fence_and_flag_order_a_reader() {
    let write = "st.volatile.shared.u32 [words+4], 0; bar.sync 0;
        setp.eq.u32 %p0, %t, 40; @%p0 st.shared.u32 [words], 1;";
    let read = "@%p0 st.volatile.shared.u32 [words+4], 1;
        wait: ld.volatile.shared.u32 %r4, [words+4]; setp.eq.u32 %p1, %r4, 0; @%p1 bra wait;
        ld.shared.u32 %r4, [words];";
    needs("membar.cta;", write, read, &["by thread (40, 0, 0)"]);
}

#[test]
fn barrier_before_the_wait_does_not_order_a_copy() {
    let body = |order: &str| {
        let copy = "cp.async.ca.shared.global [%r1], [%in], 4;";
        case(
            64,
            &format!("{WORDS} {copy} {order} ld.shared.u32 %r4, [%r2];"),
        )
        .input(&[1])
        .checked()
    };
    body("cp.async.wait_all; bar.sync 0;").run();
    body("bar.sync 0; cp.async.wait_all;").faults(FaultKind::Race, &[]);
}
