//! A user's closure, which runs on a thread that may block.

use smallbox::SmallBox;
use smallbox::space::S8;

use super::kind::Kind;
use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::signature::KernelInfo;

/// It is called once at most, and drops the user's closure then. A small one needs no allocation.
pub(crate) struct Callback(pub(crate) SmallBox<dyn FnMut() -> Result<()> + Send, S8>);

impl Kind for Callback {
    const OWNS_USER_VALUES: bool = true;

    fn header(&self) -> Header {
        Header::new(Class::Callback, Some(OperationKind::Callback), 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, _: &mut dyn NativeQueue, _: &DeviceCore) -> Result<()> {
        unreachable!("the scheduler has callbacks called, not submitted")
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
