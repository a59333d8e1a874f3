//! A user's value that keeps memory alive while the library uses it.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use crate::backend::Backend;
use crate::runtime::DeviceCore;
use crate::threads::lock;
use crate::types::error::Result;
use crate::types::region::Region;

/// The host memory that is yet to be unpinned, though its owner has been dropped, with the name of the
/// device that has pinned it.
static LEAVING: Mutex<Vec<(String, Region)>> = Mutex::new(Vec::new());
static LEFT: Condvar = Condvar::new();

/// When it is dropped, a worker unpins the memory and then drops the value.
pub(super) struct Owner {
    backend: Arc<dyn Backend>,
    /// Nothing touches it but its destructor.
    value: Mutex<Option<Box<dyn Send>>>,
    pinned: OnceLock<Region>,
}

impl Owner {
    pub(super) fn new(device: &DeviceCore, value: impl Send + 'static) -> Arc<Self> {
        Arc::new(Self {
            backend: device.backend.clone(),
            value: Mutex::new(Some(Box::new(value))),
            pinned: OnceLock::new(),
        })
    }

    /// Pins `region` if the platform gains by that, and returns whether it has. Blocks.
    ///
    /// # Safety
    /// Nothing is pinned yet. The value keeps `region` readable, and writable if it `is_written`.
    pub(super) unsafe fn pin(&self, region: Region, is_written: bool) -> Result<bool> {
        let (start, end) = (region.address(), region.address() + region.len as u64);
        // Another device may be stuck, so its memory is not waited for, and the driver refuses that.
        let device = self.backend.description().label();
        let overlaps = |(by, it): &(String, Region)| {
            *by == device && it.address() < end && start < it.address() + it.len as u64
        };
        drop(LEFT.wait_while(lock(&LEAVING), |all| all.iter().any(overlaps)));
        // SAFETY: the caller's promise; and the value outlives the pinning.
        let is_pinned = region.len > 0 && unsafe { self.backend.pin(region, is_written)? };
        Ok(is_pinned && self.pinned.set(region).is_ok())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let value = self.value.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (value, pinned, backend) = (value.take(), self.pinned.take(), self.backend.clone());
        let Some(region) = pinned else {
            return backend.free_later(Box::new(|| drop(value)));
        };
        lock(&LEAVING).push((backend.description().label(), region));
        self.backend.free_later(Box::new(move || {
            // SAFETY: each operation on the memory has held its owner until it retired.
            let is_unpinned = unsafe { backend.unpin(region) };
            lock(&LEAVING).retain(|(_, other)| *other != region);
            LEFT.notify_all();
            if !is_unpinned {
                // The driver would take new memory at these addresses for the old pages.
                std::mem::forget(value);
            }
        }));
    }
}
