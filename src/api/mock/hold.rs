//! Work that a test keeps waiting.

use std::fmt;
use std::sync::Arc;

use crate::runtime::{Latch, Simulation};

/// Keeps a [kernel](crate::Mock::hold_kernel) or a [stream](crate::Mock::hold_stream) of a Mock
/// waiting, until it is released or dropped.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    pub(crate) latch: Arc<Latch>,
    simulation: Arc<Simulation>,
}

impl Hold {
    pub(crate) fn new(simulation: Arc<Simulation>) -> Self {
        Self {
            latch: Arc::default(),
            simulation,
        }
    }

    /// Resolves once a launch of the kernel hangs, or the stream has run all that came before.
    pub async fn reached(&self) {
        self.latch.reached().await;
    }

    /// Lets the work go on.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.simulation.release(&self.latch);
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").finish_non_exhaustive()
    }
}
