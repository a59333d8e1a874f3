//! The worker threads, on which everything that may block is done.

mod foreign;
mod hint;
mod parallel;
mod pool;
pub(crate) mod spin;

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Semaphore;

pub(crate) use foreign::{epoch, foreign};
pub(crate) use hint::Hint;
pub(crate) use parallel::share;
pub(crate) use pool::{Job, Worker, push, start};

use crate::types::error::{Error, ErrorKind, Result};

/// The most allocations, loads and other driver calls under way at once, over all devices. None of
/// them waits for another, so the limit cannot deadlock.
const MOST_CALLS: usize = 128;

/// Locks `mutex`. No user code runs under our locks, so poisoning carries no information.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a worker.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) {
    push(Job::Once(Box::new(work)));
}

/// Runs `work` on a worker, and awaits its result on any executor.
///
/// Once polled, the work runs even if the future is dropped.
pub(crate) async fn call<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    start()?;
    // Each call may block a thread, so a flood of them waits here instead.
    static CALLS: Semaphore = Semaphore::const_new(MOST_CALLS);
    let permit = match CALLS.try_acquire() {
        Ok(permit) => Some(permit),
        Err(_) => CALLS.acquire().await.ok(),
    };
    let (sender, receiver) = futures::channel::oneshot::channel();
    spawn(move || {
        let result = foreign(work);
        drop(permit);
        drop(sender.send(result));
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

/// A value whose destructor may block, and so runs on a worker.
pub(crate) struct DropOnWorker<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropOnWorker<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for DropOnWorker<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes the value")
    }
}

impl<T: Send + 'static> Drop for DropOnWorker<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        spawn(move || drop(value));
    }
}
