//! A copy from the device to the host.

use super::host_data::HostSide;
use crate::backend::{Command, NativeQueue, Route};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::rows::Rows;

pub(crate) struct Download {
    pub(crate) src: Rows,
    pub(crate) dst: HostSide,
}

impl Download {
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let src = self.src;
        (self.dst).transfer((OperationKind::Download, device), |dst, host| {
            // SAFETY: the caller's promise; and the operation owns the host's bytes, which are writable.
            unsafe { queue.submit(Command::copy(src, dst, Route::Download(host))) }
        })
    }
}
