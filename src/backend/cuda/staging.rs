//! Transfers between pageable memory and a GPU, through one native queue's pinned memory.
//!
//! A [`Ring`] of pinned memory has two halves, each handed out from front to back. A half is used
//! again only after the event behind its last copy, so the host fills or empties one half while the
//! GPU works on the other. No queue ever waits for another queue's staging.
//!
//! One core copies memory more slowly than the bus does, so several threads share a large copy.
//!
//! Where no memory can be pinned, the driver is given the pageable memory itself, which is slower.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::CUstream;

use super::context::Context;
use super::copy;
use super::driver::cu;
use super::event::{Event, fatal};
use super::heap::PinnedHeap;
use crate::backend::HostMemory::{Pageable, Pinned};
use crate::backend::common::finish;
use crate::backend::{Heap, Route};
use crate::threads::{self, lock, spin};
use crate::types::config::WaitPolicy;
use crate::types::error::{ErrorKind, Result};
use crate::types::region::{BLOCK_ALIGN, Block};
use crate::types::rows::Rows;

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

/// What a transfer passes through.
enum Stage {
    Wide,
    Narrow,
    None,
}

impl Staging {
    /// # Safety
    /// `src` is as many rows of host memory as `dst`, which may be written until the stream has passed
    /// this point.
    pub(super) unsafe fn upload(&mut self, on: BoundStream, src: Rows, dst: Rows) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.stage(on, src.bytes())? {
                Stage::Wide => self.wide.upload(on, src, dst),
                Stage::Narrow => self.narrow.upload(on, src, dst),
                Stage::None => unstaged(on, (src, dst), Route::Upload(Pageable)),
            }
        }
    }

    /// # Safety
    /// `dst` is as many rows of host memory as `src`, which may be read until the stream has passed this
    /// point.
    pub(super) unsafe fn download(&mut self, on: BoundStream, src: Rows, dst: Rows) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.stage(on, src.bytes())? {
                Stage::Wide => self.wide.download(on, src, dst),
                Stage::Narrow => self.narrow.download(on, src, dst),
                Stage::None => unstaged(on, (src, dst), Route::Download(Pageable)),
            }
        }
    }

    /// Picks the widest ring that suits a transfer of `len` bytes, and for which memory can be
    /// pinned.
    fn stage(&mut self, on: BoundStream, len: usize) -> Result<Stage> {
        let is_allocated = |memory: Result<Block>| match memory {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            memory => Ok(memory.is_ok()),
        };
        Ok(
            if len >= 2 * WIDE_HALF && is_allocated(self.wide.memory(on))? {
                Stage::Wide
            } else if is_allocated(self.narrow.memory(on))? {
                Stage::Narrow
            } else {
                Stage::None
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

/// Gives pageable memory to the driver, and returns once the driver is done with it.
///
/// # Safety
/// As for [`Staging::upload`] or [`Staging::download`], whichever `route` is.
unsafe fn unstaged(on: BoundStream, sides: (Rows, Rows), route: Route) -> Result<()> {
    on.context.has_copied_unstaged.store(true, Relaxed);
    // SAFETY: the caller's promise. A `BoundStream` is live, and its context is current.
    unsafe {
        // The driver may spin until the stream is empty, so that wait is made here, asleep.
        finish(&Event::record(on.context, on.stream, false)?, on.policy)?;
        let queued = copy::queue(on.stream, sides, route);
        cu!(cuStreamSynchronize(on.stream)).map_err(fatal)?;
        Ok(queued?)
    }
}

/// Copies `src` to `dst`, on several threads if it is large.
///
/// # Safety
/// As for [`Rows::copy_to`].
unsafe fn copy_on_host(src: Rows, dst: Rows) {
    let copiers = (src.bytes() / (2 * SHARE))
        .min(spin::cores())
        .min(MAX_COPIERS);
    let shares = Mutex::new(src.pieces(SHARE).zip(dst.pieces(SHARE)));
    let next = || lock(&shares).next();
    threads::share(copiers.saturating_sub(1), &|| {
        while let Some((src, dst)) = next() {
            // SAFETY: the caller's promise; and each share goes to one thread.
            unsafe { src.copy_to(dst) };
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
    unsafe fn upload(&mut self, on: BoundStream, src: Rows, dst: Rows) -> Result<()> {
        for (src, dst) in src.pieces(HALF).zip(dst.pieces(HALF)) {
            let piece = self.take(on, src)?;
            // SAFETY: the caller's promise; and the piece is ours and idle.
            unsafe {
                copy_on_host(src, piece);
                copy::queue(on.stream, (piece, dst), Route::Upload(Pinned))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Staging::download`].
    unsafe fn download(&mut self, on: BoundStream, src: Rows, dst: Rows) -> Result<()> {
        let deliver = |(arrived, piece, dst): (Event, Rows, Rows)| {
            // SAFETY: the piece has arrived. Only one has been taken since, from elsewhere in the ring.
            finish(&arrived, on.policy).map(|()| unsafe { copy_on_host(piece, dst) })
        };
        let mut arriving = None;
        for (src, dst) in src.pieces(HALF).zip(dst.pieces(HALF)) {
            let piece = self.take(on, src)?;
            // SAFETY: the caller's promise; the piece is ours and idle, and the stream is live.
            let arrived = unsafe {
                copy::queue(on.stream, (src, piece), Route::Download(Pinned))?;
                Event::record(on.context, on.stream, false)?
            };
            let before = arriving.replace((arrived, piece, dst));
            before.map_or(Ok(()), deliver)?;
        }
        arriving.map_or(Ok(()), deliver)
    }

    fn memory(&mut self, on: BoundStream) -> Result<Block> {
        Ok(match self.memory {
            Some(memory) => memory,
            None => *self
                .memory
                .insert(PinnedHeap(on.context).allocate(2 * HALF)?),
        })
    }

    /// Takes idle room for `rows`, which fit in a half. It waits if both halves are in use.
    fn take(&mut self, on: BoundStream, rows: Rows) -> Result<Rows> {
        let memory = self.memory(on)?;
        if self.used + rows.bytes() > HALF {
            // SAFETY: a `BoundStream` is live, and its context is current.
            let behind = unsafe { Event::record(on.context, on.stream, false)? };
            if let Some(event) = &self.other_is_free {
                finish(event, on.policy)?;
            }
            (self.half, self.used, self.other_is_free) = (1 - self.half, 0, Some(behind));
        }
        let start = memory as usize + self.half * HALF + self.used;
        self.used += rows.bytes().next_multiple_of(BLOCK_ALIGN);
        Ok(rows.packed_at(start as *mut u8))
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
