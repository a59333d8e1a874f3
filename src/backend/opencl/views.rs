//! Slices as kernel arguments, on a device whose memory is buffer objects.
//!
//! A kernel takes a whole buffer object or a sub-buffer, which must start at an aligned offset. A
//! slice that starts elsewhere is copied to a scratch buffer before the launch, and back after it if
//! the kernel may write it. Slices that alias share one scratch buffer, so that they still do.
//!
//! Slices that alias and start at different offsets can be passed only as sub-buffers that overlap.
//! That is the one use of memory here which OpenCL leaves to the driver. It lies within one launch.

use std::ptr::null_mut;

use opencl3::types::cl_mem;

use super::command_queue::{CommandQueue, Position};
use super::memory::{new_buffer, sub_buffer};
use super::sub_buffers::{BufferObject, Claim};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;

/// One buffer among a launch's arguments. It is not empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    /// The buffer's index among the launch's arguments.
    pub(super) argument: usize,
    pub(super) claim: Claim,
}

impl Slice {
    fn start(&self) -> usize {
        self.claim.region.offset
    }

    /// Whether the kernel must find the two in the same memory.
    fn aliases(&self, other: &Self) -> bool {
        self.claim.conflicts_with(other.claim)
            || self.claim.region.overlaps(other.claim.region) && self.start() == other.start()
    }
}

/// Refuses what no placement can serve: slices that must alias, and cannot both be aligned.
pub(super) fn check(slices: &[Slice], align: usize) -> Result<()> {
    for (index, a) in slices.iter().enumerate() {
        for b in &slices[index + 1..] {
            let distance = a.start().abs_diff(b.start());
            if a.aliases(b) && !distance.is_multiple_of(align) {
                let message = format!(
                    "arguments {} and {} overlap and start {distance} bytes apart, but on a device \
                     without shared virtual memory that must be a multiple of {align}",
                    a.argument + 1,
                    b.argument + 1
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
    }
    Ok(())
}

/// Groups the slices that alias, directly or through other slices. Each group is sorted by start.
fn clusters(slices: &[Slice]) -> Vec<Vec<Slice>> {
    let mut clusters: Vec<Vec<Slice>> = Vec::new();
    for slice in slices {
        let is_joined = |members: &mut Vec<Slice>| members.iter().any(|one| one.aliases(slice));
        let mut members = Vec::from_iter(clusters.extract_if(.., is_joined).flatten());
        members.push(*slice);
        members.sort_by_key(Slice::start);
        clusters.push(members);
    }
    clusters
}

/// Returns the smallest claim that covers `slices`. They are of one block, and there is at least
/// one.
fn span(slices: &[Slice]) -> Claim {
    let claims = slices.iter().map(|slice| slice.claim);
    claims.fold(slices[0].claim, Claim::join)
}

/// The buffer objects for one launch.
#[derive(Default)]
pub(super) struct Views {
    by_argument: Vec<(usize, cl_mem)>,
    /// The bytes that the kernel accesses in place, without a scratch buffer.
    pub(super) claims: Vec<Claim>,
    /// A place in a scratch buffer, and where the bytes there belong.
    written: Vec<(Position, Region)>,
    /// Each sub-buffer is dropped before the scratch buffer that it is a part of.
    parts: Vec<BufferObject>,
    scratch: Vec<BufferObject>,
}

impl Views {
    /// # Safety
    /// The slices have passed [`check`]. They are of the queue's context, which has no SVM, and stay
    /// alive and free of conflicting accesses until the launch and [`close`](Self::close) have run.
    pub(super) unsafe fn open(queue: &mut CommandQueue, slices: &[Slice]) -> Result<Self> {
        let (mut views, clusters) = (Self::default(), clusters(slices));
        for members in &clusters {
            let whole = span(members);
            // A written sub-buffer may reach past its written slices, and over ones that are read.
            let is_crowded = !whole.is_written
                && (clusters.iter()).any(|other| span(other).conflicts_with(whole));
            let is_aligned = (whole.region.offset).is_multiple_of(queue.context.sub_buffer_align);
            // SAFETY: the caller's promise.
            unsafe {
                match is_aligned && !is_crowded {
                    true => views.add_in_place(members)?,
                    false => views.add_copied(queue, members)?,
                }
            }
        }
        Ok(views)
    }

    /// # Safety
    /// As for [`open`](Self::open), and `members` are a cluster that is aligned.
    unsafe fn add_in_place(&mut self, members: &[Slice]) -> Result<()> {
        // Even at its start, a slice is not given as its whole block: that may be over the limit on
        // a `__constant` argument, and other queues may be writing the rest of it.
        for same in members.chunk_by(|a, b| a.start() == b.start()) {
            // SAFETY: the caller's promise.
            let part = unsafe { sub_buffer(span(same))? };
            self.claims.push(span(same));
            self.pass(same, part.0);
            self.parts.push(part);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`open`](Self::open), and `members` are a cluster.
    unsafe fn add_copied(&mut self, queue: &mut CommandQueue, members: &[Slice]) -> Result<()> {
        let home = span(members).region;
        let scratch = new_buffer(queue.context, home.len)?;
        self.scratch.push(BufferObject(scratch));
        // SAFETY: the members cover `home`, and the scratch buffer is as long.
        unsafe {
            queue.with_sub_buffer(home, false, |queue, from| {
                queue.buffer_copy(from, (scratch, 0), home.len)
            })?;
        }
        for same in members.chunk_by(|a, b| a.start() == b.start()) {
            let (Claim { region, is_written }, start) = (span(same), same[0].start() - home.offset);
            if same.len() == members.len() {
                self.pass(same, scratch);
            } else {
                let range = start..start + region.len;
                // SAFETY: the scratch buffer is live, and is no sub-buffer.
                let part = unsafe { BufferObject::part_of(scratch, range, is_written)? };
                self.pass(same, part.0);
                self.parts.push(part);
            }
            let written = same.iter().filter(|slice| slice.claim.is_written);
            (self.written).extend(written.map(|slice| ((scratch, start), slice.claim.region)));
        }
        Ok(())
    }

    fn pass(&mut self, slices: &[Slice], view: cl_mem) {
        (self.by_argument).extend(slices.iter().map(|slice| (slice.argument, view)));
    }

    /// What to pass for `argument`. An empty buffer is null.
    pub(super) fn of(&self, argument: usize) -> cl_mem {
        let found = self.by_argument.iter().find(|(at, _)| *at == argument);
        found.map_or(null_mut(), |&(_, view)| view)
    }

    /// Queues the copying back of what the kernel may have written.
    ///
    /// # Safety
    /// As for [`open`](Self::open), with the same queue.
    pub(super) unsafe fn close(self, queue: &mut CommandQueue) -> Result<()> {
        for &(from, home) in &self.written {
            // SAFETY: the caller's promise; the scratch buffer covers the slice.
            unsafe {
                queue.with_sub_buffer(home, true, |queue, to| {
                    queue.buffer_copy(from, to, home.len)
                })?;
            }
        }
        Ok(())
    }
}
