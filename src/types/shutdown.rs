//! Whether a platform has been shut down.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::error::{Error, ErrorKind, Result};

/// The streams that descend from one `Platform`, on all its devices. They are shut down together.
#[derive(Debug, Default)]
pub(crate) struct ShutdownGroup {
    is_closed: AtomicBool,
}

impl ShutdownGroup {
    /// Has every scheduler refuse the group's work, at the latest once its lock has next been held.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_closed.load(SeqCst) {
            let message = "the platform has been shut down";
            return Err(Error::new(ErrorKind::Shutdown, message));
        }
        Ok(())
    }
}
