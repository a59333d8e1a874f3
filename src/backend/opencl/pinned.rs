//! Pinned host memory.
//!
//! OpenCL has no call for it. Drivers pin a buffer object that is allocated in host memory, and
//! recognise the buffer's mapping when it is the host side of a transfer.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use opencl3::command_queue::{enqueue_map_buffer, enqueue_unmap_mem_object, flush};
use opencl3::memory::*;
use opencl3::types::CL_BLOCKING;

use super::Handle;
use super::command_queue::CommandQueue;
use super::context::Context;
use super::status::Status;
use crate::backend::Heap;
use crate::types::error::Result;
use crate::types::region::{BLOCK_ALIGN, Block};

/// What it takes to free a block. It lies just before the block.
#[derive(Clone, Copy)]
struct Header {
    buffer: cl_mem,
    mapping: *mut c_void,
}

pub(super) struct PinnedHeap(pub(super) &'static Context);

impl Heap for PinnedHeap {
    fn allocate(&self, bytes: usize) -> Result<Block> {
        let (context, queue) = (self.0, CommandQueue::take(self.0, false)?);
        let size = bytes.saturating_add(size_of::<Header>() + BLOCK_ALIGN);
        let (flags, access) = (
            CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
            CL_MAP_READ | CL_MAP_WRITE,
        );
        let (on, mut mapping) = (queue.raw.0, null_mut());
        context.release_events(&mut Vec::new());
        // SAFETY: the whole buffer is mapped, and has room for the header and the aligned block.
        unsafe {
            let buffer =
                create_buffer(context.raw.0, flags, size, null_mut()).of("clCreateBuffer")?;
            let mapped = enqueue_map_buffer(
                on,
                buffer,
                CL_BLOCKING,
                access,
                0,
                size,
                &mut mapping,
                0,
                null(),
            );
            let mapped = mapped.inspect_err(|_| _ = release_mem_object(buffer));
            context.discard_event(Handle(mapped.of("clEnqueueMapBuffer")?));
            let block = (mapping as usize + size_of::<Header>()).next_multiple_of(BLOCK_ALIGN);
            (block as *mut Header)
                .sub(1)
                .write(Header { buffer, mapping });
            Ok(block as Block)
        }
    }

    unsafe fn free(&self, block: Block, _: usize) {
        // A failure only leaks.
        let Ok(queue) = CommandQueue::take(self.0, false) else {
            return;
        };
        // SAFETY: the caller's promise. The driver keeps the buffer until it is unmapped.
        unsafe {
            let Header { buffer, mapping } = *(block as *const Header).sub(1);
            if let Ok(event) = enqueue_unmap_mem_object(queue.raw.0, buffer, mapping, 0, null()) {
                self.0.discard_event(Handle(event));
                let _ = flush(queue.raw.0).and(release_mem_object(buffer));
            }
        }
    }

    /// Pinned pages are lost to the rest of the machine, but slow to get.
    fn cache_limit(&self) -> usize {
        1 << 30
    }
}
