//! A copy from the host to the device.

use super::host_data::{HostBytes, HostSide};
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;

pub(crate) struct Upload {
    pub(crate) src: HostSide,
    pub(crate) dst: Region,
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
        self.src.transfer((OperationKind::Upload, device), |host| {
            let command = match host {
                HostBytes::Pinned(src) => Command::PinnedUpload { src, dst },
                HostBytes::Pageable(bytes) => {
                    // SAFETY: the operation owns these bytes, and nothing else can reach them.
                    let src = unsafe { &*bytes };
                    Command::Upload { src, dst }
                }
            };
            // SAFETY: the caller's promise.
            unsafe { queue.submit(command) }
        })
    }
}
