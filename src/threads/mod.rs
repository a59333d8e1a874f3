//! The worker threads, on which everything that may block is done.

mod call;
pub(crate) mod forecast;
mod foreign;
pub(crate) mod fork;
mod hint;
#[cfg(all(test, loom))]
mod models;
mod os_thread;
mod parallel;
mod pool;
pub(crate) mod prefetch;
pub(crate) mod spin;
pub(crate) mod sync;
pub(crate) mod timer;

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use call::{CallQueue, Interest, Venue, call};
pub(crate) use foreign::{caught, epoch, foreign, shielded};
pub(crate) use hint::Hint;
pub(crate) use os_thread::{OsThread, is_ours};
pub(crate) use parallel::{share, share_beside};
pub(crate) use pool::{Job, Worker, WorkerPool, spawn, spawn_brief, spawn_quietly, start};

/// Locks `mutex`. No user code runs under our locks, so poisoning carries no information.
#[track_caller]
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    sync::assert_unlocked("a lock without a rank");
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
