//! The writing of one pattern over and over.

use smallvec::SmallVec;

use super::kind::Kind;
use crate::backend::graph::is_word_fill;
use crate::backend::{Command, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;
use crate::types::signature::KernelInfo;

pub(crate) struct Fill {
    pub(crate) pattern: SmallVec<[u8; 16]>,
    pub(crate) dst: Region,
}

impl Kind for Fill {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        // A fill that the driver has no command for begins with an upload.
        let class = match is_word_fill(&self.pattern, self.dst) {
            true => Class::Command,
            false => Class::Blocking,
        };
        Header::new(class, Some(OperationKind::Fill), self.dst.len)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let (pattern, dst) = (&*self.pattern, self.dst);
        if dst.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        device.attempt("fill", || unsafe {
            queue.submit(Command::Fill { pattern, dst })
        })
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
