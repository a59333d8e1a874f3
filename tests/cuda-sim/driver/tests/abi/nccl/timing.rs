//! NCCL in the timing model. Exact times are the model's own, read behind a very long kernel.

use std::thread;
use std::time::{Duration, Instant};

use cuda_sim::{code, nccl};

use super::ranks::*;
use crate::gpu::*;
use crate::harness::*;

/// The microseconds by which the model puts `end` after `start`, though neither is reached.
fn between(start: Handle, end: Handle) -> f32 {
    let mut time = 0f32;
    let answer = status!(cuEventElapsedTime(&raw mut time, start, end));
    assert_eq!(answer, code::NOT_READY);
    (time * 1e4).round() / 10.0
}

#[test]
fn a_call_takes_its_cost_and_an_init_waits_for_every_rank() {
    passes_on([plain().timing(1000.0)], || {
        let id = new_id();
        let a = Rank::start(id, 0, 2, 0);
        assert_eq!(a.state(), nccl::IN_PROGRESS);
        Rank::start(id, 1, 2, 1);
        assert_eq!(a.state(), nccl::SUCCESS);
        let start = Instant::now();
        assert_eq!(a.sum(1), nccl::SUCCESS);
        assert!(start.elapsed() >= Duration::from_millis(4));
    });
}

#[test]
fn matching_calls_start_with_the_last_rank_and_end_together() {
    passes_on([plain().timing(1.0)], || {
        let [a, b] = joined();
        b.gpu.pause(b.gpu.a, 3_600_000, 0);
        let start = b.record();
        a.sum(0);
        let small = a.record();
        a.sum(37_000_000);
        let large = a.record();
        a.gpu.pause(a.gpu.a, 1, 0);
        ok!(cuStreamWaitEvent(a.gpu.b, a.record(), 0));
        fill(a.gpu.b, a.data, 0, 25_000);
        let behind = record(a.gpu.b);
        b.sum(0);
        b.sum(37_000_000);
        let times = [small, large, b.record(), behind].map(|end| between(start, end));
        assert_eq!(times, [6.0, 112.0, 112.0, 1113.0]);

        let start = a.record();
        on_each([a, b], |rank| {
            group_start();
            rank.send(0, 370_000, 1 - rank.index);
            rank.receive(0, 370_000, 1 - rank.index);
            group_end()
        });
        assert_eq!(between(start, b.record()), 6.4);
    });
}

#[test]
fn an_event_is_not_reached_until_the_peer_calls_or_a_rank_aborts() {
    passes_on([plain().timing(1.0)], || {
        let [a, b] = joined();
        let let_go_by = |action: &dyn Fn()| {
            a.sum(1);
            let event = a.record();
            let sleeper = thread::spawn(move || status!(cuEventSynchronize(event)));
            thread::sleep(Duration::from_millis(2));
            assert!(is_stuck(event) && !sleeper.is_finished());
            assert_eq!(status!(cuStreamQuery(a.gpu.a)), code::NOT_READY);
            action();
            assert_eq!(sleeper.join().unwrap(), code::SUCCESS);
            ok!(cuStreamSynchronize(a.gpu.a));
        };
        let_go_by(&|| b.finish(b.sum(1)));
        let_go_by(&|| a.abort());
        b.sum(1);
        assert_eq!(poll(b.record()), code::SUCCESS);
        b.sum(1);
        assert!(is_stuck(b.record()));
    });
}
