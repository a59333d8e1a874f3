//! The native queue of Host, which runs each command to its end on the submitting thread.

use std::ptr::copy_nonoverlapping;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::program::HostFunction;
use crate::backend::{Command, Fence, NativeQueue, Timestamp, own};
use crate::types::error::Result;
use crate::types::region::Region;

/// A fill copies from its own start in pieces of about this size, which stay in the cache.
const FILL_PIECE: usize = 16 << 10;

pub(super) struct HostQueue {
    /// The device's flag that ends running kernels.
    pub(super) stop: Arc<AtomicBool>,
}

fn pointer(region: Region) -> *mut u8 {
    region.address() as *mut u8
}

impl NativeQueue for HostQueue {
    unsafe fn submit(&mut self, command: Command<'_>) -> Result<()> {
        // SAFETY: the caller promises live regions of matching lengths that nothing else touches.
        // The API refuses a copy that overlaps itself.
        unsafe {
            match command {
                Command::Launch {
                    function,
                    shape,
                    args,
                } => own::<HostFunction>(function).run(shape, args, &self.stop)?,
                Command::Copy { src, dst, .. } => src.copy_to(dst),
                Command::Fill {
                    pattern: &[byte],
                    dst,
                } => pointer(dst).write_bytes(byte, dst.len),
                Command::Fill { pattern, dst } => {
                    let start = pointer(dst);
                    copy_nonoverlapping(pattern.as_ptr(), start, pattern.len());
                    let (mut filled, mut piece) = (pattern.len(), pattern.len());
                    while filled < dst.len {
                        copy_nonoverlapping(start, start.add(filled), piece.min(dst.len - filled));
                        filled += piece;
                        if piece < FILL_PIECE {
                            piece = filled;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<Option<Arc<dyn Fence>>> {
        Ok(None)
    }

    fn timestamp(&mut self) -> Result<Box<dyn Timestamp>> {
        Ok(Box::new(Instant::now()))
    }
}

impl Timestamp for Instant {
    fn since(&self, start: &dyn Timestamp) -> Result<Duration> {
        Ok(self.duration_since(*own::<Self>(start)))
    }
}
