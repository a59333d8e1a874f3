//! A device's allocations.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{Either, select};

use super::allocator::{Allocator, AllocatorAttributes};
use super::buffer::{Buffer, Element, byte_len};
use super::host_buffer::HostBuffer;
use crate::api::device::Device;
use crate::api::stream::Stream;
use crate::api::stream::host_data::Lent;
use crate::memory::{MemoryPool, Shortage};
use crate::runtime::{self, DeviceCore, Storage, StreamCore};
use crate::threads::shielded;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;
use crate::types::stats::MemoryStats;

impl Device {
    /// Allocates a buffer of `len` elements that read as zeros.
    ///
    /// Memory is [pooled](crate::manual::memory): a request that fits in a freed block makes no
    /// call to the driver's allocator. The future waits until the zeros are written, which
    /// [`Stream::alloc`] does not.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let x = device.alloc::<f32>(4).await?;
    /// assert_eq!(device.stream().download(&x)?.await?, [0.0; 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory), which leaves the device usable, and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size overflows. Short of memory,
    /// it first waits for buffers that have been dropped with work still queued, except in a callback.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory.
    #[doc(alias = "AllocateArray", alias = "AllocateZeroed")]
    pub async fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_unwritten::<T>(len).await?;
        self.internal_stream()?
            .fill(&buffer.cast::<u8>()?, 0)?
            .await?;
        Ok(buffer)
    }

    /// Allocates a buffer that holds a copy of `data`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let x = device.alloc_from(vec![1u32, 2, 3]).await?;
    /// assert_eq!(device.stream().download(&x)?.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub async fn alloc_from<T: Element>(
        &self,
        data: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Buffer<T>> {
        let data = Lent::source(data);
        let buffer = self.alloc_unwritten(data.len::<T>()).await?;
        // Freeing a large `Vec` takes time too, so a worker does it.
        self.internal_stream()?
            .upload_lent((&buffer, data), None, drop)?
            .await?;
        Ok(buffer)
    }

    /// Allocates pinned host memory for `len` elements that read as zeros. Every device of this
    /// platform copies to and from that memory with no staging.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let x = device.alloc_from([1u32, 2, 3]).await?;
    /// let pinned = device.alloc_pinned::<u32>(3).await?;
    /// let pinned = device.stream().download_into(&x, pinned)?.await?;
    /// assert_eq!(*pinned, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    #[doc(alias = "HostMemoryAllocate")]
    pub async fn alloc_pinned<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        HostBuffer::zeroed(self, true, len).await
    }

    /// Returns the allocator of the memory that `attributes` describe.
    #[doc(alias = "GetAllocator")]
    pub fn allocator(&self, attributes: AllocatorAttributes) -> Allocator {
        Allocator::new(self.clone(), attributes)
    }

    /// Returns a snapshot of the pool of device memory.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Platform::host(1)?.device(0).await?;
    /// let _x = device.alloc::<u32>(100).await?;
    /// assert_eq!((device.memory_stats().count(), device.memory_stats().in_use()), (1, 400));
    /// # Ok(()) }
    /// ```
    #[doc(alias = "GetAllocatorStats")]
    pub fn memory_stats(&self) -> MemoryStats {
        self.core.pool.stats()
    }

    /// Gives the cached memory of all this device's allocators back to the system. On CUDA this
    /// waits for the GPU's running work. On Host and Mock it also unmaps the idle stacks of kernels.
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted.
    pub async fn trim(&self) -> Result<()> {
        for pool in [
            &self.core.pool,
            &self.core.pinned_pool,
            &self.core.host_pool,
            &self.core.staging_pool,
        ] {
            self.core.unless_lost(pool.empty_cache()).await?;
        }
        let trim = |core: &DeviceCore| {
            core.backend.trim();
            Ok(())
        };
        self.core.call("trim", trim).await?;
        self.core.check()
    }

    /// Reserves room in `pool` for `len` elements. The contents are stale, and must not reach the
    /// user.
    pub(crate) async fn lease<T>(
        &self,
        pool: &Arc<MemoryPool>,
        len: usize,
    ) -> Result<(Arc<Storage>, Region)> {
        self.check_open("allocation")?;
        let refuse = |error| self.core.failed("allocation", error);
        let shortage = Shortage::WaitForLeaving;
        lease::<T, _>((&self.core, pool), len, shortage, refuse, pending).await
    }

    async fn alloc_unwritten<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let (storage, region) = self.lease::<T>(&self.core.pool, len).await?;
        Ok(Buffer::new(storage, region))
    }

    /// Nobody else has this stream, so only a forced shutdown can cancel what is queued on it.
    fn internal_stream(&self) -> Result<Stream> {
        StreamCore::new(&self.dispatcher, &self.group, None).map(Stream::new)
    }
}

/// Leases `len` elements with stale contents from `pool`, which is one of the device's.
///
/// A wait for memory ends early if the device is lost, or with the error that the future of
/// `interruption` gives. `refuse` names the call in an error that does not lose the device.
pub(super) async fn lease<T, F: Future<Output = Error>>(
    (device, pool): (&Arc<DeviceCore>, &Arc<MemoryPool>),
    len: usize,
    shortage: Shortage,
    refuse: impl Fn(Error) -> Error,
    interruption: impl FnOnce() -> F,
) -> Result<(Arc<Storage>, Region)> {
    let failed = |error: Error| match error.kind() {
        ErrorKind::DeviceLost => device.lose(error),
        _ => refuse(error),
    };
    let bytes = byte_len::<T>(len).map_err(failed)?;
    if bytes == 0 {
        return Ok((Storage::new(device.clone(), None), Region::NULL));
    }
    device.backend.check_allocation().map_err(failed)?;
    let lease = match pool.try_allocate(bytes, shortage) {
        Some(lease) => lease,
        None => {
            let allocating = async {
                let waiting = async {
                    let (waiting, interrupted) = (pool.allocate(bytes, shortage), interruption());
                    match select(pin!(waiting), pin!(interrupted)).await {
                        Either::Left((lease, _)) => lease.map_err(failed),
                        Either::Right((error, _)) => Err(error),
                    }
                };
                // The work that a callback would wait for may be behind that callback.
                if let Either::Right((lease, _)) = select(poll_fn(in_callback), pin!(waiting)).await
                {
                    return lease;
                }
                pool.allocate(bytes, Shortage::Fail).await.map_err(failed)
            };
            // The box keeps the future small for the requests that the cache serves.
            Box::pin(device.unless_lost(shielded(allocating))).await?
        }
    };
    let region = lease.region();
    Ok((Storage::new(device.clone(), Some(lease)), region))
}

/// Is ready whenever a callback polls it, even if the future was first polled elsewhere.
fn in_callback(_: &mut Context<'_>) -> Poll<()> {
    match runtime::in_callback() {
        true => Poll::Ready(()),
        false => Poll::Pending,
    }
}
