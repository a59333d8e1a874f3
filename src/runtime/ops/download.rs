//! A copy from the device to the host.

use std::mem::MaybeUninit;

use super::host_data::HostSide;
use super::kind::Kind;
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Header;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;
use crate::types::signature::KernelInfo;

pub(crate) struct Download {
    pub(crate) src: Region,
    pub(crate) dst: HostSide,
}

impl Kind for Download {
    const OWNS_USER_VALUES: bool = true;

    fn header(&self) -> Header {
        Header::new(
            self.dst.class(),
            Some(OperationKind::Download),
            self.src.len,
        )
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let (src, is_pinned) = (self.src, self.dst.is_pinned());
        self.dst.transfer("download", device, |bytes| {
            let command = match is_pinned {
                true => Command::PinnedDownload {
                    src,
                    dst: bytes.cast(),
                },
                false => {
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

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        // SAFETY: a download that has succeeded has filled its destination.
        unsafe { self.dst.deliver() };
        Ok(())
    }

    fn abandon(&self) {
        self.dst.abandon();
    }
}
