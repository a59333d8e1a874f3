//! A copy from the host to the device.

use super::host_data::HostSide;
use super::kind::Kind;
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Header;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;
use crate::types::signature::KernelInfo;

pub(crate) struct Upload {
    pub(crate) src: HostSide,
    pub(crate) dst: Region,
}

impl Kind for Upload {
    const OWNS_USER_VALUES: bool = true;

    fn header(&self) -> Header {
        Header::new(self.src.class(), Some(OperationKind::Upload), self.dst.len)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let (dst, is_pinned) = (self.dst, self.src.is_pinned());
        self.src.transfer("upload", device, |bytes| {
            let command = match is_pinned {
                true => Command::PinnedUpload {
                    src: bytes.cast(),
                    dst,
                },
                // SAFETY: the operation owns these bytes, and nothing else can reach them.
                false => Command::Upload {
                    src: unsafe { &*bytes },
                    dst,
                },
            };
            // SAFETY: the caller's promise.
            unsafe { queue.submit(command) }
        })
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        // SAFETY: the bytes are a source.
        unsafe { self.src.deliver() };
        Ok(())
    }

    fn abandon(&self) {
        self.src.abandon();
    }
}
