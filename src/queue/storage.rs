//! An allocation as the queue sees it.

use std::sync::{Arc, Mutex};

use super::device::DeviceCore;
use super::hazards::HazardMap;
use crate::memory::Lease;
use crate::types::region::Region;

/// Buffers and queued operations share it; the memory goes back to the pool with the last of them.
pub(crate) struct Storage {
    /// `None` for an allocation of no bytes.
    pub(crate) lease: Option<Lease>,
    pub(crate) device: Arc<DeviceCore>,
    /// Locked only under the machine's lock.
    pub(super) hazards: Mutex<HazardMap>,
}

impl Storage {
    pub(crate) fn new(device: Arc<DeviceCore>, lease: Option<Lease>) -> Arc<Self> {
        Arc::new(Self {
            lease,
            device,
            hazards: Mutex::default(),
        })
    }
}

/// Some bytes of an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) region: Region,
}
