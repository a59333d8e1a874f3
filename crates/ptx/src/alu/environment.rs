//! The floating-point mode of the thread that runs a kernel.
//!
//! The interpreter's arithmetic needs the CPU to round to nearest and to keep subnormals.
//! A library that was built with `-ffast-math`, or an audio engine, may have set it otherwise.

use std::marker::PhantomData;

/// Keeps the thread in the default floating-point mode, and restores its own mode when dropped.
#[derive(Debug)]
pub(crate) struct DefaultFloatMode {
    saved: control::Word,
    /// The mode belongs to the thread.
    _not_send: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    pub(crate) fn enter() -> Self {
        Self {
            saved: control::swap(control::DEFAULT),
            _not_send: PhantomData,
        }
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        control::swap(self.saved);
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod control {
    pub(in crate::alu) type Word = u32;

    /// The MXCSR register with every exception masked, and nothing else set.
    pub(in crate::alu) const DEFAULT: Word = 0x1f80;

    pub(in crate::alu) fn swap(new: Word) -> Word {
        let mut old = 0;
        // SAFETY: The instructions touch only these two words and MXCSR, which is given the mode
        // that Rust assumes, or the one that the thread came with.
        unsafe {
            std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const new, options(nostack));
        }
        old
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    pub(super) type Word = u64;

    /// The FPCR register with nothing set.
    pub(super) const DEFAULT: Word = 0;

    pub(super) fn swap(new: Word) -> Word {
        let old;
        // SAFETY: The instructions touch only FPCR, which is given the mode that Rust assumes, or
        // the one that the thread came with.
        unsafe {
            std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) new, options(nostack));
        }
        old
    }
}

/// On other CPUs the mode is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub(super) type Word = ();

    pub(super) const DEFAULT: Word = ();

    pub(super) fn swap((): Word) -> Word {}
}
