//! Awaiting a blocking call, such as an allocation or a load.
//!
//! Each call may block a thread, so a flood of them waits in a queue. Workers drain it; a future
//! holds no place or permit, so one that is never polled again holds up nobody.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use super::{foreign, lock, spawn, start};
use crate::types::error::{Error, ErrorKind, Result};

/// The most calls under way at once, over all devices. None waits for another, so the limit cannot
/// deadlock.
const MOST_RUNNERS: usize = 128;

struct Call {
    work: Box<dyn FnOnce() + Send>,
    /// Alive while the future is.
    wanted: Weak<()>,
}

struct Calls {
    waiting: VecDeque<Call>,
    /// The length at which calls whose futures are gone are next swept out.
    sweep_at: usize,
    runners: usize,
}

static CALLS: Mutex<Calls> = Mutex::new(Calls {
    waiting: VecDeque::new(),
    sweep_at: 0,
    runners: 0,
});

/// Where a device's blocking calls run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Venue {
    Worker,
    /// On Mock. A paused clock would run on while a task waits for a worker.
    Caller,
}

impl Venue {
    pub(crate) async fn call<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Worker => call(work).await,
            Self::Caller => work(),
        }
    }
}

/// Runs `work` on a worker, and awaits its result on any executor.
///
/// If the future is dropped, work that has begun runs to its end, and other work may be skipped.
pub(crate) async fn call<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    start()?;
    let (sender, receiver) = futures::channel::oneshot::channel();
    let wanted = Arc::new(());
    enqueue(Call {
        work: Box::new(move || drop(sender.send(foreign(work)))),
        wanted: Arc::downgrade(&wanted),
    });
    match receiver.await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(Error::new(
            ErrorKind::Unavailable,
            format!("internal error: {panic}"),
        )),
        Err(_) => Err(Error::new(ErrorKind::Shutdown, "the worker thread is gone")),
    }
}

fn enqueue(call: Call) {
    let mut calls = lock(&CALLS);
    calls.waiting.push_back(call);
    if calls.runners < MOST_RUNNERS {
        calls.runners += 1;
        drop(calls);
        spawn(drain);
    } else if calls.waiting.len() > calls.sweep_at {
        // Timeouts must not make the queue grow while the runners are stuck.
        let (kept, gone): (VecDeque<_>, _) = calls
            .waiting
            .drain(..)
            .partition(|call| call.wanted.strong_count() > 0);
        (calls.sweep_at, calls.waiting) = (2 * kept.len(), kept);
        drop(calls);
        drop(gone);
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
        let _ = foreign(call.work);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn abandoned_calls_beyond_the_limit_neither_pile_up_nor_hold_up_others() {
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        for _ in 0..3 * MOST_RUNNERS {
            let gate = gate.clone();
            let mut future = Box::pin(call(move || Ok(gate.read().is_ok())));
            assert!((&mut future).now_or_never().is_none());
            std::mem::forget(future);
        }
        for _ in 0..10_000 {
            drop(call(|| Ok(())).now_or_never());
        }
        assert!(lock(&CALLS).waiting.len() <= 7 * MOST_RUNNERS);
        assert_eq!(lock(&CALLS).runners, MOST_RUNNERS);
        drop(closed);
        assert_eq!(futures::executor::block_on(call(|| Ok(7))).unwrap(), 7);
    }
}
