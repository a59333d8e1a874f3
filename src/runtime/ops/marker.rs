//! An operation that is only a place in the order: a wait for an event, or a launch of no threads.

use super::kind::Kind;
use crate::backend::NativeQueue;
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::signature::KernelInfo;

pub(crate) struct Marker;

impl Kind for Marker {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        Header::new(Class::Command, None, 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, _: &mut dyn NativeQueue, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}
