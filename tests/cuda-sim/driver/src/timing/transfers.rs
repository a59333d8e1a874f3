//! Copies and fills. Each waits for its own stream, and for nothing else.
//!
//! A copy that moves bytes does so within its call. Calls come in an order in which their work could
//! run, so a chain of such copies carries its data.

use cuda_sim::code::{self, Code};

use super::streams::Stream;
use super::{Call, Nanos, costs};
use crate::pinned::was_ever_pinned as is_allocated;
use crate::state::Handle;

/// The longest asynchronous copy that moves its bytes. A longer one would overrun its call's cost.
const MAX_MOVED: usize = 16 << 10;

/// # Safety
/// Both addresses are those of `len` bytes of this process's memory.
unsafe fn move_bytes(to: u64, from: u64, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) }
}

impl Call {
    /// Gives the time at which the transfer finishes.
    fn time_transfer(self, stream: &Stream, len: usize) -> Nanos {
        let start = stream.finish().max(self.arrival(costs::TRANSFER));
        self.occupy(stream, start + self.scaled(costs::moving(len)))
    }

    fn queue_transfer(self, stream: Handle, len: usize) {
        self.in_order(&self.stream(stream), move |stream| {
            self.time_transfer(stream, len);
        });
    }

    /// A fill writes nothing.
    pub(crate) fn fill(self, len: usize, stream: Handle) -> Code {
        self.queue_transfer(stream, len);
        self.charge(costs::TRANSFER)
    }

    /// A copy between any two of device memory and pinned memory.
    pub(crate) fn copy(self, to: u64, from: u64, len: usize, stream: Handle) -> Code {
        // The variables of a module have addresses, but no pages.
        if len <= MAX_MOVED && is_allocated(to) && is_allocated(from) {
            // SAFETY: both are the model's pages, and long enough by the C caller's promise.
            unsafe { move_bytes(to, from, len) };
        }
        self.queue_transfer(stream, len);
        self.charge(costs::TRANSFER)
    }

    /// From pageable memory, it returns once the bytes are staged. The device takes them meanwhile.
    pub(crate) fn upload(self, to: u64, from: u64, len: usize, stream: Handle) -> Code {
        if is_allocated(from) || !is_allocated(to) {
            return self.copy(to, from, len, stream);
        }
        self.queue_transfer(stream, len);
        self.charge(costs::TRANSFER);
        // SAFETY: `to` is the model's pages and `from` the C caller's, who promises their length.
        unsafe { move_bytes(to, from, len) };
        let last_bytes = self.model.now() + self.scaled(costs::LATENCY);
        self.in_order(&self.stream(stream), move |stream| {
            self.occupy(stream, last_bytes);
        });
        code::SUCCESS
    }

    /// To pageable memory, it spins until the transfer has finished, and then copies the bytes out.
    pub(crate) fn download(self, to: u64, from: u64, len: usize, stream: Handle) -> Code {
        if is_allocated(to) {
            return self.copy(to, from, len, stream);
        }
        let stream = self.stream(stream);
        while stream.is_held() {
            std::hint::spin_loop();
        }
        self.model.spin_until(self.time_transfer(&stream, len));
        if is_allocated(from) {
            // SAFETY: `from` is the model's pages and `to` the C caller's, who promises their length.
            unsafe { move_bytes(to, from, len) };
        }
        code::SUCCESS
    }
}
