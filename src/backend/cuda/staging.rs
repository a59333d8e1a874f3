//! Transfers between pageable memory and a GPU, through one native queue's pinned memory.
//!
//! A [`Ring`] of pinned memory has two halves, each handed out from front to back. A half is used
//! again only after the event behind its last copy, so the host fills or empties one half while the
//! GPU works on the other. No queue ever waits for another queue's staging.
//!
//! One core copies memory more slowly than the bus does, so several threads share a large copy.
//!
//! Where no memory can be pinned, the driver is given the pageable memory itself, which is slower.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUstream;

use super::context::Context;
use super::driver::{Failure, cu};
use super::event::{Event, fatal};
use super::heap::PinnedHeap;
use crate::backend::Heap;
use crate::backend::common::finish;
use crate::threads::{self, lock, spin};
use crate::types::config::WaitPolicy;
use crate::types::error::{ErrorKind, Result};
use crate::types::region::{BLOCK_ALIGN, Block, Region};

/// This many bytes take about 100 µs on the bus, which hides the driver calls around the copy. They
/// also still fit a CPU's cache.
const NARROW_HALF: usize = 2 << 20;
/// This many bytes take 200 to 400 µs on the bus, which hides the waking of helpers and the
/// submitter.
const WIDE_HALF: usize = 8 << 20;

/// The bytes that a thread copies at a time. Copying them takes longer than waking a thread.
const SHARE: usize = 512 << 10;
/// At about 10 GB/s each, this many threads outrun PCIe 5.
const MAX_COPIERS: usize = 8;

/// A live CUDA stream whose context is current on this thread.
#[derive(Clone, Copy)]
pub(super) struct BoundStream {
    pub(super) context: &'static Context,
    pub(super) stream: CUstream,
    pub(super) policy: WaitPolicy,
}

/// The pinned memory of one native queue. It moves to another CUDA stream only while the queue is
/// idle.
#[derive(Default)]
pub(super) struct Staging {
    narrow: Ring<NARROW_HALF>,
    /// This ring is allocated only for a transfer that is at least as large as the ring.
    wide: Ring<WIDE_HALF>,
}

enum Route {
    Wide,
    Narrow,
    Unstaged,
}

impl Staging {
    /// # Safety
    /// `dst` is as long as `src`, and may be written until the stream has passed this point.
    pub(super) unsafe fn upload(&mut self, on: BoundStream, src: &[u8], dst: Region) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.route(on, src.len())? {
                Route::Wide => self.wide.upload(on, src, dst),
                Route::Narrow => self.narrow.upload(on, src, dst),
                Route::Unstaged => unstaged(on, || {
                    cu!(cuMemcpyHtoDAsync_v2(
                        dst.address(),
                        src.as_ptr().cast(),
                        dst.len,
                        on.stream
                    ))
                }),
            }
        }
    }

    /// # Safety
    /// `src` is as long as `dst`, and may be read until the stream has passed this point.
    pub(super) unsafe fn download(
        &mut self,
        on: BoundStream,
        src: Region,
        dst: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.route(on, src.len)? {
                Route::Wide => self.wide.download(on, src, dst),
                Route::Narrow => self.narrow.download(on, src, dst),
                Route::Unstaged => unstaged(on, || {
                    cu!(cuMemcpyDtoHAsync_v2(
                        dst.as_mut_ptr().cast(),
                        src.address(),
                        src.len,
                        on.stream
                    ))
                }),
            }
        }
    }

    /// Picks the widest ring that suits a transfer of `len` bytes, and for which memory can be
    /// pinned.
    fn route(&mut self, on: BoundStream, len: usize) -> Result<Route> {
        let is_allocated = |memory: Result<Block>| match memory {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            memory => Ok(memory.is_ok()),
        };
        Ok(
            if len >= 2 * WIDE_HALF && is_allocated(self.wide.memory(on))? {
                Route::Wide
            } else if is_allocated(self.narrow.memory(on))? {
                Route::Narrow
            } else {
                Route::Unstaged
            },
        )
    }

    /// # Safety
    /// Every copy through this staging has finished.
    pub(super) unsafe fn free(self, context: &'static Context) {
        // SAFETY: the caller's promise.
        unsafe {
            self.narrow.free(context);
            self.wide.free(context);
        }
    }
}

