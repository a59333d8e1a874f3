//! An in-order command queue, which remembers the event of its newest command.
//!
//! That event serves as the mark of everything before it, so a mark costs no command of its own.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use opencl3::command_queue::*;
use opencl3::types::CL_NON_BLOCKING as QUEUED;

use super::Handle;
use super::context::Context;
use super::event::Event;
use super::memory::{buffer, pointer};
use super::status::Status;
use crate::types::error::Result;
use crate::types::region::Region;

pub(super) struct Queue {
    pub(super) context: &'static Context,
    pub(super) raw: Handle,
    number: usize,
    is_timed: bool,
    /// The events since the last flush.
    recent: Vec<Arc<Event>>,
    /// `None` if all that was queued is known to have finished.
    newest: Option<Arc<Event>>,
    scratch: Vec<Handle>,
}

impl Queue {
    pub(super) fn take(context: &'static Context, is_timed: bool) -> Result<Self> {
        let (raw, number) = context.take_queue(is_timed)?;
        Ok(Self {
            context,
            raw,
            number,
            is_timed,
            recent: Vec::new(),
            newest: None,
            scratch: Vec::new(),
        })
    }

    fn note(&mut self, call: &str, queued: Result<cl_event, cl_int>) -> Result<()> {
        let event = Arc::new(Event::new(self.context, queued.of(call)?));
        self.recent.push(event.clone());
        self.newest = Some(event);
        Ok(())
    }

    pub(super) fn newest(&self) -> Option<&Event> {
        self.newest.as_deref()
    }

    /// All that was queued has finished. Does not block.
    pub(super) fn set_idle(&mut self) {
        self.newest = None;
    }

    /// Starts what is queued, and gives the event that ends it. Every error is fatal.
    pub(super) fn flush(&mut self) -> Result<Option<Arc<Event>>> {
        if !self.recent.is_empty() {
            self.context.watch(self.number, self.recent.drain(..));
            flush(self.raw.0).fatal("clFlush")?;
        }
        self.context.release_events(&mut self.scratch);
        Ok(self.newest.clone())
    }

    /// Queues a command that only waits for those before it, and gives its event.
    pub(super) fn marker(&mut self) -> Result<Event> {
        const CALL: &str = "clEnqueueMarkerWithWaitList";
        // SAFETY: the wait list is empty.
        let raw = unsafe { enqueue_marker_with_wait_list(self.raw.0, 0, null()) }.of(CALL)?;
        self.note(CALL, Ok(raw))?;
        // SAFETY: `newest` keeps the event alive.
        unsafe { opencl3::event::retain_event(raw) }.of("clRetainEvent")?;
        Ok(Event::new(self.context, raw))
    }

    /// Holds later commands until `event`, which is of this context and has been flushed.
    pub(super) fn barrier(&mut self, event: &Event) -> Result<()> {
        // SAFETY: the wait list is one live event.
        let queued = unsafe { enqueue_barrier_with_wait_list(self.raw.0, 1, &event.raw.0) };
        self.note("clEnqueueBarrierWithWaitList", queued)
    }

    /// # Safety
    /// The kernel is of this device, no other thread is using it, and with the arguments that it
    /// has now the launch keeps the promises of [`Lane::submit`](crate::backend::Lane::submit).
    pub(super) unsafe fn launch(
        &mut self,
        kernel: cl_kernel,
        global: &[usize],
        local: &[usize],
    ) -> Result<()> {
        let (queue, axes) = (self.raw.0, global.len().min(local.len()) as cl_uint);
        let (global, local) = (global.as_ptr(), local.as_ptr());
        // SAFETY: the caller's promise; both sizes have that many axes.
        let queued = unsafe {
            enqueue_nd_range_kernel(queue, kernel, axes, null(), global, local, 0, null())
        };
        self.note("clEnqueueNDRangeKernel", queued)
    }

    /// # Safety
    /// The region is of this context, and the host memory is as long. Both stay alive and free of
    /// conflicting accesses until the command has ended.
    pub(super) unsafe fn write(&mut self, src: *const u8, dst: Region) -> Result<()> {
        let (queue, src) = (self.raw.0, src.cast());
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return self.svm_copy(src, pointer(dst), dst.len);
            }
            let (to, Region { offset, len, .. }) = (buffer(dst), dst);
            let queued = enqueue_write_buffer(queue, to, QUEUED, offset, len, src, 0, null());
            self.note("clEnqueueWriteBuffer", queued)
        }
    }

    /// # Safety
    /// As for [`write`](Self::write).
    pub(super) unsafe fn read(&mut self, src: Region, dst: *mut u8) -> Result<()> {
        let (queue, dst) = (self.raw.0, dst.cast());
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return self.svm_copy(pointer(src), dst, src.len);
            }
            let (from, Region { offset, len, .. }) = (buffer(src), src);
            let queued = enqueue_read_buffer(queue, from, QUEUED, offset, len, dst, 0, null());
            self.note("clEnqueueReadBuffer", queued)
        }
    }

    /// # Safety
    /// As for [`write`](Self::write), and the two regions do not overlap.
    pub(super) unsafe fn copy(&mut self, src: Region, dst: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return self.svm_copy(pointer(src), pointer(dst), dst.len);
            }
            let (from, to) = ((buffer(src), src.offset), (buffer(dst), dst.offset));
            self.buffer_copy(from, to, dst.len)
        }
    }

    /// Copies between buffer objects, each given with an offset.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(super) unsafe fn buffer_copy(
        &mut self,
        (src, from): (cl_mem, usize),
        (dst, to): (cl_mem, usize),
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let queued = unsafe { enqueue_copy_buffer(self.raw.0, src, dst, from, to, len, 0, null()) };
        self.note("clEnqueueCopyBuffer", queued)
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    unsafe fn svm_copy(&mut self, src: *const c_void, dst: *mut c_void, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        let queued = unsafe { enqueue_svm_mem_cpy(self.raw.0, QUEUED, dst, src, len, 0, null()) };
        self.note("clEnqueueSVMMemcpy", queued)
    }

    /// The pattern's length is a power of two up to 128, and divides the offset and length of `dst`.
    ///
    /// # Safety
    /// As for [`write`](Self::write), but the driver has read `pattern` when the call returns.
    pub(super) unsafe fn fill(&mut self, pattern: &[u8], dst: Region) -> Result<()> {
        let (queue, size, pattern) = (self.raw.0, pattern.len(), pattern.as_ptr().cast());
        let Region { offset, len, .. } = dst;
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                let to = pointer(dst);
                let queued = enqueue_svm_mem_fill(queue, to, pattern, size, len, 0, null());
                return self.note("clEnqueueSVMMemFill", queued);
            }
            let to = buffer(dst);
            let queued = enqueue_fill_buffer(queue, to, pattern, size, offset, len, 0, null());
            self.note("clEnqueueFillBuffer", queued)
        }
    }
}

impl Drop for Queue {
    /// A lane is dropped only when it is idle, or when its device is lost for good.
    fn drop(&mut self) {
        self.context
            .return_queue((self.raw, self.number), self.is_timed);
    }
}
