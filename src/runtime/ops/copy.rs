//! A copy between places that the stream's device reaches: its own memory, or a peer's.

use crate::backend::{Command, NativeQueue, Route};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::rows::Rows;

pub(crate) struct LocalCopy {
    pub(crate) src: Rows,
    pub(crate) dst: Rows,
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
        if dst.bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        device.attempt("copy", || unsafe {
            queue.submit(Command::copy(src, dst, Route::OnDevice))
        })
    }
}
