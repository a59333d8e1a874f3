//! Asking early for cache lines that another core wrote last.
//!
//! A round trip touches some twenty such lines on each side. One after another, as the code finds
//! them, they are most of its time; asked for together, they cost about as much as one.

use std::sync::Arc;

const LINE: usize = 64;

/// Starts to fetch, for writing, the lines that hold the `bytes` at `address`. Any address will do:
/// nothing is read, and nothing can fault.
#[inline]
pub(crate) fn lines(address: usize, bytes: usize) {
    for offset in (0..bytes).step_by(LINE) {
        let _line = address.wrapping_add(offset);
        // SAFETY: the instruction is only a hint, and every x86-64 processor accepts it.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
        // SAFETY: likewise.
        #[cfg(all(target_arch = "aarch64", not(miri)))]
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }
}

/// Starts to fetch the counts of `shared`, which come just before its value, and the value's start.
#[inline]
pub(crate) fn shared<T: ?Sized>(shared: &Arc<T>) {
    lines(Arc::as_ptr(shared).addr().wrapping_sub(16), 2 * LINE);
}

/// Starts to fetch the counts of `shared`, and all of its value.
#[inline]
pub(crate) fn whole<T>(shared: &Arc<T>) {
    let slack = LINE.saturating_sub(align_of::<T>().max(16));
    lines(
        Arc::as_ptr(shared).addr().wrapping_sub(16),
        16 + size_of::<T>() + slack,
    );
}

/// Like [`lines`], for lines that another core may go on reading.
#[inline]
pub(crate) fn to_read(address: usize, bytes: usize) {
    for offset in (0..bytes).step_by(LINE) {
        let _line = address.wrapping_add(offset);
        // SAFETY: the instruction is only a hint, and every x86-64 processor accepts it.
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        unsafe {
            std::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }
}
