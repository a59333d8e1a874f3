//! Host memory that belongs to a transfer while it is queued.
//!
//! Only the raw `bytes` are used from the moment they are taken until the owner is handed back or
//! dropped. The owner is neither moved nor borrowed again in between.

use std::ptr::{NonNull, slice_from_raw_parts_mut};
use std::sync::Arc;

use crate::api::memory::buffer::Element;
use crate::api::memory::pinned::Pinned;
use crate::runtime::ops::{HostData, HostSide};
use crate::runtime::{DeviceCore, Oneshot};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;
use crate::types::rows::Rows;

/// A user's value, and the bytes that it lends.
///
/// The value is boxed before its bytes are borrowed, because an inline array moves with its owner.
/// They are borrowed only once, because `AsRef` may give another slice each time.
pub(crate) struct Lent<H> {
    /// A raw pointer, since moving a `Box` would invalidate what is borrowed from it.
    owner: NonNull<H>,
    bytes: *mut [u8],
}

// SAFETY: it owns an `H`, and a borrow from it of elements that are `Send + Sync`.
unsafe impl<H: Send> Send for Lent<H> {}

impl<H> Lent<H> {
    pub(crate) fn source<T: Element>(owner: H) -> Self
    where
        H: AsRef<[T]>,
    {
        Self::new(owner, |owner| {
            std::ptr::from_ref(H::as_ref(owner)).cast_mut()
        })
    }

    pub(crate) fn destination<T: Element>(owner: H) -> Self
    where
        H: AsMut<[T]>,
    {
        Self::new(owner, |owner| owner.as_mut())
    }

    fn new<T>(owner: H, ask: impl FnOnce(&mut H) -> *mut [T]) -> Self {
        let mut lent = Self {
            owner: NonNull::from(Box::leak(Box::new(owner))),
            bytes: &mut [],
        };
        // SAFETY: the box is live, and nothing else refers to it.
        let elements = ask(unsafe { lent.owner.as_mut() });
        lent.bytes = slice_from_raw_parts_mut(elements.cast(), elements.len() * size_of::<T>());
        lent
    }

    /// Returns the number of elements. `T` is the type that the bytes were borrowed as.
    pub(crate) fn len<T>(&self) -> usize {
        self.bytes.len().checked_div(size_of::<T>()).unwrap_or(0)
    }

    /// Returns the bytes as a region whose block is their address.
    pub(crate) fn region(&self) -> Region {
        Rows::from(self.bytes).span()
    }

    fn into_owner(self) -> H {
        let lent = std::mem::ManuallyDrop::new(self);
        // SAFETY: the pointer is from a box, and `drop` does not run.
        *unsafe { Box::from_raw(lent.owner.as_ptr()) }
    }
}

impl<H> Drop for Lent<H> {
    fn drop(&mut self) {
        // SAFETY: the pointer is from a box that nothing else frees.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}

impl<T: Element> Lent<Vec<T>> {
    /// An empty vector that lends its room for `len` elements, none of which is touched yet.
    pub(crate) fn spare(len: usize) -> Result<Self> {
        let mut vector = Vec::new();
        vector.try_reserve_exact(len).map_err(|_| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("the host has no room for {len} elements"),
            )
        })?;
        Ok(Self::new(vector, |vector| {
            slice_from_raw_parts_mut(vector.as_mut_ptr(), len)
        }))
    }
}

/// The host side of a transfer. On success, `finish` takes the owner of `lent`, and its result goes
/// to `oneshot`.
pub(crate) struct Transfer<H, R, F> {
    pub(crate) lent: Lent<H>,
    pub(crate) oneshot: Arc<Oneshot<R>>,
    pub(crate) finish: F,
}

impl<H, R, F> Transfer<H, R, F>
where
    Self: HostData + 'static,
{
    /// The host's side of a transfer of `rows`, which are of the lent bytes, on `device`.
    pub(super) fn on(self, rows: Rows, device: &DeviceCore) -> HostSide {
        let pinned = Pinned::find(rows.span(), device);
        HostSide::new((Box::new(self), rows), pinned, device)
    }
}

impl<H: Send, R: Send, F: FnOnce(H) -> R + Send> HostData for Transfer<H, R, F> {
    unsafe fn deliver(self: Box<Self>) {
        self.oneshot.put((self.finish)(self.lent.into_owner()));
    }
}
