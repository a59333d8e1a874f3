//! A native queue and its fences, with what it takes to foresee when a fence is reached.

use std::sync::Arc;
use std::time::Instant;

use crate::backend::{Fence, NativeQueue};
use crate::threads::sync::now;
use crate::types::error::Result;

pub(super) struct Queue {
    pub(super) native: Box<dyn NativeQueue>,
    /// A hash of the work that has been submitted since the last fence.
    work: u64,
}

#[derive(Clone)]
pub(super) struct QueuedFence {
    pub(super) fence: Arc<dyn Fence>,
    /// A hash of the work between it and the fence before.
    pub(super) work: u64,
    pub(super) queued_at: Instant,
}

impl Queue {
    pub(super) fn new(native: Box<dyn NativeQueue>) -> Self {
        Self { native, work: 0 }
    }

    /// Adds work that has been submitted, by what its time depends on.
    pub(super) fn note(&mut self, traits: [u64; 2]) {
        // The multiplier is 2^64 over the golden ratio, which spreads the input over the high bits.
        let mix = |hash: u64, next: u64| {
            (hash.rotate_left(32) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        self.work = traits.into_iter().fold(self.work, mix);
    }

    /// As [`NativeQueue::fence`].
    pub(super) fn fence(&mut self) -> Result<Option<QueuedFence>> {
        let work = std::mem::take(&mut self.work);
        Ok(self.native.fence()?.map(|fence| QueuedFence {
            fence,
            work: work ^ work >> 32,
            queued_at: now(),
        }))
    }
}
