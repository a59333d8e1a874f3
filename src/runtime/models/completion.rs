//! An answer on its way to a future.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::kind;
use crate::runtime::future::{OpFuture, Waiting};
use crate::runtime::oneshot::{Oneshot, Reply};
use crate::scheduler::Address;
use crate::threads::sync::model::{self, Alarm, World, block_on};
use crate::types::error::{Error, Result};

/// These are small enough for every schedule.
fn check(body: impl Fn() + Send + Sync + 'static) {
    model::check(World::default(), body);
}

/// A future, and the thread that answers it with `outcome`.
fn answered(outcome: Result<u32>, may_spin: bool) -> (OpFuture<u32>, loom::thread::JoinHandle<()>) {
    let oneshot = Oneshot::empty();
    let waiting = match may_spin {
        true => Waiting::Unpolled,
        false => Waiting::Asleep,
    };
    let future = OpFuture::new(oneshot.clone(), (Address::LAST, 1), waiting);
    let answer = move || Reply(oneshot.clone()).resolve(outcome.map(|value| oneshot.put(value)));
    (future, model::spawn(answer))
}

#[test]
fn answer_reaches_a_future_that_is_polled_meanwhile() {
    for may_spin in [false, true] {
        for outcome in [Ok(7), Err(Error::invalid("failed"))] {
            check(move || {
                let (mut future, worker) = answered(outcome.clone(), may_spin);
                assert_eq!(kind(block_on(|cx| future.poll(cx))), kind(outcome.clone()));
                worker.join().unwrap();
            });
        }
    }
}

#[test]
fn future_that_moves_to_another_task_wakes_that_one() {
    for may_spin in [false, true] {
        check(move || {
            let (mut future, worker) = answered(Ok(7), may_spin);
            let answer = match future.poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => answer,
                Poll::Pending => block_on(|cx| future.poll(cx)),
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
            let oneshot = Oneshot::empty();
            oneshot.put(value.clone());
            let mut future = OpFuture::new(oneshot.clone(), (Address::LAST, 1), Waiting::Asleep);
            let worker = model::spawn(move || {
                if is_answered {
                    Reply(oneshot.clone()).resolve(Ok(()));
                }
                oneshot
            });
            drop(future.poll(&mut Context::from_waker(&Waker::from(task.clone()))));
            assert!(is_answered || Arc::strong_count(&task) == 2);
            drop(future);
            let oneshot = worker.join().unwrap();
            assert!(is_answered || !Reply(oneshot.clone()).0.is_awaited());
            assert_eq!(Arc::strong_count(&task), 1);
            drop(oneshot);
            assert_eq!(Arc::strong_count(&value), 1);
        });
    }
}
