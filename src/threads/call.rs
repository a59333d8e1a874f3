//! Awaiting a blocking call, such as an allocation or a load.
//!
//! Each call may block a thread, so a flood of them waits in a queue. Workers drain it; a future
//! holds no place or permit, so one that is never polled again holds up nobody.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use super::{foreign, lock, spawn, start};
use crate::types::error::{Error, ErrorKind, Result};

/// The most calls of one queue that are under way at once. None waits for a call that has not begun,
/// so the limit cannot deadlock.
const MAX_RUNNERS: usize = 128;

/// Tells a call whether its future still exists.
#[derive(Clone, Debug)]
pub(crate) struct Interest(Option<Weak<()>>);

impl Interest {
    /// That of a caller who waits on the call's own thread.
    pub(crate) const LASTING: Self = Self(None);

    pub(crate) fn is_alive(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|future| future.strong_count() > 0)
    }
}

struct Call {
    work: Box<dyn FnOnce() + Send>,
    interest: Interest,
}

/// Calls that share one bound on their threads.
#[derive(Default)]
pub(crate) struct CallQueue(Mutex<Calls>);

#[derive(Default)]
struct Calls {
    waiting: VecDeque<Call>,
    /// The length at which calls whose futures are gone are next swept out.
    sweep_at: usize,
    runners: usize,
}

/// Where a device's blocking calls run.
#[derive(Clone)]
pub(crate) enum Venue {
    /// Each device has a queue of its own, so calls that are stuck in one hold up no other's.
    Worker(Arc<CallQueue>),
    /// On Mock. A paused clock would run on while a task waits for a worker.
    Caller,
}

impl Venue {
    pub(crate) fn worker() -> Self {
        Self::Worker(Arc::default())
    }

    pub(crate) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Worker(queue) => queue.call(|_| work()).await,
            Self::Caller => work(),
        }
    }

    /// Like [`call`](Self::call), for calls that may take minutes, and so have a `queue` of their own.
    pub(crate) async fn call_in<T: Send + 'static>(
        &self,
        queue: &Arc<CallQueue>,
        work: impl FnOnce(&Interest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Worker(_) => queue.call(work).await,
            Self::Caller => work(&Interest::LASTING),
        }
    }
}

/// For the calls that belong to no device.
static PROCESS_CALLS: LazyLock<Arc<CallQueue>> = LazyLock::new(Arc::default);

/// Runs `work` on a worker, and awaits its result on any executor.
///
/// If the future is dropped, work that has begun runs to its end, and other work may be skipped.
pub(crate) async fn call<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    PROCESS_CALLS.call(|_| work()).await
}

impl CallQueue {
    async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Interest) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        start()?;
        let (sender, receiver) = futures::channel::oneshot::channel();
        let alive = Arc::new(());
        let interest = Interest(Some(Arc::downgrade(&alive)));
        self.enqueue(Call {
            interest: interest.clone(),
            work: Box::new(move || drop(sender.send(foreign(|| work(&interest))))),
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

    fn enqueue(self: &Arc<Self>, call: Call) {
        let mut calls = lock(&self.0);
        calls.waiting.push_back(call);
        if calls.runners < MAX_RUNNERS {
            calls.runners += 1;
            drop(calls);
            let queue = self.clone();
            spawn(move || queue.drain());
        } else if calls.waiting.len() > calls.sweep_at {
            // Timeouts must not make the queue grow while the runners are stuck.
            let (kept, gone): (VecDeque<_>, _) =
                (calls.waiting.drain(..)).partition(|call| call.interest.is_alive());
            (calls.sweep_at, calls.waiting) = (2 * kept.len(), kept);
            drop(calls);
            drop(gone);
        }
    }

    fn drain(&self) {
        loop {
            let mut calls = lock(&self.0);
            let Some(call) = calls.waiting.pop_front() else {
                calls.runners -= 1;
                return;
            };
            drop(calls);
            // Sending wakes a waker, and may drop the result.
            let _ = foreign(call.work);
        }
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
        for _ in 0..3 * MAX_RUNNERS {
            let gate = gate.clone();
            let mut future = Box::pin(call(move || Ok(gate.read().is_ok())));
            assert!((&mut future).now_or_never().is_none());
            std::mem::forget(future);
        }
        for _ in 0..10_000 {
            drop(call(|| Ok(())).now_or_never());
        }
        assert!(lock(&PROCESS_CALLS.0).waiting.len() <= 7 * MAX_RUNNERS);
        assert_eq!(lock(&PROCESS_CALLS.0).runners, MAX_RUNNERS);
        drop(closed);
        assert_eq!(futures::executor::block_on(call(|| Ok(7))).unwrap(), 7);
    }
}
