//! What the wake-up protocols are built from: std's own, or loom's when the models are built.
//!
//! The slot, a stream's progress, the machine's lock and the pool take their mutexes, atomics,
//! statics, thread-locals, threads and clock from here, so that the models run that very code.
//! loom does not see what comes straight from std.

#[cfg(all(test, loom))]
pub(crate) mod model;
#[cfg(all(test, loom))]
pub(crate) use model::{Mutex, MutexGuard, atomic, global, local, lock, now, thread};

#[cfg(not(all(test, loom)))]
pub(crate) use real::*;

/// Whether this is the build for the models.
pub(crate) const IS_MODEL: bool = cfg!(all(test, loom));

#[cfg(not(all(test, loom)))]
mod real {
    pub(crate) use std::sync::{Mutex, MutexGuard, atomic};
    pub(crate) use std::{thread, thread_local as local};

    pub(crate) use crate::threads::lock;

    #[inline]
    pub(crate) fn now() -> std::time::Instant {
        std::time::Instant::now()
    }

    /// Statics that each run of a model gets afresh.
    macro_rules! global {
        ($($item:item)*) => { $($item)* };
    }
    pub(crate) use global;
}
