//! A copy within the stream's device.

use super::kind::Kind;
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;
use crate::types::signature::KernelInfo;

pub(crate) struct LocalCopy {
    pub(crate) src: Region,
    pub(crate) dst: Region,
}

impl Kind for LocalCopy {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        Header::new(Class::Command, Some(OperationKind::Copy), self.dst.len)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let Self { src, dst } = *self;
        if dst.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        device.attempt("copy", || unsafe {
            queue.submit(Command::Copy { src, dst })
        })
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
