//! Choosing a kind of memory by attributes.

use std::sync::Arc;

use super::buffer::{Buffer, Element};
use super::host_buffer::HostBuffer;
use crate::api::device::Device;
use crate::memory::MemoryPool;
use crate::types::error::Result;
use crate::types::stats::MemoryStats;

/// Where memory should be.
///
/// | `on_host` | `gpu_compatible` | Memory |
/// |---|---|---|
/// | no | either | device memory |
/// | yes | yes | pinned host memory |
/// | yes | no | plain host memory |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct AllocatorAttributes {
    on_host: bool,
    gpu_compatible: bool,
}

impl AllocatorAttributes {
    /// Neither attribute: device memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the host must be able to read and write the memory.
    #[doc(alias = "set_on_host")]
    pub fn on_host(mut self, on_host: bool) -> Self {
        self.on_host = on_host;
        self
    }

    /// Whether a GPU must be able to copy to and from it directly.
    #[doc(alias = "set_gpu_compatible")]
    pub fn gpu_compatible(mut self, gpu_compatible: bool) -> Self {
        self.gpu_compatible = gpu_compatible;
        self
    }
}

/// One of a device's three pools of memory.
///
/// ```
/// use stream_executor::{Allocation, AllocatorAttributes};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let pinned = device.allocator(AllocatorAttributes::new().on_host(true).gpu_compatible(true));
/// if let Allocation::Host(buffer) = pinned.alloc::<f32>(256).await? {
///     assert_eq!(pinned.stats().in_use(), size_of_val(&*buffer));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Allocator {
    device: Device,
    attributes: AllocatorAttributes,
}

/// What an [`Allocator`] gives, according to its attributes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Allocation<T> {
    /// Device memory.
    Device(Buffer<T>),
    /// Pinned or plain host memory.
    Host(HostBuffer<T>),
}

impl Allocator {
    pub(crate) fn new(device: Device, attributes: AllocatorAttributes) -> Self {
        Self { device, attributes }
    }

    /// Allocates `len` elements that read as zeros.
    ///
    /// # Errors
    /// As for [`Device::alloc`].
    #[doc(alias = "AllocateRaw")]
    pub async fn alloc<T: Element>(&self, len: usize) -> Result<Allocation<T>> {
        let AllocatorAttributes {
            on_host,
            gpu_compatible,
        } = self.attributes;
        Ok(match on_host {
            true => Allocation::Host(HostBuffer::zeroed(&self.device, gpu_compatible, len).await?),
            false => Allocation::Device(self.device.alloc(len).await?),
        })
    }

    /// Returns a snapshot of the pool. A pool of host memory is limited only by the system's
    /// memory.
    #[doc(alias = "GetStats")]
    pub fn stats(&self) -> MemoryStats {
        self.pool().stats()
    }

    /// Gives the pool's cached memory back to the system.
    ///
    /// # Errors
    /// As for [`Device::trim`].
    pub async fn trim(&self) -> Result<()> {
        self.pool().empty_cache().await?;
        self.device.core.check()
    }

    fn pool(&self) -> &Arc<MemoryPool> {
        let core = &self.device.core;
        match (self.attributes.on_host, self.attributes.gpu_compatible) {
            (false, _) => &core.pool,
            (true, true) => &core.pinned_pool,
            (true, false) => &core.host_pool,
        }
    }
}
