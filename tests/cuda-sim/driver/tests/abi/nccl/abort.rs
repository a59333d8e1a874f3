//! Aborts and failed devices.

use std::thread;

use cuda_sim::{code, nccl};

use super::ranks::*;
use crate::gpu::*;
use crate::harness::*;

#[test]
fn an_abort_ends_what_it_has_queued_in_garbage_for_every_rank() {
    passes_on(clusters(), || {
        let ranks @ [a, b, c] = connected();
        ranks.iter().for_each(|rank| rank.write(&[0; 8]));
        on_each([a, b], |rank| rank.sum(8));
        let events = [a, b].map(Rank::record);
        assert_eq!(events.map(is_stuck), [true; 2]);
        a.abort();
        assert_eq!(events.map(poll), [code::SUCCESS; 2]);
        c.finish(c.sum(8));
        for rank in ranks {
            assert!(!rank.read(0, 8).contains(&0));
        }
        assert_eq!(control().live().communicators, 2);
    });
}

#[test]
fn a_peer_waits_for_a_call_that_was_never_queued_until_its_own_abort() {
    passes_on(clusters(), || {
        let [a, b] = connected();
        b.finish(b.sum(1));
        let event = b.record();
        a.abort();
        assert!(is_stuck(event));
        assert_eq!(b.state(), nccl::SUCCESS);
        thread::spawn(move || b.abort()).join().unwrap();
        assert_eq!(poll(event), code::SUCCESS);
    });
}

#[test]
fn a_failed_device_leaves_its_peer_waiting_and_can_still_abort() {
    passes_on(clusters(), || {
        let [a, b] = connected();
        a.finish(a.sum(1));
        assert!(is_stuck(a.record()));
        control().fault_now(0, code::ILLEGAL_ADDRESS);
        assert_eq!(a.sum(1), nccl::UNHANDLED_CUDA_ERROR);
        b.finish(b.sum(1));
        let event = b.record();
        a.abort();
        assert!(is_stuck(event));
        b.abort();
        assert_eq!(poll(event), code::SUCCESS);
    });
}

#[test]
fn an_abort_ends_an_init_or_a_call_in_progress() {
    passes_on(clusters(), || {
        Rank::start(new_id(), 0, 2, 0).abort();
        let [a, _] = joined();
        assert_eq!(a.sum(1), nccl::IN_PROGRESS);
        a.abort();
        assert_eq!(poll(a.record()), code::SUCCESS);
        assert_eq!((control().items(), control().live().communicators), (0, 1));
    });
}

#[test]
fn a_draining_abort_raises_its_flag_and_then_waits_for_the_device() {
    passes_on([plain().draining(true)], || {
        let ([a, _], [other, _]) = (connected(), connected());
        on_each([a, other], |rank| rank.sum(1));
        let event = a.record();
        let aborting = thread::spawn(move || a.abort());
        assert_eq!(poll(event), code::SUCCESS);
        assert!(is_stuck(other.record()) && !aborting.is_finished());
        other.abort();
        aborting.join().unwrap();
    });
}

#[test]
fn a_hanging_abort_stops_nothing_and_holds_no_lock() {
    passes_on([plain()], || {
        let [a, b] = connected();
        a.write(&[1]);
        a.finish(a.sum(1));
        control().hang_nccl_aborts();
        let aborting = thread::spawn(move || a.abort());
        await_calls("ncclCommAbort", 1);
        assert!(is_stuck(a.record()));
        b.write(&[2]);
        b.finish(b.sum(1));
        assert_eq!(b.read(0, 1), [3]);
        assert!(!aborting.is_finished());
    });
}
