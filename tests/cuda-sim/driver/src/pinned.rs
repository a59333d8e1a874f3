//! Pinned host memory: real pages that the caller and the simulated devices share.
//!
//! The pages come from one reserved range and are never reused. So an address shows whether it
//! was ever pinned, and the host faults if it touches memory that it has freed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::violation::require;

const RESERVED: usize = 1 << 40;
/// At least a page on every Linux target.
const GRANULE: usize = 64 << 10;

fn base() -> usize {
    static BASE: OnceLock<usize> = OnceLock::new();
    // SAFETY: the kernel picks the address, so nothing is replaced.
    *BASE.get_or_init(|| unsafe { map(0, RESERVED, libc::PROT_NONE, 0) })
}

/// # Safety
/// With `MAP_FIXED`, nothing may still use the range.
unsafe fn map(address: usize, len: usize, protection: i32, flags: i32) -> usize {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: an anonymous mapping, which replaces only what the caller has given up.
    let mapped = unsafe { libc::mmap(address as *mut _, len, protection, flags, -1, 0) };
    require!(
        mapped != libc::MAP_FAILED,
        "mmap failed: {}",
        std::io::Error::last_os_error()
    );
    mapped as usize
}

/// Whether `address` is, or once was, in pinned memory.
pub(crate) fn was_ever_pinned(address: u64) -> bool {
    (base()..base() + RESERVED).contains(&(address as usize))
}

#[derive(Debug)]
pub(crate) struct Pages {
    address: usize,
    len: usize,
}

impl Pages {
    pub(crate) fn new(len: usize) -> Self {
        static USED: AtomicUsize = AtomicUsize::new(0);
        // One granule stays inaccessible after each allocation.
        let span = len.next_multiple_of(GRANULE) + GRANULE;
        let offset = USED.fetch_add(span, Ordering::Relaxed);
        require!(
            offset + span <= RESERVED,
            "over {RESERVED} bytes have been pinned in all"
        );
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: this part of the reserved range has not been handed out before.
        let address = unsafe { map(base() + offset, len, access, libc::MAP_FIXED) };
        Self { address, len }
    }

    pub(crate) fn address(&self) -> u64 {
        self.address as u64
    }

    /// The bytes of `range` alone: the host may be using the rest.
    pub(crate) fn bytes(&mut self, range: std::ops::Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is mapped while `self` lives, and the caller of the driver promises to
        // leave alone the bytes that pending work uses.
        unsafe {
            std::slice::from_raw_parts_mut((self.address + range.start) as *mut u8, range.len())
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are this value's, and it is going away.
        unsafe { map(self.address, self.len, libc::PROT_NONE, libc::MAP_FIXED) };
    }
}
