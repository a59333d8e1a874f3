//! A copy between places that the stream's device reaches: its own memory, or a peer's.

use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::region::Region;

pub(crate) struct LocalCopy {
    pub(crate) src: Region,
    pub(crate) dst: Region,
}

impl LocalCopy {
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let Self { src, dst } = *self;
        if dst.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        device.attempt("copy", || unsafe {
            queue.submit(Command::Copy { src, dst })
        })
    }
}
