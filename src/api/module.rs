//! Loaded code.

use std::fmt;
use std::sync::Arc;

use super::kernel::Kernel;
use crate::backend::Program;
use crate::queue::DeviceCore;
use crate::types::error::Result;

/// A module on one device. It stays loaded while one of its kernels exists or is queued.
#[derive(Clone)]
#[doc(alias = "ModuleHandle")]
pub struct Module {
    program: Arc<dyn Program>,
    device: Arc<DeviceCore>,
}

impl Module {
    pub(super) fn new(program: Arc<dyn Program>, device: Arc<DeviceCore>) -> Self {
        Self { program, device }
    }

    /// Finds a kernel by its C++ name, with or without its namespaces, or by its symbol.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), which lists the kernels, if the name
    /// fits none or several.
    #[doc(alias = "GetKernel", alias = "LoadKernel")]
    pub async fn kernel(&self, name: &str) -> Result<Kernel> {
        let (program, name) = (self.program.clone(), name.to_owned());
        let action = format!("lookup of `{name}`");
        let function = self
            .device
            .call(action, move |_| program.function(&name))
            .await?;
        Ok(Kernel::new(function, self.device.clone()))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module(on {})", self.device)
    }
}
