//! One launch of a kernel, which runs on the threads that its caller lends.

use std::sync::atomic::AtomicBool;

use crate::config::{LaunchConfig, Report};
use crate::error::Result;
use crate::module::Kernel;
use crate::run::{self, Grid};

/// A grid of blocks to run. Call [`work`](Self::work) on any number of threads, and then
/// [`finish`](Self::finish). On one thread, the same launch gives the same bytes each time.
#[derive(Debug)]
pub struct Launch(Grid);

impl Launch {
    /// Checks `config` against the kernel. Nothing runs yet.
    ///
    /// # Safety
    /// Each buffer must be valid for reads, and for writes if it is writable, during every call of
    /// [`work`](Self::work). No Rust reference may rely on what the kernel can write meanwhile.
    pub unsafe fn new(kernel: &Kernel, config: LaunchConfig) -> Result<Self> {
        Grid::new(kernel, config).map(Self)
    }

    /// Runs blocks on this thread until none is left to start and its own have ended, or until
    /// there is a fault. One call is enough to run the whole grid, even if its blocks wait for one
    /// another, and a call that comes late returns at once.
    ///
    /// Setting `stop` ends the launch within milliseconds, with
    /// [`FaultKind::Stopped`](crate::FaultKind::Stopped).
    pub fn work(&self, stop: &AtomicBool) {
        run::work(&self.0, stop, None);
    }

    /// Does what [`work`](Self::work) does, for a caller whose global addresses are not those of
    /// this process.
    ///
    /// Each access to global or constant memory first calls `translate(address, size, is_write)`.
    /// If that returns `None`, the address is looked up as usual. One call may cover the adjacent
    /// accesses of several lanes; if it returns `None`, each lane then calls for itself.
    ///
    /// # Safety
    /// A pointer that `translate` returns must be valid for the access until this call returns, and
    /// must equal the address modulo 8.
    pub unsafe fn work_through(
        &self,
        stop: &AtomicBool,
        translate: &dyn Fn(u64, usize, bool) -> Option<*mut u8>,
    ) {
        run::work(&self.0, stop, Some(translate));
    }

    /// Takes what the kernel has printed so far. At most 8 MiB are kept between calls.
    pub fn take_output(&self) -> Vec<u8> {
        self.0.take_output()
    }

    /// Tells how the launch ended. Call it after every call of [`work`](Self::work) that ran a
    /// block has returned.
    pub fn finish(&self) -> Report {
        self.0.report()
    }
}
