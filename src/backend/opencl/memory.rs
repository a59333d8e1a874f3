//! Device memory, in one of two forms.
//!
//! Shared virtual memory (SVM) has pointers, so a slice is an offset like any other. A device
//! without it has buffer objects, which commands reach through [`sub_buffers`](super::sub_buffers).

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object, svm_alloc, svm_free};
use opencl3::types::cl_mem;

use super::context::Context;
use super::status::Status;
use super::sub_buffers::{BufferObject, Claim, Usage};
use crate::backend::Heap;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::{BLOCK_ALIGN, Block, Region};

/// What a [`Block`] points to. It is aligned as a block is, so that a region's address tells the
/// alignment of its bytes.
#[repr(align(256))]
struct Allocation {
    /// A `cl_mem`, or an SVM pointer as the driver gave it.
    raw: *mut c_void,
    /// A number that distinguishes this allocation from earlier ones at the same address. It is not
    /// 0.
    serial: u64,
    /// The commands that use the block's sub-buffers. With SVM there are none.
    usage: Mutex<Usage>,
}

const _: () = assert!(align_of::<Allocation>() == BLOCK_ALIGN);

/// A sub-buffer of the bytes that `claim` names.
///
/// # Safety
/// They are of a live block of a context without SVM.
pub(super) unsafe fn sub_buffer(claim: Claim) -> Result<BufferObject> {
    // SAFETY: the caller's promise.
    unsafe {
        let parent = (*(claim.region.block as *const Allocation)).raw;
        BufferObject::part_of(parent, claim.region.range(), claim.is_written)
    }
}

/// # Safety
/// The block is live for `'a`.
pub(super) unsafe fn usage<'a>(block: Block) -> &'a Mutex<Usage> {
    // SAFETY: the caller's promise.
    unsafe { &(*(block as *const Allocation)).usage }
}

/// The SVM pointer to `region`.
///
/// # Safety
/// The region is null, or of a live block of a context with SVM.
pub(super) unsafe fn pointer(region: Region) -> *mut c_void {
    // SAFETY: the caller's promise.
    let Some(allocation) = (unsafe { (region.block as *const Allocation).as_ref() }) else {
        return null_mut();
    };
    let aligned = |address: usize| address.next_multiple_of(BLOCK_ALIGN);
    allocation.raw.map_addr(|raw| aligned(raw) + region.offset)
}

/// Returns a key for the start of `region`, which no other address has had or will have.
///
/// # Safety
/// The region is null, or of a live block.
pub(super) unsafe fn identity(region: Region) -> [u64; 2] {
    // SAFETY: the caller's promise.
    let allocation = unsafe { (region.block as *const Allocation).as_ref() };
    [allocation.map_or(0, |of| of.serial), region.offset as u64]
}

pub(super) fn new_buffer(context: &Context, bytes: usize) -> Result<cl_mem> {
    // SAFETY: no host pointer is given.
    unsafe { create_buffer(context.raw.0, CL_MEM_READ_WRITE, bytes, null_mut()) }
        .of("clCreateBuffer")
}

pub(super) struct DeviceHeap(pub(super) &'static Context);

impl Heap for DeviceHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let context = self.0;
        let out_of_memory = |message| Error::new(ErrorKind::OutOfMemory, message);
        // A driver need not align SVM to more than its widest type.
        let padding = if context.has_svm { BLOCK_ALIGN } else { 0 };
        let limit = context.max_block_bytes.saturating_sub(padding);
        if bytes > limit {
            return Err(out_of_memory(format!(
                "a block of {bytes} bytes is over the driver's limit of {limit}"
            )));
        }
        let raw = match context.has_svm {
            // SAFETY: an alignment of 0 asks for the driver's own.
            true => unsafe { svm_alloc(context.raw.0, CL_MEM_READ_WRITE, bytes + padding, 0) }
                .map_err(|_| out_of_memory(format!("clSVMAlloc has no {bytes} bytes to give")))?,
            false => new_buffer(context, bytes)?,
        };
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed);
        let usage = Mutex::default();
        Ok(Box::into_raw(Box::new(Allocation { raw, serial, usage })) as Block)
    }

    unsafe fn free(&self, block: Block, _: usize) {
        // SAFETY: the caller's promise. A failure only leaks.
        let _ = unsafe {
            let Allocation { raw, .. } = *Box::from_raw(block as *mut Allocation);
            match self.0.has_svm {
                true => svm_free(self.0.raw.0, raw),
                false => release_mem_object(raw),
            }
        };
    }

    /// The limit is the same as on Host, because the memory may be the system's own. Also, a driver
    /// that allocates on first use reports a shortage too late for the pool to free its cache.
    fn cache_limit(&self) -> usize {
        512 << 20
    }

    /// A driver may track, move and order a buffer object or a coarse-grained SVM allocation as a
    /// whole, so unrelated buffers in one could wait for or overwrite each other.
    fn gap(&self) -> Option<usize> {
        None
    }
}
