//! One launch of a kernel, whose blocks any number of threads may run.

use std::io;

use super::blocks::{Entry, Runner};
use super::checks::{Checks, Coverage};
use super::first_fault::FirstFault;
use super::launch::LaunchParams;
use super::stack_pool::MAX_STACKS_FOR_HELPERS;
use crate::error::{Error, ErrorKind, Result};

/// The blocks of one launch. Each thread that takes part runs some of them with a [`Runner`].
#[derive(Debug)]
pub struct Grid<'a> {
    entry: &'a Entry,
    checks: Option<(&'a Checks, Box<Coverage>)>,
    params: &'a LaunchParams<'a>,
    fault: FirstFault,
}

// SAFETY: the pointers to the arguments are only read, and the checkers of all threads mark the
// coverage with atomic stores.
unsafe impl Sync for Grid<'_> {}

impl<'a> Grid<'a> {
    /// # Safety
    /// As for [`Library::grid`](super::Library::grid). `entry` and `checks` must be of one module,
    /// which stays loaded for `'a`.
    #[inline]
    pub(super) unsafe fn new(
        entry: &'a Entry,
        checks: Option<&'a Checks>,
        params: &'a LaunchParams<'a>,
    ) -> Result<Self> {
        let cover = |checks| match Coverage::new(params.buffers) {
            Ok(coverage) => Ok((checks, Box::new(coverage))),
            Err(error) => Err(no_memory("to check what it writes", &error)),
        };
        Ok(Self {
            entry,
            checks: checks.map(cover).transpose()?,
            params,
            fault: FirstFault::new(),
        })
    }

    /// The most threads that can usefully run its blocks at once.
    pub fn max_runners(&self) -> usize {
        let stacks = self.entry.stacks_for(self.params);
        (MAX_STACKS_FOR_HELPERS.checked_div(stacks)).unwrap_or(usize::MAX)
    }

    /// Reserves the memory with which this thread can run every block. It never waits for another
    /// launch.
    ///
    /// # Errors
    /// [`OutOfMemory`](ErrorKind::OutOfMemory) if the process is short of address space.
    #[inline]
    pub fn runner(&self) -> Result<Runner<'_>> {
        self.reserve(false).map_err(|error| {
            let threads = self.params.block_threads();
            no_memory(&format!("to run a block of {threads} threads"), &error)
        })
    }

    /// The same for a thread that the launch can do without. It gives `None` when stacks are short.
    pub fn helper(&self) -> Option<Runner<'_>> {
        self.reserve(true).ok()
    }

    #[inline]
    fn reserve(&self, is_helper: bool) -> io::Result<Runner<'_>> {
        let checks = (self.checks.as_ref()).map(|(checks, coverage)| (*checks, &**coverage));
        // SAFETY: the promises made to `new` are passed on.
        unsafe { Runner::new(self.entry, checks, self.params, &self.fault, is_helper) }
    }

    /// Whether a run of lower blocks has faulted, so that the run from `block` does not matter.
    pub fn has_faulted_before(&self, block: u64) -> bool {
        self.fault.precedes(block)
    }

    /// Gives the launch's fault in words, if it had one. Call it once all blocks have been run.
    #[inline]
    pub fn finish(self) -> Result<(), String> {
        self.fault.into_result()?;
        self.checks.map_or(Ok(()), |(_, coverage)| coverage.check())
    }
}

#[cold]
fn no_memory(purpose: &str, error: &io::Error) -> Error {
    let message = format!("the process has no address space {purpose} (see `ulimit -v`): {error}");
    Error::new(ErrorKind::OutOfMemory, message)
}
