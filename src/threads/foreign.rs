//! Running code that is not ours: callbacks, Rust kernels, wakers and destructors.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static EPOCH: Cell<u64> = const { Cell::new(0) };
}

/// Runs `code`, and turns a panic into its message.
pub(crate) fn foreign<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    super::sync::assert_unlocked("foreign code");
    let result = caught(code);
    EPOCH.set(EPOCH.get() + 1);
    result
}

/// Like [`foreign`], for code that leaves the thread's driver state alone.
pub(crate) fn caught<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        let message = match (
            payload.downcast_ref::<&str>(),
            payload.downcast_ref::<String>(),
        ) {
            (Some(text), _) => (*text).to_owned(),
            (_, Some(text)) => text.clone(),
            _ => "a panic with no message".to_owned(),
        };
        // The payload's own destructor may panic too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        message
    })
}

/// Changes whenever foreign code has run on this thread, which may have altered the thread's
/// driver state, such as the current CUDA context.
pub(crate) fn epoch() -> u64 {
    EPOCH.get()
}
