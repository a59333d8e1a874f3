//! Slices as kernel arguments, on a device whose memory is buffer objects.
//!
//! A kernel takes a whole buffer object or a sub-buffer, which must start at an aligned offset. A
//! slice that starts elsewhere is copied to a scratch buffer before the launch, and back after it if
//! the kernel may write it. Slices that overlap share one scratch buffer, so that they still alias.

use std::ops::Range;
use std::ptr::null_mut;

use opencl3::memory::{
    CL_BUFFER_CREATE_TYPE_REGION, cl_buffer_region, create_sub_buffer, release_mem_object,
};
use opencl3::types::cl_mem;

use super::memory::{self, new_buffer};
use super::queue::Queue;
use super::status::Status;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;

/// One buffer among a launch's arguments. It is not empty.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    /// Its position among them.
    pub(super) argument: usize,
    pub(super) region: Region,
    pub(super) is_written: bool,
}

/// Refuses what no placement can serve: slices that must alias, and cannot both be aligned.
pub(super) fn check(slices: &[Slice], align: usize) -> Result<()> {
    for (index, a) in slices.iter().enumerate() {
        for b in &slices[index + 1..] {
            let distance = a.region.offset.abs_diff(b.region.offset);
            if (a.is_written || b.is_written)
                && a.region.overlaps(b.region)
                && !distance.is_multiple_of(align)
            {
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

/// Slices that overlap in a chain and are equally misaligned, with the bytes that they cover.
fn clusters(slices: &[Slice], align: usize) -> Vec<(Region, Vec<Slice>)> {
    let phase = |region: Region| region.offset % align;
    let mut slices = slices.to_vec();
    slices.sort_by_key(|Slice { region, .. }| (region.block, phase(*region), region.offset));
    let mut clusters: Vec<(Region, Vec<Slice>)> = Vec::new();
    for slice in slices {
        let region = slice.region;
        match clusters.last_mut() {
            Some((span, members)) if span.overlaps(region) && phase(*span) == phase(region) => {
                span.len = span.len.max(region.range().end - span.offset);
                members.push(slice);
            }
            _ => clusters.push((region, vec![slice])),
        }
    }
    clusters
}

/// The buffer objects for one launch. The driver keeps those that queued commands use.
#[derive(Default)]
pub(super) struct Views {
    by_argument: Vec<(usize, cl_mem)>,
    /// A scratch buffer, an offset in it, and where the bytes there belong.
    written: Vec<(cl_mem, usize, Region)>,
    made: Vec<cl_mem>,
}

impl Views {
    /// # Safety
    /// The slices have passed [`check`]. They are of the queue's context, which has no SVM, and stay
    /// alive and free of conflicting accesses until the launch and [`close`](Self::close) have run.
    pub(super) unsafe fn open(queue: &mut Queue, slices: &[Slice]) -> Result<Self> {
        let (mut views, align) = (Self::default(), queue.context.sub_buffer_align);
        for (span, members) in clusters(slices, align) {
            // SAFETY: the caller's promise.
            let home = unsafe { memory::buffer(span) };
            let is_in_place = span.offset.is_multiple_of(align);
            // The buffer that holds the cluster, and the offset in the block that it starts at.
            let (parent, origin) = match is_in_place {
                true => (home, 0),
                false => (new_buffer(queue.context, span.len)?, span.offset),
            };
            if !is_in_place {
                views.made.push(parent);
                // SAFETY: the members cover the span, and the scratch buffer is as long.
                unsafe { queue.buffer_copy((home, origin), (parent, 0), span.len)? };
            }
            // Members with one start share a view, which reaches the end of the cluster.
            for same in members.chunk_by(|a, b| a.region.offset == b.region.offset) {
                let start = same[0].region.offset - origin;
                // Even at its start, a slice is not given as its whole block: that may be over the
                // limit on a `__constant` argument, and other queues may be writing the rest of it.
                let view = match start == 0 && !is_in_place {
                    true => parent,
                    false => views.part(parent, start..span.range().end - origin)?,
                };
                for slice in same {
                    views.by_argument.push((slice.argument, view));
                    if slice.is_written && !is_in_place {
                        views.written.push((parent, start, slice.region));
                    }
                }
            }
        }
        Ok(views)
    }

    fn part(&mut self, parent: cl_mem, range: Range<usize>) -> Result<cl_mem> {
        let region = cl_buffer_region {
            origin: range.start,
            size: range.len(),
        };
        let region = (&raw const region).cast();
        // SAFETY: the parent is live, and the description is of the stated type.
        let part = unsafe { create_sub_buffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, region) };
        let part = part.of("clCreateSubBuffer")?;
        self.made.push(part);
        Ok(part)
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
    pub(super) unsafe fn close(self, queue: &mut Queue) -> Result<()> {
        for &(scratch, start, home) in &self.written {
            // SAFETY: the caller's promise; the scratch buffer covers the slice.
            unsafe {
                let to = (memory::buffer(home), home.offset);
                queue.buffer_copy((scratch, start), to, home.len)?;
            }
        }
        Ok(())
    }
}

impl Drop for Views {
    fn drop(&mut self) {
        for &buffer in self.made.iter().rev() {
            // SAFETY: the reference is ours. A failure only leaks.
            let _ = unsafe { release_mem_object(buffer) };
        }
    }
}
