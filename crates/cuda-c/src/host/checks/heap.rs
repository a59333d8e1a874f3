//! What checked kernels have from `malloc` and `new`. A block outlives its launch and its module.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use crate::lock;

/// The size that was asked for, and the real layout, by address.
static BLOCKS: Mutex<BTreeMap<usize, (usize, Layout)>> = Mutex::new(BTreeMap::new());

/// After each block, so that an access just past one is never within the next.
const GAP_BYTES: usize = 64;

pub(super) extern "C" fn allocate(size: usize, alignment: usize) -> *mut c_void {
    let Ok(layout) = Layout::from_size_align(size.saturating_add(GAP_BYTES), alignment) else {
        return ptr::null_mut();
    };
    // SAFETY: the size is not zero.
    let block = unsafe { alloc::alloc(layout) };
    if !block.is_null() {
        lock(&BLOCKS).insert(block.expose_provenance(), (size, layout));
    }
    block.cast()
}

/// Frees a block, and returns whether it was a live one.
pub(super) extern "C" fn release(block: *mut c_void) -> bool {
    let found = lock(&BLOCKS).remove(&block.addr());
    // SAFETY: `allocate` made it with this layout, and it has just left the list.
    (found.map(|(_, layout)| unsafe { alloc::dealloc(block.cast(), layout) })).is_some()
}

pub(super) extern "C" fn is_allocated(address: usize, size: usize) -> bool {
    block_at(address).is_some_and(|(start, room)| size <= room && address - start <= room - size)
}

/// The start and size of the block that holds `address`, or ends just before it.
pub(super) fn block_at(address: usize) -> Option<(usize, usize)> {
    let blocks = lock(&BLOCKS);
    let (&start, &(size, layout)) = blocks.range(..=address).next_back()?;
    (address - start < layout.size()).then_some((start, size))
}
