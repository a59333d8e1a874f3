//! Running code that is not ours: callbacks, Rust kernels, wakers and destructors.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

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

/// Awaits `future` with a waker that never panics. Tokio's `Notify` wakes its waiters in a row, and
/// leaves those behind one that panics asleep.
pub(crate) async fn shielded<T>(future: impl Future<Output = T>) -> T {
    struct Shield(Waker);
    impl Wake for Shield {
        fn wake(self: Arc<Self>) {
            let _ = foreign(move || self.0.wake_by_ref());
        }
    }
    let mut future = pin!(future);
    let poll = |cx: &mut Context<'_>| {
        let waker = Waker::from(Arc::new(Shield(cx.waker().clone())));
        future.as_mut().poll(&mut Context::from_waker(&waker))
    };
    poll_fn(poll).await
}
