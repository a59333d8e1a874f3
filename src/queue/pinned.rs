//! Telling pinned host memory by its address.
//!
//! Going by address, a transfer needs no staging whatever type the memory reaches it in, be that a
//! wrapper or a part of a buffer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::device::DeviceCore;
use super::storage::Storage;
use crate::threads::lock;
use crate::types::region::Region;

/// Pinned memory that users hold: by its start, its end and its storage.
static PINNED: Mutex<BTreeMap<usize, (usize, Arc<Storage>)>> = Mutex::new(BTreeMap::new());

/// Keeps a region on the list of pinned memory.
pub(crate) struct Pinned {
    start: usize,
}

impl Pinned {
    /// Lists `region`, which is not empty and comes from the pinned heap of its device's backend.
    pub(crate) fn list(storage: Arc<Storage>, region: Region) -> Self {
        let start = region.address() as usize;
        lock(&PINNED).insert(start, (start + region.len, storage));
        Self { start }
    }

    /// The storage that holds all of `bytes`, if they are pinned for `device`.
    pub(crate) fn find(bytes: *mut [u8], device: &DeviceCore) -> Option<Arc<Storage>> {
        let (start, kind) = (bytes.addr(), device.backend.description().kind);
        let pinned = lock(&PINNED);
        let (_, (end, storage)) = pinned.range(..=start).next_back()?;
        let is_ours = storage.device.backend.description().kind == kind;
        (is_ours && start + bytes.len() <= *end).then(|| storage.clone())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let entry = lock(&PINNED).remove(&self.start);
        drop(entry);
    }
}
