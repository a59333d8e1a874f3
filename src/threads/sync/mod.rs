//! What the wake-up protocols are built from: std's own, or loom's when the models are built.
//!
//! The oneshot, the scheduler's lock and the pools take their mutexes, atomics, statics,
//! thread-locals, threads and clock from here, so that the models run that very code. loom does not
//! see what comes straight from std.

#[cfg(all(test, loom))]
pub(crate) mod model;
mod order;

#[cfg(all(test, loom))]
pub(crate) use model::{global, local, now, thread};
pub(crate) use order::{OrderedGuard, OrderedMutex, Rank, assert_unlocked};
#[cfg(not(all(test, loom)))]
pub(crate) use real::*;

pub(crate) use crate::types::sync::atomic;

/// Whether this is the build for the models.
pub(crate) const IS_MODEL: bool = cfg!(all(test, loom));

#[cfg(not(all(test, loom)))]
mod real {
    pub(crate) use std::{thread, thread_local as local};

    #[inline]
    pub(crate) fn now() -> std::time::Instant {
        std::time::Instant::now()
    }

    /// Statics that are made on first use, and that each run of a model gets afresh.
    macro_rules! global {
        ($(static $name:ident: $type:ty = $value:expr;)*) => {
            $(static $name: std::sync::LazyLock<$type> = std::sync::LazyLock::new(|| $value);)*
        };
    }
    pub(crate) use global;
}
