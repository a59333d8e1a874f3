//! An answer on its way to a future, and a failure on its way to those who read a stream's progress.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::kind;
use crate::queue::progress::{Edge, Progress};
use crate::queue::slot::{Manner, Reply, Slot, Waiter};
use crate::threads::sync::model::{self, Alarm, World, block_on};
use crate::types::error::{Error, Result};

/// These are small enough for every schedule.
fn check(body: impl Fn() + Send + Sync + 'static) {
    model::check(World::default(), body);
}

/// A future, and the thread that answers it with `outcome`.
fn answered(outcome: Result<u32>, may_spin: bool) -> (Waiter<u32>, loom::thread::JoinHandle<()>) {
    let slot = Slot::new(None);
    let manner = if may_spin {
        Manner::Spin
    } else {
        Manner::Sleep
    };
    let waiter = Waiter::new(slot.clone(), 0, 1, manner);
    let worker = model::spawn(move || slot.resolve(outcome.map(|value| slot.put(value))));
    (waiter, worker)
}

#[test]
fn answer_reaches_a_future_that_is_polled_meanwhile() {
    for may_spin in [false, true] {
        for outcome in [Ok(7), Err(Error::invalid("failed"))] {
            check(move || {
                let (mut waiter, worker) = answered(outcome.clone(), may_spin);
                assert_eq!(kind(block_on(|cx| waiter.poll(cx))), kind(outcome.clone()));
                worker.join().unwrap();
            });
        }
    }
}

#[test]
fn future_that_moves_to_another_task_wakes_that_one() {
    for may_spin in [false, true] {
        check(move || {
            let (mut waiter, worker) = answered(Ok(7), may_spin);
            let answer = match waiter.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => answer,
                Poll::Pending => block_on(|cx| waiter.poll(cx)),
            };
            assert_eq!(kind(answer), Ok(7));
            worker.join().unwrap();
        });
    }
}

#[test]
fn dropped_future_lets_go_of_its_task_and_of_the_value() {
    for is_answered in [false, true] {
        check(move || {
            let (task, value) = (Arc::new(Alarm::default()), Arc::new(()));
            let slot = Slot::new(Some(value.clone()));
            let mut waiter = Waiter::new(slot.clone(), 0, 1, Manner::Sleep);
            let worker = model::spawn(move || {
                if is_answered {
                    slot.resolve(Ok(()));
                }
                slot
            });
            drop(waiter.poll(&mut Context::from_waker(&Waker::from(task.clone()))));
            assert!(is_answered || Arc::strong_count(&task) == 2);
            drop(waiter);
            let slot = worker.join().unwrap();
            assert!(is_answered || !slot.is_awaited());
            assert_eq!(Arc::strong_count(&task), 1);
            drop(slot);
            assert_eq!(Arc::strong_count(&value), 1);
        });
    }
}

#[test]
fn whoever_sees_a_failed_operation_retired_sees_its_cause() {
    check(|| {
        let stream = Arc::new(Progress::new(0));
        let edge = |count| Edge {
            stream: stream.clone(),
            count,
            inherits: count,
        };
        let (good, failed) = (edge(1), edge(2));
        let machine = model::spawn(move || {
            stream.fail(1, Error::invalid("failed"));
            stream.set_retired(2);
        });
        assert!(!failed.is_spent());
        if failed.is_retired() || failed.stream.has_failed() {
            assert_eq!(failed.failure().unwrap().to_string(), "failed");
        }
        assert!(good.failure().is_none());
        machine.join().unwrap();
    });
}
