//! Guarded memory for fibers.

use std::io;
use std::ptr;

/// What a GPU thread may have of locals.
pub(super) const LOCAL_BYTES: usize = 512 << 10;
/// A checked module with a larger frame is refused. The extra is for spilled registers.
pub(super) const MAX_FRAME_BYTES: usize = LOCAL_BYTES + (8 << 10);
/// A checked kernel that goes deeper is stopped, once it has made the frame that does.
pub(super) const KERNEL_STACK_BYTES: usize = LOCAL_BYTES + (16 << 10);
/// The rest is for `printf`. Only touched pages cost memory. The odd count of pages spreads
/// neighbouring stacks over the sets of the TLB.
const STACK_BYTES: usize = KERNEL_STACK_BYTES + MAX_FRAME_BYTES + (116 << 10);
/// A whole number of pages on every system. Frames probe their pages, so none can step over it.
const GUARD_BYTES: usize = 64 << 10;

/// Zeroed memory with a guard below it.
#[derive(Debug)]
pub(super) struct Guarded {
    mapping: *mut u8,
    len: usize,
}

// SAFETY: the mapping is owned, and belongs to no thread.
unsafe impl Send for Guarded {}

impl Guarded {
    pub(super) fn stack() -> io::Result<Self> {
        Self::new(STACK_BYTES)
    }

    pub(super) fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapping = unsafe {
            libc::mmap(
                ptr::null_mut(),
                GUARD_BYTES + len,
                libc::PROT_NONE,
                flags,
                -1,
                0,
            )
        };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = Self {
            mapping: mapping.cast(),
            len,
        };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies within the mapping just made.
        match unsafe { libc::mprotect(memory.start().cast(), len, access) } {
            0 => Ok(memory),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.mapping.wrapping_add(GUARD_BYTES)
    }

    /// The stack pointer with which the `nth` fiber of a block enters a function.
    pub(super) fn entry_pointer(&self, nth: usize) -> *mut u8 {
        // Were all stacks to start at one offset in a page, they would share one set of the cache.
        let stagger = nth % 21 * 192;
        // On x86-64 a function expects a return address to have been pushed.
        let reserved = if cfg!(target_arch = "x86_64") { 8 } else { 16 };
        self.start().wrapping_add(self.len - stagger - reserved)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no fiber runs while its owner is being dropped.
        unsafe { libc::munmap(self.mapping.cast(), GUARD_BYTES + self.len) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn stack_has_a_guard_below_it() {
        let (_reader, writer) = io::pipe().unwrap();
        // SAFETY: the system checks the address, and reports a bad one instead of faulting.
        let readable = |at: *mut u8| unsafe { libc::write(writer.as_raw_fd(), at.cast(), 1) } == 1;
        let stack = Guarded::stack().unwrap();
        assert!(readable(stack.start()) && readable(stack.entry_pointer(0)));
        assert!(!readable(stack.start().wrapping_sub(1)));
        assert!(!readable(stack.start().wrapping_sub(GUARD_BYTES)));
    }
}
