//! A stream's allocations, whose contents are written in the stream's order.

use std::pin::pin;

use futures::future::{Either, select};

use super::allocation::lease;
use super::buffer::{Buffer, Element};
use crate::api::stream::Stream;
use crate::api::stream::host_data::Lent;
use crate::memory::Shortage;
use crate::threads::foreign;
use crate::types::error::{Error, Result};

impl Stream {
    /// Allocates a buffer of `len` elements, and queues the writing of zeros to it.
    ///
    /// Unlike [`Device::alloc`](crate::Device::alloc), this does not wait for the zeros. When the
    /// device's pool has a free block, the future is ready at its first poll. The zeros are written
    /// in this stream's order, and work on other streams that uses the buffer waits for them. If
    /// this stream fails first, the buffer is [poisoned](Self#failure).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let stream = device.stream();
    /// let x = stream.alloc::<f32>(4).await?;
    /// assert_eq!(stream.download(&x)?.await?, [0.0; 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`Device::alloc`](crate::Device::alloc) and for [any operation](Self#errors). A
    /// refusal leaves the stream as it was. A stream can
    /// [wait for memory](crate::StreamConfig::wait_for_memory) instead of running out of it.
    ///
    /// # Cancel safety
    /// Nothing is queued until the future resolves. Dropping it frees the memory.
    #[doc(alias = "cuMemAllocAsync")]
    pub async fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_unwritten::<T>(len).await?;
        self.fill(&buffer.cast::<u8>()?, 0)?;
        Ok(buffer)
    }

    /// Allocates a buffer, and queues an upload of `data` to it. It resolves as
    /// [`alloc`](Self::alloc) does, and `data` is dropped once it has been copied.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let stream = device.stream();
    /// let x = stream.alloc_from(vec![1u32, 2, 3]).await?;
    /// assert_eq!(stream.download(&x)?.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Cancel safety
    /// Nothing is queued until the future resolves. Dropping it frees the memory and drops `data`.
    pub async fn alloc_from<T: Element>(
        &self,
        data: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Buffer<T>> {
        let data = Lent::source(data);
        let buffer = self.alloc_unwritten(data.len::<T>()).await?;
        self.upload_lent((&buffer, data), None, drop)?;
        Ok(buffer)
    }

    /// Allocates a buffer of `len` elements, and queues nothing. It suits a buffer that the next
    /// operation overwrites, and resolves as [`alloc`](Self::alloc) does.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let stream = device.stream();
    /// // SAFETY: the fill writes every element before the download reads it.
    /// let x = unsafe { stream.alloc_uninit::<u32>(3) }.await?;
    /// stream.fill(&x, 7)?;
    /// assert_eq!(stream.download(&x)?.await?, [7; 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// No operation reads an element before an earlier one has written it. Until then the element
    /// is uninitialised, or holds what another buffer left there.
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc), but no queue limit refuses it.
    ///
    /// # Cancel safety
    /// Dropping the future frees the memory.
    pub async unsafe fn alloc_uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_unwritten(len).await
    }

    async fn alloc_unwritten<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.check_usable()?;
        let device = self.0.device();
        let shortage = match self.0.config.waits_for_memory {
            true => Shortage::Queue,
            false => Shortage::WaitForLeaving,
        };
        let refuse = |error| self.refuse("allocation", error);
        let leasing = lease::<T, _>((device, &device.pool), len, shortage, refuse, || {
            self.unusable()
        });
        let (storage, region) = leasing.await?;
        Ok(Buffer::new(storage, region))
    }

    fn check_usable(&self) -> Result<()> {
        (self.0.group.check()).map_err(|error| self.refuse("allocation", error))?;
        self.0.timeline().failure().map_or(Ok(()), Err)?;
        self.0.device().check()
    }

    /// Resolves once the stream has failed or its platform is shut down.
    async fn unusable(&self) -> Error {
        loop {
            let (changed, closed) = (pin!(self.0.changed.notified()), pin!(self.0.group.closed()));
            if let Err(error) = self.check_usable() {
                return error;
            }
            match select(select(changed, closed), self.synchronize()).await {
                Either::Left(_) => {}
                Either::Right((Ok(()), woken)) => _ = woken.await,
                Either::Right((Err(error), _)) => return error,
            }
        }
    }

    /// Has the allocations that wait for memory also watch for a failure of newly queued work.
    #[inline]
    pub(crate) fn note_queued(&self) {
        if self.0.config.waits_for_memory {
            self.wake_allocations();
        }
    }

    /// Has the allocations that wait for memory look at the stream again.
    pub(crate) fn wake_allocations(&self) {
        // Wakers are foreign code.
        let _ = foreign(|| self.0.changed.notify_waiters());
    }
}
