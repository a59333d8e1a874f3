//! A lock on which no thread sleeps, since a wake-up costs more than most driver calls.

use std::sync::{Mutex, MutexGuard};

/// Far more than a holder needs, unless it has lost its core.
const SPINS_BEFORE_YIELD: usize = 200;

#[derive(Default)]
pub(super) struct SpinLock<T>(Mutex<T>);

impl<T> SpinLock<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        loop {
            for _ in 0..SPINS_BEFORE_YIELD {
                // A panic in the simulator aborts, so the mutex is never poisoned.
                match self.0.try_lock() {
                    Ok(guard) => return guard,
                    Err(_) => std::hint::spin_loop(),
                }
            }
            std::thread::yield_now();
        }
    }
}