/// Calls `queue`, which queues a copy to or from pageable memory, and returns once the driver is
/// done with that memory.
fn unstaged(on: BoundStream, queue: impl FnOnce() -> Result<(), Failure>) -> Result<()> {
    on.context.has_copied_unstaged.store(true, Relaxed);
    // The driver may spin until the stream is empty, so that wait is made here, asleep.
    // SAFETY: a `BoundStream` is live, and its context is current.
    let earlier = unsafe { Event::record(on.context, on.stream, false)? };
    finish(&earlier, on.policy)?;
    queue()?;
    // SAFETY: as above.
    unsafe { cu!(cuStreamSynchronize(on.stream)) }.map_err(fatal)
}

/// Copies `src` to `dst`, which is as long, on several threads if it is large.
fn copy(src: &[u8], dst: &mut [MaybeUninit<u8>]) {
    let copiers = (src.len() / (2 * SHARE))
        .min(spin::cores())
        .min(MAX_COPIERS);
    let shares = Mutex::new(src.chunks(SHARE).zip(dst.chunks_mut(SHARE)));
    let next = || lock(&shares).next();
    threads::share(copiers.saturating_sub(1), &|| {
        while let Some((src, dst)) = next() {
            dst.write_copy_of_slice(src);
        }
    });
}

#[derive(Default)]
struct Ring<const HALF: usize> {
    memory: Option<Block>,
    half: usize,
    used: usize,
    /// The event behind the last copy that uses the other half.
    other_is_free: Option<Event>,
}

impl<const HALF: usize> Ring<HALF> {
    /// # Safety
    /// As for [`Staging::upload`].
    unsafe fn upload(&mut self, on: BoundStream, src: &[u8], dst: Region) -> Result<()> {
        let mut done = 0;
        while done < src.len() {
            let (piece, len) = self.take(on, src.len() - done)?;
            // SAFETY: the piece is ours and idle, and both ranges are within their memory.
            unsafe {
                copy(
                    &src[done..done + len],
                    slice::from_raw_parts_mut(piece.cast(), len),
                );
                cu!(cuMemcpyHtoDAsync_v2(
                    dst.part(done, len).address(),
                    piece.cast(),
                    len,
                    on.stream
                ))?;
            }
            done += len;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Staging::download`].
    unsafe fn download(
        &mut self,
        on: BoundStream,
        src: Region,
        dst: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        let mut asked = 0;
        let mut arriving = None;
        while asked < src.len || arriving.is_some() {
            let mut next = None;
            if asked < src.len {
                let (piece, len) = self.take(on, src.len - asked)?;
                // SAFETY: the piece is ours and idle, and the stream is live.
                let arrived = unsafe {
                    cu!(cuMemcpyDtoHAsync_v2(
                        piece.cast(),
                        src.part(asked, len).address(),
                        len,
                        on.stream
                    ))?;
                    Event::record(on.context, on.stream, false)?
                };
                next = Some((arrived, piece, asked..asked + len));
                asked += len;
            }
            if let Some((arrived, piece, range)) = std::mem::replace(&mut arriving, next) {
                finish(&arrived, on.policy)?;
                let dst = &mut dst[range];
                // SAFETY: the piece has arrived. The one after it is in the other half, because
                // every piece but the last ends its half.
                copy(unsafe { slice::from_raw_parts(piece, dst.len()) }, dst);
            }
        }
        Ok(())
    }

    fn memory(&mut self, on: BoundStream) -> Result<Block> {
        Ok(match self.memory {
            Some(memory) => memory,
            None => *self
                .memory
                .insert(PinnedHeap(on.context).allocate(2 * HALF)?),
        })
    }

    /// Takes an idle piece of up to `wanted` bytes, and waits if both halves are in use.
    fn take(&mut self, on: BoundStream, wanted: usize) -> Result<(*mut u8, usize)> {
        let memory = self.memory(on)?;
        if self.used == HALF {
            // SAFETY: a `BoundStream` is live, and its context is current.
            let behind = unsafe { Event::record(on.context, on.stream, false)? };
            if let Some(event) = &self.other_is_free {
                finish(event, on.policy)?;
            }
            (self.half, self.used, self.other_is_free) = (1 - self.half, 0, Some(behind));
        }
        let (start, len) = (self.half * HALF + self.used, wanted.min(HALF - self.used));
        self.used += len.next_multiple_of(BLOCK_ALIGN);
        Ok(((memory as usize + start) as *mut u8, len))
    }

    /// # Safety
    /// Every copy through this ring has finished.
    unsafe fn free(self, context: &'static Context) {
        if let Some(memory) = self.memory {
            // SAFETY: the caller's promise; and `memory` allocated it so.
            unsafe { PinnedHeap(context).free(memory, 2 * HALF) };
        }
    }
}
