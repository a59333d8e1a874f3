//! A copy from the device to the host.

use std::mem::MaybeUninit;

use super::host_data::{HostBytes, HostSide};
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;

pub(crate) struct Download {
    pub(crate) src: Region,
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
        self.dst
            .transfer((OperationKind::Download, device), |host| {
                let command = match host {
                    HostBytes::Pinned(dst) => Command::PinnedDownload { src, dst },
                    HostBytes::Pageable(bytes) => {
                        // SAFETY: the operation owns these bytes, which are writable, and nothing else
                        // can reach them.
                        let dst = unsafe { &mut *(bytes as *mut [MaybeUninit<u8>]) };
                        Command::Download { src, dst }
                    }
                };
                // SAFETY: the caller's promise.
                unsafe { queue.submit(command) }
            })
    }
}
