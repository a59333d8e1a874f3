//! The writing of one pattern over and over.

use smallvec::SmallVec;

use crate::backend::graph::is_word_fill;
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Class;
use crate::types::error::Result;
use crate::types::region::Region;

pub(crate) struct Fill {
    pub(crate) pattern: SmallVec<[u8; 16]>,
    pub(crate) dst: Region,
}

impl Fill {
    pub(super) fn class(&self) -> Class {
        // A fill that the driver has no command for begins with an upload.
        match is_word_fill(&self.pattern, self.dst) {
            true => Class::Command,
            false => Class::Blocking,
        }
    }

    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let (pattern, dst) = (&*self.pattern, self.dst);
        if dst.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        device.attempt("fill", || unsafe {
            queue.submit(Command::Fill { pattern, dst })
        })
    }
}
