//! Tying a stream's work to the scope that wants it.

use std::fmt;

use super::Stream;
use crate::runtime::ops::Kept;

/// [Cancels](Stream::cancel) a stream when it is dropped, unless it is [disarmed](Self::disarm).
///
/// Dropping a future cancels nothing by itself. An async function that holds this guard gives up its
/// queued work when it is dropped: on a timeout, an aborted task, or a client that leaves.
///
/// ```
/// use stream_executor::{Device, ErrorKind};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let stream = Device::open("host").await?.stream();
/// let request = async {
///     let guard = stream.cancel_on_drop();
///     stream.then_do_async_callback(std::future::pending::<()>)?.await?;
///     guard.disarm();
///     stream_executor::Result::<()>::Ok(())
/// };
/// let limit = std::time::Duration::from_millis(1);
/// assert!(tokio::time::timeout(limit, request).await.is_err());
/// assert_eq!(stream.synchronize().await.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok(()) }
/// ```
#[must_use = "the stream is cancelled as soon as the guard is dropped"]
pub struct CancelOnDrop {
    stream: Stream,
    is_armed: bool,
    kept: Option<Kept>,
}

impl CancelOnDrop {
    /// Makes the guard hold `value`. When the guard ends, disarmed or not, the stream
    /// [keeps](Stream::keep) `value` until its work has ended. A permit thus also covers a kernel
    /// that has started and outlasts the cancel.
    pub fn keeping(mut self, value: impl Send + 'static) -> Self {
        self.kept.get_or_insert_default().push(value);
        self
    }

    /// Ends the guard, and leaves the stream as it is. A stream that is to be used again needs this
    /// even if all its work is done, since a cancel fails it for good.
    pub fn disarm(mut self) {
        self.is_armed = false;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.is_armed {
            self.stream.cancel();
        }
        if let Some(kept) = self.kept.take() {
            self.stream.keep(kept);
        }
    }
}

impl fmt::Debug for CancelOnDrop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelOnDrop").field(&self.stream).finish()
    }
}

impl Stream {
    /// Returns a guard that [cancels](Self::cancel) this stream when it is dropped, with all the
    /// work that is queued by then. Bind the guard to a name: `let _ = ..` drops it at once.
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop {
            stream: self.clone(),
            is_armed: true,
            kept: None,
        }
    }
}
