//! A run of a kernel.

use std::sync::Arc;

use crate::backend::{Command, Function, NativeQueue};
use crate::runtime::device::DeviceCore;
use crate::scheduler::Class;
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::title::Name;

pub(crate) struct Launch {
    pub(crate) function: Arc<dyn Function>,
    pub(crate) name: Name,
    pub(crate) shape: LaunchShape,
    pub(crate) args: ArgPack,
}

impl Launch {
    pub(super) fn class(&self) -> Class {
        match self.function.as_rust() {
            Some(_) => Class::Blocking,
            None => Class::Command,
        }
    }

    pub(super) fn traits(&self) -> [u64; 2] {
        let function = Arc::as_ptr(&self.function).addr();
        [function as u64, self.shape.block_count()]
    }

    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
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
}
