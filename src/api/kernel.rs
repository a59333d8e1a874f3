//! A function that a stream can launch.

use std::fmt;
use std::sync::Arc;

use crate::backend::Function;
use crate::queue::DeviceCore;
use crate::types::dims::LaunchLimits;

/// A kernel of a loaded [`Module`](crate::Module), for the streams of that module's device.
#[derive(Clone)]
#[doc(alias = "KernelBase", alias = "TypedKernel")]
pub struct Kernel {
    pub(super) function: Arc<dyn Function>,
    pub(super) device: Arc<DeviceCore>,
    /// The device's limits, less what the kernel itself takes or rules out.
    pub(super) limits: LaunchLimits,
}

impl Kernel {
    pub(super) fn new(function: Arc<dyn Function>, device: Arc<DeviceCore>) -> Self {
        let (info, mut limits) = (function.info(), device.backend.description().limits);
        limits.threads_per_block = limits
            .threads_per_block
            .min(info.max_threads.unwrap_or(u32::MAX));
        limits.shared_bytes = limits
            .shared_bytes
            .saturating_sub(info.static_shared_bytes.unwrap_or(0));
        Self {
            function,
            device,
            limits,
        }
    }

    /// Its name in the source, with namespaces and template arguments: `blas::sgemm<32>`.
    #[doc(alias = "demangled_name")]
    pub fn name(&self) -> &str {
        &self.function.info().name
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name(), self.device)
    }
}
