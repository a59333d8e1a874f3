//! How commands reach a block that is a buffer object.
//!
//! OpenCL leaves it undefined to use a buffer and its sub-buffer, or two sub-buffers that overlap,
//! at the same time, unless both are only read. So no command is given a block's own buffer: each
//! gets a sub-buffer for its bytes.
//!
//! A sub-buffer must start at an aligned offset, so it may cover bytes of a neighbouring slice. The
//! layers above see no conflict between the two. Each block therefore keeps a [`Usage`], and a
//! command waits on the device for those of other queues whose sub-buffers conflict with its own.

use std::ops::Range;
use std::sync::Arc;

use opencl3::memory::{
    CL_BUFFER_CREATE_TYPE_REGION, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, cl_buffer_region,
    create_sub_buffer, release_mem_object,
};
use opencl3::types::cl_mem;
use smallvec::SmallVec;

use super::Handle;
use super::context::Context;
use super::event::Event;
use super::status::Status;
use crate::types::error::Result;
use crate::types::region::Region;

/// A [`Usage`] shorter than this is not searched for commands that have ended.
const MIN_SWEEP_LEN: usize = 8;

/// One reference to a buffer object. The driver keeps one that a queued command uses.
pub(super) struct BufferObject(pub(super) cl_mem);

impl BufferObject {
    /// # Safety
    /// `parent` is a live buffer, and not itself a sub-buffer.
    pub(super) unsafe fn part_of(
        parent: cl_mem,
        range: Range<usize>,
        is_written: bool,
    ) -> Result<Self> {
        let region = cl_buffer_region {
            origin: range.start,
            size: range.len(),
        };
        let flags = match is_written {
            true => CL_MEM_READ_WRITE,
            false => CL_MEM_READ_ONLY,
        };
        let (kind, region) = (CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast());
        // SAFETY: the caller's promise, and the description is of the stated kind.
        let part = unsafe { create_sub_buffer(parent, flags, kind, region) };
        part.of("clCreateSubBuffer").map(Self)
    }
}

impl Drop for BufferObject {
    fn drop(&mut self) {
        // SAFETY: the reference is ours. A failure only leaks.
        let _ = unsafe { release_mem_object(self.0) };
    }
}

/// The bytes of a block that a sub-buffer covers, and whether its command may write them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub(super) region: Region,
    pub(super) is_written: bool,
}

impl Claim {
    /// Returns the smallest claim that covers `region` and is aligned for a sub-buffer.
    pub(super) fn around(context: &Context, region: Region, is_written: bool) -> Self {
        let lead = region.offset % context.sub_buffer_align;
        let region = Region {
            offset: region.offset - lead,
            len: region.len + lead,
            ..region
        };
        Self { region, is_written }
    }

    pub(super) fn conflicts_with(self, other: Self) -> bool {
        (self.is_written || other.is_written) && self.region.overlaps(other.region)
    }

    /// Returns the smallest claim that covers both claims, which are of one block.
    pub(super) fn join(self, other: Self) -> Self {
        let (a, b) = (self.region.range(), other.region.range());
        let offset = a.start.min(b.start);
        let region = Region {
            offset,
            len: a.end.max(b.end) - offset,
            ..self.region
        };
        let is_written = self.is_written || other.is_written;
        Self { region, is_written }
    }

    fn covers(self, other: Self) -> bool {
        let (a, b) = (self.region.range(), other.region.range());
        a.start <= b.start && b.end <= a.end
    }
}

/// A command that has a sub-buffer.
#[derive(Clone)]
pub(super) struct Use {
    pub(super) claim: Claim,
    pub(super) queue: Handle,
    pub(super) event: Arc<Event>,
}

/// The commands that may still be using the sub-buffers of one block, oldest first.
#[derive(Default)]
pub(super) struct Usage {
    uses: Vec<Use>,
    /// The length of `uses` after the last search for commands that had ended.
    swept: usize,
}

impl Usage {
    /// What a command of `queue` with `claim` must wait for: each other queue's newest conflict.
    pub(super) fn conflicts(&self, queue: Handle, claim: Claim) -> SmallVec<[&Use; 4]> {
        let mut found = SmallVec::<[&Use; 4]>::new();
        for earlier in self.uses.iter().rev() {
            if earlier.queue != queue
                && earlier.claim.conflicts_with(claim)
                && found.iter().all(|newer| newer.queue != earlier.queue)
            {
                found.push(earlier);
            }
        }
        found
    }

    /// Adds a command that is queued behind its [`conflicts`](Self::conflicts).
    pub(super) fn add(&mut self, new: Use) {
        // Whatever conflicts with such a command also waits for the new one, which comes after it.
        let is_superseded = |old: &Use| {
            new.claim.covers(old.claim)
                && (new.claim.is_written || !old.claim.is_written && old.queue == new.queue)
        };
        self.uses.retain(|old| !is_superseded(old));
        if self.uses.len() >= MIN_SWEEP_LEN.max(2 * self.swept) {
            self.uses.retain(|old| !old.event.is_over());
            self.swept = self.uses.len();
        }
        self.uses.push(new);
    }
}
