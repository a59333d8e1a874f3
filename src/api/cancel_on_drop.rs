//! Tying a stream's work to the scope that wants it.

use super::stream::Stream;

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
#[derive(Debug)]
#[must_use = "the stream is cancelled as soon as the guard is dropped"]
pub struct CancelOnDrop(Option<Stream>);

impl CancelOnDrop {
    /// Ends the guard, and leaves the stream as it is. A stream that is to be used again needs this
    /// even if all its work is done, since a cancel fails it for good.
    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some(stream) = &self.0 {
            stream.cancel();
        }
    }
}

impl Stream {
    /// A guard that [cancels](Self::cancel) this stream when it is dropped, with all the work that
    /// is queued by then. Bind it to a name: `let _ = ..` drops it at once.
    pub fn cancel_on_drop(&self) -> CancelOnDrop {
        CancelOnDrop(Some(self.clone()))
    }
}
