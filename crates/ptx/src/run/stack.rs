//! The local memory of a warp's threads, and their calls.

use super::grid::Grid;
use crate::error::FaultKind;
use crate::lanes::WARP;
use crate::program::MAX_STACK_BYTES;
use crate::storage::Allocation;

/// The most bytes of a thread's stack, with room for calls beside the largest frame.
const LIMIT_BYTES: usize = MAX_STACK_BYTES + (16 << 10);

/// A call that has not returned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activation {
    pub(super) call_pc: usize,
    /// The index of the function that was called.
    pub(super) function: usize,
    /// The top of the stack before the call.
    pub(super) top: u32,
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    pub(super) activations: Vec<Activation>,
    /// The registers of the recursive functions that have been entered again.
    pub(super) saved: Vec<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Stack {
    memory: Option<Allocation>,
    /// The address of the first lane's bytes, and the distance to the next lane's.
    pub(super) base: usize,
    pub(super) stride: usize,
    /// How many bytes each lane uses. None is above `stride`.
    pub(super) tops: [u32; WARP],
    /// For each lane. It is empty until the first call.
    pub(super) calls: Vec<Calls>,
}

impl Stack {
    /// Makes room for `bytes` in each lane, and keeps what the lanes hold.
    pub(super) fn grow(&mut self, bytes: usize, grid: &Grid) -> Result<(), FaultKind> {
        if bytes <= self.stride {
            return Ok(());
        }
        if bytes > LIMIT_BYTES {
            return Err(FaultKind::StackOverflow);
        }
        // An odd number of cache lines keeps the lanes in different sets of the cache.
        let stride = bytes
            .max(2 * self.stride)
            .min(LIMIT_BYTES)
            .next_multiple_of(64)
            | 64;
        let stride = stride.min(LIMIT_BYTES);
        let memory = (grid.reserve((stride - self.stride) * WARP))
            .then(|| Allocation::new(stride * WARP, 64))
            .flatten()
            .ok_or(FaultKind::OutOfMemory)?;
        for (lane, &top) in self.tops.iter().enumerate().filter(|(_, top)| **top > 0) {
            let to = (memory.address + lane * stride) as *mut u8;
            // SAFETY: The lane has `top` bytes in the old memory, and more room in the new.
            unsafe { to.copy_from_nonoverlapping(self.bottom(lane), top as usize) };
        }
        (self.base, self.stride, self.memory) = (memory.address, stride, Some(memory));
        Ok(())
    }

    /// Makes `size` more bytes of a lane's stack usable, and returns their offset.
    pub(super) fn push(
        &mut self,
        lane: usize,
        size: usize,
        align: usize,
        grid: &Grid,
    ) -> Result<usize, FaultKind> {
        let offset = (self.tops[lane] as usize).next_multiple_of(align);
        self.grow(offset.saturating_add(size), grid)?;
        self.tops[lane] = (offset + size) as u32;
        Ok(offset)
    }

    /// Empties the stack but for the kernel's frame, for which it has grown before.
    pub(super) fn reset(&mut self, frame_bytes: usize) {
        self.tops = [frame_bytes.min(self.stride) as u32; WARP];
        for calls in &mut self.calls {
            calls.activations.clear();
            calls.saved.clear();
        }
    }

    #[inline(always)]
    pub(super) fn bottom(&self, lane: usize) -> *mut u8 {
        (self.base + lane * self.stride) as *mut u8
    }
}
