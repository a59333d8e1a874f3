//! A copy from the host to the device.

use super::host_data::HostSide;
use crate::backend::{Command, NativeQueue, Route};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::rows::Rows;

pub(crate) struct Upload {
    pub(crate) src: HostSide,
    pub(crate) dst: Rows,
}

impl Upload {
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let dst = self.dst;
        (self.src).transfer((OperationKind::Upload, device), |src, host| {
            // SAFETY: the caller's promise; and the operation owns the host's bytes.
            unsafe { queue.submit(Command::copy(src, dst, Route::Upload(host))) }
        })
    }
}
