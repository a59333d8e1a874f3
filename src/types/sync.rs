//! The mutex and the atomics of the core: std's own, or loom's when the models are built.

use std::sync::PoisonError;
#[cfg(not(all(test, loom)))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic};

#[cfg(all(test, loom))]
pub(crate) use loom::sync::{Mutex, MutexGuard};

/// Locks `mutex`. A panic under one of these locks loses its device, so poisoning adds nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(test, loom))]
pub(crate) mod atomic {
    pub(crate) use loom::sync::atomic::*;

    /// loom reorders a store only against the last access before it. After a load by the storing
    /// thread, as in "lower it if it is higher", it would never try the store ahead of another
    /// thread's load. So each access also writes to a counter, which orders nothing.
    #[derive(Debug, Default)]
    pub(crate) struct AtomicU64 {
        value: loom::sync::atomic::AtomicU64,
        accesses: AtomicUsize,
    }

    impl AtomicU64 {
        pub(crate) fn new(value: u64) -> Self {
            Self {
                value: loom::sync::atomic::AtomicU64::new(value),
                accesses: AtomicUsize::new(0),
            }
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            self.accesses.fetch_add(1, Ordering::Relaxed);
            &self.value
        }
    }
}
