//! A run of a kernel.

use std::sync::Arc;

use super::kind::Kind;
use crate::backend::{Command, Function, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::{Class, Header};
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::signature::KernelInfo;

pub(crate) struct Launch {
    pub(crate) function: Arc<dyn Function>,
    pub(crate) shape: LaunchShape,
    pub(crate) args: ArgPack,
}

impl Kind for Launch {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        let class = match self.function.as_rust() {
            Some(_) => Class::Blocking,
            None => Class::Command,
        };
        Header::new(class, Some(OperationKind::Launch), 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::once(self.function.info())
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let function = &*self.function;
        let action = std::fmt::from_fn(|f| write!(f, "launch of `{}`", function.info().name));
        device.attempt(action, || {
            let command = Command::Launch {
                function,
                shape: self.shape,
                args: &self.args,
            };
            // SAFETY: the caller's promise.
            unsafe { queue.submit(command) }
        })
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {
        std::mem::forget(self.function.clone());
    }
}
