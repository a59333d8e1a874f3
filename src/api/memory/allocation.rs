//! A device's allocations.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};

use super::allocator::{Allocator, AllocatorAttributes};
use super::buffer::{Buffer, Element, byte_len};
use super::host_buffer::HostBuffer;
use crate::api::device::Device;
use crate::api::stream::Stream;
use crate::api::stream::host_data::Lent;
use crate::memory::MemoryPool;
use crate::runtime::{self, Storage, StreamCore};
use crate::types::error::Result;
use crate::types::region::Region;
use crate::types::stats::MemoryStats;

impl Device {
    /// Allocates a buffer of `len` elements that read as zeros.
    ///
    /// Memory is pooled: allocating a size that has been freed before makes no call to the driver's
    /// allocator.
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
            .upload_lent(&buffer, data, drop)?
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
    /// waits for the GPU's running work.
    ///
    /// # Errors
    /// [`DeviceLost`](crate::ErrorKind::DeviceLost) if the device has faulted.
    pub async fn trim(&self) -> Result<()> {
        for pool in [
            &self.core.pool,
            &self.core.pinned_pool,
            &self.core.host_pool,
        ] {
            pool.empty_cache().await?;
        }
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
        let failed = |error| self.core.failed("allocation", error);
        let len = byte_len::<T>(len).map_err(failed)?;
        let lease = match len {
            0 => None,
            _ => {
                self.core.backend.check_allocation().map_err(failed)?;
                // The work that a callback would wait for may be behind that callback.
                let lease = pin!(pool.allocate(len, !runtime::in_callback()));
                match select(lease, pin!(self.lost())).await {
                    Either::Left((lease, _)) => Some(lease.map_err(failed)?),
                    Either::Right((fault, _)) => return Err(fault),
                }
            }
        };
        let block = lease.as_ref().map_or(0, |lease| lease.block());
        Ok((
            Storage::new(self.core.clone(), lease),
            Region {
                block,
                offset: 0,
                len,
            },
        ))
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
