//! A user's own host memory, pinned so that transfers need no staging.

use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use super::buffer::{Element, byte_len, within};
use super::host_buffer::HostBuffer;
use super::owner::Owner;
use super::pinned::Pinned;
use crate::api::device::Device;
use crate::api::stream::host_data::Lent;
use crate::runtime::{DeviceCore, Storage};
use crate::types::error::Result;

const REGISTERING: &str = "registering host memory";

impl Device {
    /// Pins `data` where it is, so that every GPU uploads from it with no staging copy. It may be a file
    /// that is mapped read-only.
    ///
    /// Pinning reads in every page, and costs more than a copy does, so it pays for memory that is uploaded
    /// several times, or to several GPUs. On a platform other than CUDA, nothing is pinned.
    ///
    /// When the result and its clones have been dropped and their transfers have ended, a worker unpins the
    /// memory and drops `data`. If the GPU has faulted, `data` is leaked.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let file = device.register(vec![1u8, 2, 3, 4]).await?;
    /// let tensor = device.alloc_from(file.slice(2..)?).await?;
    /// assert_eq!(device.stream().download(&tensor)?.await?, [3, 4]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if some of the memory is pinned already, or the
    /// driver cannot pin its kind of mapping, and [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no more can
    /// be pinned. `data` is dropped then, so give a clone of an `Arc` to keep it.
    #[doc(alias = "cuMemHostRegister", alias = "HostMemoryRegister")]
    pub async fn register<T: Element>(
        &self,
        data: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Registered<T>> {
        let all = self.register_lent(Lent::source(data), false).await?;
        Ok(Registered {
            elements: NonNull::from(&*all),
            all: Arc::new(all),
        })
    }

    /// Like [`register`](Self::register), for memory that downloads may write too, such as a segment that is
    /// shared with another process.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (result, answer) = (device.alloc_from([4u32, 2]).await?, device.register_mut(vec![0; 2]).await?);
    /// assert_eq!(*device.stream().download_into(&result, answer)?.await?, [4, 2]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    pub async fn register_mut<T: Element>(
        &self,
        data: impl AsMut<[T]> + Send + 'static,
    ) -> Result<HostBuffer<T>> {
        self.register_lent(Lent::destination(data), true).await
    }

    /// The result must only be read, unless `data` is a destination, which `is_written` says.
    async fn register_lent<T: Element, H: Send + 'static>(
        &self,
        data: Lent<H>,
        is_written: bool,
    ) -> Result<HostBuffer<T>> {
        let (region, owner) = (data.region(), Owner::new(&self.core, data));
        self.check_open(REGISTERING)?;
        byte_len::<T>(0).map_err(|error| self.core.failed(REGISTERING, error))?;
        let storage = Storage::adopted(self.core.clone(), owner.clone());
        // SAFETY: the owner lends these bytes for such use. A call is repeated only if it has failed.
        let pin = move |_: &DeviceCore| unsafe { owner.pin(region, is_written) };
        let is_pinned = self.core.call(REGISTERING, pin).await?;
        let pin = is_pinned.then(|| Pinned::list(&storage, region));
        // SAFETY: the region is the owner's slice of elements, which nothing else can write.
        Ok(unsafe { HostBuffer::new(storage, region, pin) })
    }
}

/// Host memory from [`Device::register`], which reads as a slice. A clone or a slice is the same memory.
pub struct Registered<T> {
    elements: NonNull<[T]>,
    all: Arc<HostBuffer<T>>,
}

// SAFETY: it shares its elements, as an `Arc<[T]>` does.
unsafe impl<T: Send + Sync> Send for Registered<T> {}
// SAFETY: likewise.
unsafe impl<T: Send + Sync> Sync for Registered<T> {}

impl<T: Element> Registered<T> {
    /// Returns the elements in `range`, with no copy. [`Device::register`] has an example.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the range is backwards or ends beyond
    /// the memory.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.len())
            .map_err(|error| error.during("slice of registered memory"))?;
        Ok(Self {
            elements: NonNull::from(&self[range]),
            all: self.all.clone(),
        })
    }

    /// Returns whether the memory is page-locked. It never is on a platform that gains nothing from that.
    pub fn is_pinned(&self) -> bool {
        self.all.is_pinned()
    }
}

impl<T> Clone for Registered<T> {
    fn clone(&self) -> Self {
        Self {
            elements: self.elements,
            all: self.all.clone(),
        }
    }
}

impl<T> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are some of `all`, which nothing writes.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> AsRef<[T]> for Registered<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Registered").field("len", &self.len())).finish_non_exhaustive()
    }
}
