//! Telling pinned host memory by its address.
//!
//! Going by address, a transfer needs no staging whatever type the memory reaches it in, be that a
//! wrapper or a part of a buffer.
//!
//! Every device of a platform may use memory that one of them has pinned, so the table cannot be a
//! device's. It is split by address instead, and transfers of different memory seldom meet in it.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use crossbeam_utils::CachePadded;

use crate::runtime::{DeviceCore, Storage};
use crate::types::region::Region;

const SHARDS: usize = 256;

/// Consecutive stripes of this many bytes belong to consecutive shards.
const STRIPE: usize = 16 << 10;

/// The end and the storage of each pinned region that has bytes in its stripes, by the start.
type Shard = RwLock<BTreeMap<usize, (usize, Arc<Storage>)>>;

static TABLE: [CachePadded<Shard>; SHARDS] =
    [const { CachePadded::new(RwLock::new(BTreeMap::new())) }; SHARDS];

/// Keeps a region in the table of pinned memory.
pub(crate) struct Pinned {
    start: usize,
    end: usize,
}

impl Pinned {
    /// Lists `region`, which is not empty, and which its device's backend has pinned.
    pub(crate) fn list(storage: &Arc<Storage>, region: Region) -> Self {
        let start = region.address() as usize;
        let end = start + region.len;
        for shard in shards(start, end) {
            let mut shard = shard.write().unwrap_or_else(PoisonError::into_inner);
            shard.insert(start, (end, storage.clone()));
        }
        Self { start, end }
    }

    /// The storage that holds all of `bytes`, if they are pinned for `device`.
    pub(crate) fn find(bytes: Region, device: &DeviceCore) -> Option<Arc<Storage>> {
        let (start, kind) = (bytes.address() as usize, device.backend.description().kind);
        let shard = TABLE[start / STRIPE % SHARDS].read();
        let shard = shard.unwrap_or_else(PoisonError::into_inner);
        let (_, (end, storage)) = shard.range(..=start).next_back()?;
        let is_ours = storage.device.backend.description().kind == kind;
        (is_ours && start + bytes.len <= *end).then(|| storage.clone())
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for shard in shards(self.start, self.end) {
            let mut shard = shard.write().unwrap_or_else(PoisonError::into_inner);
            let entry = shard.remove(&self.start);
            drop((shard, entry));
        }
    }
}

/// The shards of the bytes from `start` up to `end`, each once.
fn shards(start: usize, end: usize) -> impl Iterator<Item = &'static Shard> {
    let stripes = (start / STRIPE..end.div_ceil(STRIPE)).take(SHARDS);
    stripes.map(|stripe| &*TABLE[stripe % SHARDS])
}
