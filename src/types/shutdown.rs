//! Whether a platform has been shut down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::error::{Error, ErrorKind, Result};

/// The streams that descend from one `Platform`, on all its devices. They are shut down together.
#[derive(Debug, Default)]
pub(crate) struct ShutdownGroup {
    is_closed: AtomicBool,
    closed: Notify,
}

impl ShutdownGroup {
    /// Has every scheduler refuse the group's work, at the latest once its lock has next been held.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        // A waker that panics must not keep the caller from shutting the devices down.
        let _ = catch_unwind(AssertUnwindSafe(|| self.closed.notify_waiters()));
    }

    /// Returns a future that resolves at the next [`close`](Self::close), polled by then or not.
    pub(crate) fn closed(&self) -> Notified<'_> {
        self.closed.notified()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) {
            let message = "the platform has been shut down";
            return Err(Error::new(ErrorKind::Shutdown, message));
        }
        Ok(())
    }
}
