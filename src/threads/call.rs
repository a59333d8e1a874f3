//! Awaiting a blocking call, such as an allocation or a load.
//!
//! Each call may block a thread, so a flood of them waits in a queue. Workers drain it; a future
//! holds no place or permit, so one that is never polled again holds up nobody.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::{foreign, lock, spawn, start};
use crate::types::error::{Error, ErrorKind, Result};

/// The most calls under way at once, over all devices. None waits for another, so the limit cannot
/// deadlock.
const MOST_RUNNERS: usize = 128;

struct Calls {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    runners: usize,
}

static CALLS: Mutex<Calls> = Mutex::new(Calls {
    waiting: VecDeque::new(),
    runners: 0,
});

/// Runs `work` on a worker, and awaits its result on any executor.
///
/// Once polled, the work runs even if the future is dropped.
pub(crate) async fn call<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    start()?;
    let (sender, receiver) = futures::channel::oneshot::channel();
    enqueue(Box::new(move || drop(sender.send(foreign(work)))));
    match receiver.await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(Error::new(
            ErrorKind::Unavailable,
            format!("internal error: {panic}"),
        )),
        Err(_) => Err(Error::new(ErrorKind::Shutdown, "the worker thread is gone")),
    }
}

fn enqueue(call: Box<dyn FnOnce() + Send>) {
    let mut calls = lock(&CALLS);
    calls.waiting.push_back(call);
    if calls.runners < MOST_RUNNERS {
        calls.runners += 1;
        drop(calls);
        spawn(drain);
    }
}

fn drain() {
    loop {
        let mut calls = lock(&CALLS);
        let Some(call) = calls.waiting.pop_front() else {
            calls.runners -= 1;
            return;
        };
        drop(calls);
        // Sending wakes a waker, and may drop the result.
        let _ = foreign(call);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn forgotten_calls_beyond_the_limit_hold_up_nobody() {
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        for _ in 0..3 * MOST_RUNNERS {
            let gate = gate.clone();
            let mut future = Box::pin(call(move || Ok(gate.read().is_ok())));
            assert!((&mut future).now_or_never().is_none());
            std::mem::forget(future);
        }
        assert_eq!(lock(&CALLS).runners, MOST_RUNNERS);
        drop(closed);
        assert_eq!(futures::executor::block_on(call(|| Ok(7))).unwrap(), 7);
    }
}
