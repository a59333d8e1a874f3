//! Device memory and pinned host memory.
//!
//! The pool above these heaps makes driver calls rare, so they use plain allocations. Unlike
//! stream-ordered ones, those need no stream and are covered by ordinary peer access.

use super::context::Context;
use super::driver::{Failure, cu};
use crate::backend::Heap;
use crate::types::error::{Error, Result};
use crate::types::region::Block;

/// `CU_MEMHOSTALLOC_PORTABLE`: pinned for every GPU. Write-combining is left off, since it makes
/// reads from the host slow.
const PORTABLE: u32 = 1;

pub(super) struct DeviceHeap(pub(super) &'static Context);

impl Heap for DeviceHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let mut block = 0;
        self.0.bind()?;
        // SAFETY: the pointer is to a live value.
        unsafe { cu!(cuMemAlloc_v2(&mut block, bytes)) }.map_err(|cause| refusal(cause, bytes))?;
        Ok(block)
    }

    unsafe fn free(&self, block: Block, _: usize) {
        if self.0.bind_to_free() {
            // SAFETY: the caller's promise. A failure only leaks, and a fault is reported elsewhere.
            let _ = unsafe { cu!(cuMemFree_v2(block)) };
        }
    }

    /// A free waits for the whole GPU, so a busy pool keeps all that it has.
    fn cache_limit(&self) -> usize {
        usize::MAX
    }
}

pub(super) struct PinnedHeap(pub(super) &'static Context);

impl Heap for PinnedHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let mut block = std::ptr::null_mut();
        self.0.bind()?;
        // SAFETY: the pointer is to a live value.
        unsafe { cu!(cuMemHostAlloc(&mut block, bytes, PORTABLE)) }
            .map_err(|cause| refusal(cause, bytes))?;
        Ok(block as Block)
    }

    unsafe fn free(&self, block: Block, _: usize) {
        if self.0.bind_to_free() {
            // SAFETY: as for device memory.
            let _ = unsafe { cu!(cuMemFreeHost(block as *mut _)) };
        }
    }

    /// Pinned pages are lost to the rest of the machine, but slow to get.
    fn cache_limit(&self) -> usize {
        1 << 30
    }
}

fn refusal(cause: Failure, bytes: usize) -> Error {
    Error::from(cause).during(format!("asking for {bytes} bytes"))
}
