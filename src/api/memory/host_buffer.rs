//! Host memory that has one owner, and that transfers can use.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::buffer::Element;
use super::pinned::Pinned;
use crate::api::device::Device;
use crate::runtime::Storage;
use crate::types::error::Result;
use crate::types::region::Region;

/// Elements in host memory, pooled or [registered](Device::register_mut), which read and write as a slice.
///
/// It has one owner, like a `Box<[T]>`. Give it to a transfer, which hands it back:
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let (stream, on_device) = (device.stream(), device.alloc::<u8>(3).await?);
/// let mut pinned = device.alloc_pinned::<u8>(3).await?;
/// pinned.copy_from_slice(b"abc");
/// let mut pinned = stream.upload(&on_device, pinned)?.await?;
/// pinned.fill(0);
/// assert_eq!(*stream.download_into(&on_device, pinned)?.await?, *b"abc");
/// # Ok(()) }
/// ```
#[doc(alias = "MemoryAllocation")]
pub struct HostBuffer<T> {
    elements: NonNull<[T]>,
    /// Declared before `_storage`, so that the memory leaves the table of pinned memory before the
    /// pool can reuse it.
    pin: Option<Pinned>,
    _storage: Arc<Storage>,
}

// SAFETY: it owns its elements, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for HostBuffer<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for HostBuffer<T> {}

impl<T: Element> HostBuffer<T> {
    /// # Safety
    /// `region` is null, or whole elements of host memory that `storage` keeps alive, and that only this
    /// value may write.
    pub(super) unsafe fn new(storage: Arc<Storage>, region: Region, pin: Option<Pinned>) -> Self {
        let start = NonNull::new(region.address() as *mut T).unwrap_or(NonNull::dangling());
        Self {
            elements: NonNull::slice_from_raw_parts(start, region.len / size_of::<T>()),
            pin,
            _storage: storage,
        }
    }

    pub(crate) async fn zeroed(device: &Device, pinned: bool, len: usize) -> Result<Self> {
        let core = &device.core;
        let pool = if pinned {
            &core.pinned_pool
        } else {
            &core.host_pool
        };
        let (storage, region) = device.lease::<T>(pool, len).await?;
        let is_pinned = pinned && len > 0 && core.backend.pinned_heap().is_some();
        let zeroing = core.venue.call(move || {
            let pin = is_pinned.then(|| Pinned::list(&storage, region));
            // SAFETY: the lease is host memory for `len` elements, aligned for them, and ours alone. They
            // are written before anything reads them.
            unsafe {
                let buffer = Self::new(storage, region, pin);
                buffer.elements.cast::<T>().write_bytes(0, len);
                Ok(buffer)
            }
        });
        core.unless_lost(zeroing).await
    }

    /// Returns whether the memory is page-locked. It never is on a platform that gains nothing from
    /// that.
    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }
}

impl<T> Deref for HostBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are initialised, and a device touches them only while a transfer
        // holds a borrow of them that allows it.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for HostBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> AsRef<[T]> for HostBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for HostBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuffer")
            .field("len", &self.len())
            .field("pinned", &self.pin.is_some())
            .finish()
    }
}
