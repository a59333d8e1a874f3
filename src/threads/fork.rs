//! Refusing work in a forked child, which has none of its parent's workers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::types::error::{Error, ErrorKind, Result};

static IS_CHILD: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));

/// Has [`check`] fail in every child that this process forks from now on.
pub(super) fn watch() {
    extern "C" fn in_child() {
        IS_CHILD.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is allowed right after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Fails in a forked child. It comes before any lock, which a thread of the parent may have held.
#[inline]
pub(crate) fn check() -> Result<()> {
    const MESSAGE: &str = "this process was forked after stream-executor had started its threads, \
        which a child does not inherit; fork before opening a device, or start a new program";
    match IS_CHILD.load(Relaxed) {
        true => Err(Error::new(ErrorKind::Unsupported, MESSAGE)),
        false => Ok(()),
    }
}
