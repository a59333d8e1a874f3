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
/// From one guard of a [`Slab`] to the next. It is a whole number of pages: 4 KiB ones on x86-64,
/// and up to 64 KiB ones elsewhere.
const STRIDE: usize = match cfg!(target_arch = "x86_64") {
    true => GUARD_BYTES + STACK_BYTES,
    false => GUARD_BYTES + STACK_BYTES.next_multiple_of(GUARD_BYTES),
};

/// Linux's `MADV_GUARD_INSTALL`, which came with 6.13. It makes a guard without splitting a mapping.
#[cfg(target_os = "linux")]
const INSTALL_GUARD: libc::c_int = 102;

/// Zeroed memory, of which only the touched pages cost anything.
#[derive(Debug)]
struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: the mapping is owned, and belongs to no thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(len: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // With huge pages, the top of each stack would make all of it resident.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the new mapping, and the advice leaves its contents alone.
        unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE)
        };
        let start = start.cast();
        Ok(Self { start, len })
    }

    /// Makes a guard at `offset` by splitting the mapping, which fails at the limit on mappings.
    fn split_off_guard(&mut self, offset: usize) -> io::Result<()> {
        let guard = self.guard_at(offset);
        // SAFETY: the range lies within the mapping, and nothing uses it.
        match unsafe { libc::mprotect(guard, GUARD_BYTES, libc::PROT_NONE) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Makes a guard at `offset` that costs no mapping, and says whether the system can.
    #[cfg(target_os = "linux")]
    fn install_guard(&mut self, offset: usize) -> bool {
        // SAFETY: the range lies within the mapping, and nothing uses it.
        unsafe { libc::madvise(self.guard_at(offset), GUARD_BYTES, INSTALL_GUARD) == 0 }
    }

    #[cfg(not(target_os = "linux"))]
    fn install_guard(&mut self, _offset: usize) -> bool {
        false
    }

    fn guard_at(&self, offset: usize) -> *mut libc::c_void {
        assert!(offset + GUARD_BYTES <= self.len);
        self.start.wrapping_add(offset).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no fiber runs while its owner is being dropped.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}

/// Zeroed memory with a guard below it.
#[derive(Debug)]
pub(super) struct Guarded(Mapping);

impl Guarded {
    pub(super) fn stack() -> io::Result<Self> {
        Self::new(STACK_BYTES)
    }

    pub(super) fn new(len: usize) -> io::Result<Self> {
        let mut mapping = Mapping::new(GUARD_BYTES + len)?;
        mapping.split_off_guard(0)?;
        Ok(Self(mapping))
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.0.start.wrapping_add(GUARD_BYTES)
    }

    /// The stack pointer with which a fiber enters a function, if this is a stack.
    pub(super) fn entry_pointer(&self) -> *mut u8 {
        entry_pointer(self.0.start, 0)
    }
}

/// Stacks in one mapping, so that one call reserves them all. Each gets its guard on first use.
#[derive(Debug)]
pub(super) struct Slab {
    mapping: Mapping,
    /// How many stacks have been used.
    used: usize,
    /// Whether guards may take mappings, on a system that has no other kind. If they may not, or the
    /// process has no mappings left, the stacks go without: that is better than not to run.
    may_split: bool,
}

impl Slab {
    pub(super) fn new(count: usize, may_split: bool) -> io::Result<Self> {
        Ok(Self {
            mapping: Mapping::new(count * STRIDE)?,
            used: 0,
            may_split,
        })
    }

    pub(super) fn capacity(&self) -> usize {
        self.mapping.len / STRIDE
    }

    /// The stack pointers with which fibers enter a function on the first `count` stacks.
    pub(super) fn take(&mut self, count: usize) -> impl Iterator<Item = *mut u8> {
        for offset in (self.used..count).map(|nth| nth * STRIDE) {
            if !self.mapping.install_guard(offset) && self.may_split {
                self.may_split = self.mapping.split_off_guard(offset).is_ok();
            }
        }
        self.used = self.used.max(count);
        let start = self.mapping.start;
        (0..count).map(move |nth| entry_pointer(start.wrapping_add(nth * STRIDE), nth + 1))
    }
}

/// The first stack pointer of the `nth` fiber of a block, whose stack lies above `guard`.
fn entry_pointer(guard: *mut u8, nth: usize) -> *mut u8 {
    // Were all stacks to start at one offset in a page, they would share one set of the cache.
    let stagger = nth % 21 * 192;
    // On x86-64 a function expects a return address to have been pushed.
    let reserved = if cfg!(target_arch = "x86_64") { 8 } else { 16 };
    guard.wrapping_add(GUARD_BYTES + STACK_BYTES - stagger - reserved)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn each_stack_has_a_guard_below_it() {
        let (_reader, writer) = io::pipe().unwrap();
        // SAFETY: the system checks the address, and reports a bad one instead of faulting.
        let readable = |at: *mut u8| unsafe { libc::write(writer.as_raw_fd(), at.cast(), 1) } == 1;
        let (stack, mut slab) = (Guarded::stack().unwrap(), Slab::new(3, true).unwrap());
        assert_eq!(slab.take(1).count(), 1);
        let guards = [0, 1, 2].map(|nth| slab.mapping.start.wrapping_add(nth * STRIDE));
        let stacks = guards.into_iter().zip(slab.take(3));
        for (guard, top) in stacks.chain([(stack.0.start, stack.entry_pointer())]) {
            assert!(readable(guard.wrapping_add(GUARD_BYTES)) && readable(top));
            assert!(!readable(guard) && !readable(guard.wrapping_add(GUARD_BYTES - 1)));
        }
    }
}
