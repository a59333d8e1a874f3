//! Each misuse that ends the process.

use std::thread;

use super::ranks::*;
use crate::gpu::*;
use crate::harness::*;

/// Defines tests whose bodies get two connected ranks, and must end in a violation.
macro_rules! misuses {
    ($($name:ident: $message:literal, $body:expr;)*) => {$(
        #[test]
        fn $name() {
            let body: fn(Rank, Rank) = $body;
            violates_on([plain()], $message, || {
                let [a, b] = connected();
                body(a, b);
            });
        }
    )*};
}

fn all_reduce(rank: Rank, [from, to]: [u64; 2], element: u32, reduction: u32) {
    let Rank {
        data, comm, gpu, ..
    } = rank;
    status!(ncclAllReduce(
        data + from,
        data + to,
        4,
        element,
        reduction,
        comm,
        gpu.a
    ));
}

fn broadcast(
    Rank {
        data, comm, gpu, ..
    }: Rank,
    root: i32,
) {
    status!(ncclBroadcast(data, data, 4, U8, root, comm, gpu.a));
}

misuses! {
    a_blocking_communicator: "blocking communicator", |_, _| {
        init_with(new_id(), 0, 1, &[24, 0, SHORT_CONFIG[2], 21400, 1, 0]);
    };
    a_config_too_short_to_be_non_blocking: "blocking communicator", |_, _| {
        init_with(new_id(), 0, 1, &[16, 0, SHORT_CONFIG[2], 21400, 0, 0]);
    };
    an_init_without_a_context: "no current context", |_, _| {
        ok!(cuCtxSetCurrent(0));
        init_with(new_id(), 0, 1, &SHORT_CONFIG);
    };
    a_foreign_id: "the id is not one", |_, _| _ = Rank::start(Id([1; 128]), 0, 1, 0);
    a_bad_rank: "the rank 2 is not one of 2", |_, _| _ = Rank::start(new_id(), 2, 2, 0);
    a_rank_that_joins_twice: "already joined", |_, _| {
        let id = new_id();
        Rank::start(id, 0, 2, 0);
        Rank::start(id, 0, 2, 1);
    };
    sizes_that_differ: "asks for 3 ranks", |_, _| {
        let id = new_id();
        Rank::start(id, 0, 2, 0);
        Rank::start(id, 1, 3, 1);
    };
    kinds_that_differ: "matching calls differ", |a, b| {
        a.sum(4);
        broadcast(b, 0);
    };
    types_that_differ: "matching calls differ", |a, b| {
        a.sum(4);
        all_reduce(b, [0, 0], I32, SUM);
    };
    counts_that_differ: "matching calls differ", |a, b| _ = [a.sum(4), b.sum(0)];
    reductions_that_differ: "matching calls differ", |a, b| {
        a.sum(4);
        all_reduce(b, [0, 0], U8, 1);
    };
    roots_that_differ: "matching calls differ", |a, b| {
        broadcast(a, 0);
        broadcast(b, 1);
    };
    a_receive_of_another_count: "matching calls differ", |a, b| {
        a.send(0, 4, 1);
        b.receive(0, 5, 0);
    };
    an_unknown_type: "data type 10", |a, _| all_reduce(a, [0, 0], 10, SUM);
    an_unknown_reduction: "reduction 5", |a, _| all_reduce(a, [0, 0], U8, 5);
    a_bad_root: "the root -1", |a, _| broadcast(a, -1);
    a_bad_peer: "the peer 2", |a, _| _ = a.send(0, 1, 2);
    a_misaligned_buffer: "misaligned", |a, _| all_reduce(a, [2, 2], I32, SUM);
    buffers_that_overlap: "in-place form", |a, _| all_reduce(a, [0, 3], U8, SUM);
    a_gather_from_another_ranks_block: "in-place form", |_, b| {
        status!(ncclAllGather(b.data, b.data, 4, U8, b.comm, b.gpu.a));
    };
    a_scatter_to_another_ranks_block: "in-place form", |_, b| {
        status!(ncclReduceScatter(b.data, b.data, 4, U8, SUM, b.comm, b.gpu.a));
    };
    buffers_that_overlap_in_a_group: "overlap within one group", |a, _| {
        group_start();
        a.send(0, 4, 1);
        a.receive(3, 4, 1);
        group_end();
    };
    a_buffer_that_is_too_short: "out of bounds", |a, _| _ = a.sum(257);
    a_buffer_of_another_device: "without peer access", |a, b| _ = Rank { data: b.data, ..a }.sum(1);
    a_stream_of_another_device: "belongs to device 1", |a, b| _ = Rank { gpu: b.gpu, ..a }.sum(1);
    a_race_with_another_stream: "race on the allocation", |a, b| {
        on_each([a, b], |rank| rank.sum(4));
        fill(b.gpu.b, b.data + 3, 0, 1);
    };
    a_free_under_a_collective: "released while in use", |_, b| {
        b.sum(4);
        ok!(cuMemFree_v2(b.data));
    };
    a_lone_send_to_oneself: "must be in one group", |a, _| _ = a.send(0, 1, 0);
    a_call_during_an_init: "communicator is in progress", |_, _| {
        Rank::start(new_id(), 0, 1, 0).sum(1);
    };
    a_call_during_another: "communicator is in progress", |a, _| _ = [a.send(0, 1, 1), a.sum(1)];
    a_record_during_a_call: "not yet in the stream", |a, _| {
        a.send(0, 1, 1);
        a.record();
    };
    a_copy_during_a_call: "not yet in the stream", |a, _| {
        a.send(0, 1, 1);
        a.write(&[1]);
    };
    a_streams_destruction_during_a_call: "not yet in the stream", |_, b| {
        b.send(0, 1, 0);
        ok!(cuStreamDestroy_v2(b.gpu.a));
    };
    a_poll_after_an_abort: "not a live communicator", |a, _| {
        a.abort();
        a.state();
    };
    two_threads_in_calls: "two threads are in calls", |a, _| {
        control().hang_nccl_aborts();
        thread::spawn(move || a.abort());
        await_calls("ncclCommAbort", 1);
        a.state();
    };
    a_communicator_in_another_threads_group: "open group of another", |a, _| {
        group_start();
        a.sum(1);
        thread::spawn(move || a.sum(1)).join().unwrap();
    };
    a_call_from_the_runtime: "async runtime", |a, _| {
        control().mark_runtime_thread();
        a.state();
    };
    the_end_of_another_threads_group: "has not begun a group", |_, _| {
        group_start();
        thread::spawn(group_end).join().unwrap();
    };
    an_abort_inside_a_group: "inside a group", |a, _| {
        group_start();
        a.abort();
    };
    a_group_with_two_streams_for_one_rank: "one stream of its own", |a, _| {
        group_start();
        a.sum(1);
        status!(ncclSend(a.data + 8, 1, U8, 1, a.comm, a.gpu.b));
        group_end();
    };
}
