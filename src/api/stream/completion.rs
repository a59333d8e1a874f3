//! The future of queued work.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::OpFuture;
use crate::types::error::Result;

/// The result of an operation that is already queued. It can be awaited on any executor.
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let stream = stream_executor::Device::open("host").await?.stream();
/// let (sender, receiver) = tokio::sync::oneshot::channel();
/// let mut completion = stream.then_do_async_callback(|| receiver)?;
/// assert!(tokio::time::timeout(Duration::from_millis(1), &mut completion).await.is_err());
///
/// // The timeout has cancelled nothing.
/// sender.send(42).unwrap();
/// assert_eq!(completion.await?, Ok(42));
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// The work runs whether or not this future is polled. Dropping or forgetting the future discards
/// the result and cancels nothing; use [`Stream::cancel`](crate::Stream::cancel) to cancel. To keep
/// the future past a timeout, await `&mut completion`.
pub struct Completion<T>(pub(crate) OpFuture<T>);

impl<T> Future for Completion<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.poll(cx)
    }
}

impl<T> fmt::Debug for Completion<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
