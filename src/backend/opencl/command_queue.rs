//! An in-order command queue, which remembers the event of its newest command.
//!
//! That event serves as the fence for everything before it, so a fence costs no command of its own.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use opencl3::command_queue::*;
use opencl3::types::CL_NON_BLOCKING as QUEUED;
use smallvec::SmallVec;

use super::Handle;
use super::context::Context;
use super::event::Event;
use super::memory::{pointer, sub_buffer, usage};
use super::status::Status;
use super::sub_buffers::{Claim, Use};
use crate::threads::lock;
use crate::types::error::Result;
use crate::types::region::Region;
use crate::types::rows::Rows;

/// A buffer object, and an offset in it.
pub(super) type Position = (cl_mem, usize);

pub(super) struct CommandQueue {
    pub(super) context: &'static Context,
    pub(super) raw: Handle,
    number: usize,
    is_timed: bool,
    /// The events since the last flush.
    recent: Vec<Arc<Event>>,
    /// The event of the newest command, or `None` if all commands are known to have finished.
    newest: Option<Arc<Event>>,
    scratch: Vec<Handle>,
}

impl CommandQueue {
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

    /// Records that all queued commands have finished. Does not block.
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

    /// Calls `command`, which queues commands on sub-buffers with these `claims`. Those commands
    /// run after every command of another queue that has a conflicting claim.
    ///
    /// # Safety
    /// The claims are of live blocks of this context.
    pub(super) unsafe fn claiming(
        &mut self,
        claims: &[Claim],
        command: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        // Blocks are locked in order of address, and stay so until the command is in their usage.
        let mut claims = SmallVec::<[Claim; 4]>::from_slice(claims);
        claims.sort_unstable_by_key(|claim| claim.region.block);
        let by_block = claims.chunk_by(|a, b| a.region.block == b.region.block);
        let mut blocks = SmallVec::<[_; 4]>::from_iter(by_block.map(|claims| {
            // SAFETY: the caller's promise.
            (lock(unsafe { usage(claims[0].region.block) }), claims)
        }));
        for (usage, claims) in &blocks {
            for &claim in *claims {
                for earlier in usage.conflicts(self.raw, claim) {
                    if !earlier.event.is_over() {
                        flush(earlier.queue.0).fatal("clFlush")?;
                        self.barrier(&earlier.event)?;
                    }
                }
            }
        }
        // After an error, some rows of a copy may be queued.
        let queued = command(self);
        let (queue, Some(event)) = (self.raw, &self.newest) else {
            return queued;
        };
        for (usage, claims) in &mut blocks {
            for &claim in *claims {
                let event = event.clone();
                usage.add(Use {
                    claim,
                    queue,
                    event,
                });
            }
        }
        queued
    }

    /// Calls `command`, which queues commands, with the position of `region` in a sub-buffer.
    ///
    /// # Safety
    /// The region is of a live block of this context, which has no SVM.
    pub(super) unsafe fn with_sub_buffer(
        &mut self,
        region: Region,
        is_written: bool,
        command: impl FnOnce(&mut Self, Position) -> Result<()>,
    ) -> Result<()> {
        let claim = Claim::around(self.context, region, is_written);
        // SAFETY: the caller's promise.
        unsafe {
            let part = sub_buffer(claim)?;
            let position = (part.0, region.offset - claim.region.offset);
            self.claiming(&[claim], |queue| command(queue, position))
        }
    }

    /// # Safety
    /// The kernel is of this device, no other thread is using it, and with the arguments that it
    /// has now the launch keeps the promises of [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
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

    /// Queues a command for each row, as [`read`](Self::read) and [`copy`](Self::copy) do too. SVM has no
    /// command for a rectangle.
    ///
    /// # Safety
    /// `dst` is of this context, and `src` is as many rows of host memory. Both stay alive and free of
    /// conflicting accesses until the commands have ended.
    pub(super) unsafe fn write(&mut self, src: Rows, dst: Rows) -> Result<()> {
        let (queue, len) = (self.raw.0, dst.width);
        let mut rows = src.each().map(on_host).zip(dst.each());
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return rows.try_for_each(|(from, row)| self.svm_copy(from, pointer(row), len));
            }
            self.with_sub_buffer(dst.span(), true, |this, (to, start)| {
                rows.try_for_each(|(from, row)| {
                    let at = start + (row.offset - dst.offset);
                    let queued = enqueue_write_buffer(queue, to, QUEUED, at, len, from, 0, null());
                    this.note("clEnqueueWriteBuffer", queued)
                })
            })
        }
    }

    /// # Safety
    /// As for [`write`](Self::write), with the two sides swapped.
    pub(super) unsafe fn read(&mut self, src: Rows, dst: Rows) -> Result<()> {
        let (queue, len) = (self.raw.0, dst.width);
        let mut rows = src.each().zip(dst.each().map(on_host));
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return rows.try_for_each(|(row, to)| self.svm_copy(pointer(row), to, len));
            }
            self.with_sub_buffer(src.span(), false, |this, (from, start)| {
                rows.try_for_each(|(row, to)| {
                    let at = start + (row.offset - src.offset);
                    let queued = enqueue_read_buffer(queue, from, QUEUED, at, len, to, 0, null());
                    this.note("clEnqueueReadBuffer", queued)
                })
            })
        }
    }

    /// # Safety
    /// As for [`write`](Self::write), but both sides are of this context, and they do not overlap.
    pub(super) unsafe fn copy(&mut self, src: Rows, dst: Rows) -> Result<()> {
        let (mut rows, len) = (src.each().zip(dst.each()), dst.width);
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                return rows.try_for_each(|(a, b)| self.svm_copy(pointer(a), pointer(b), len));
            }
            // Each side is a sub-buffer, with the offset in its block at which that starts.
            let mut between = |this: &mut Self, from: Position, to: Position| {
                let at = |(part, start): Position, row: Region| (part, row.offset - start);
                rows.try_for_each(|(a, b)| this.buffer_copy(at(from, a), at(to, b), len))
            };
            let read = Claim::around(self.context, src.span(), false);
            let written = Claim::around(self.context, dst.span(), true);
            if read.conflicts_with(written) {
                let both = read.join(written).region;
                return self.with_sub_buffer(both, true, |this, (part, _)| {
                    between(this, (part, both.offset), (part, both.offset))
                });
            }
            let parts = (sub_buffer(read)?, sub_buffer(written)?);
            let from = (parts.0.0, read.region.offset);
            let to = (parts.1.0, written.region.offset);
            self.claiming(&[read, written], |this| between(this, from, to))
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy), and a sub-buffer of a block has been claimed.
    pub(super) unsafe fn buffer_copy(
        &mut self,
        (src, from): Position,
        (dst, to): Position,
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
        let len = dst.len;
        // SAFETY: the caller's promise.
        unsafe {
            if self.context.has_svm {
                let to = pointer(dst);
                let queued = enqueue_svm_mem_fill(queue, to, pattern, size, len, 0, null());
                return self.note("clEnqueueSVMMemFill", queued);
            }
            self.with_sub_buffer(dst, true, |this, (to, at)| {
                let queued = enqueue_fill_buffer(queue, to, pattern, size, at, len, 0, null());
                this.note("clEnqueueFillBuffer", queued)
            })
        }
    }
}

fn on_host(row: Region) -> *mut c_void {
    row.address() as *mut c_void
}

impl Drop for CommandQueue {
    /// A native queue is dropped only when it is idle, or when its device is lost for good.
    fn drop(&mut self) {
        self.context
            .return_queue((self.raw, self.number), self.is_timed);
    }
}
