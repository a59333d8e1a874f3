//! The future of queued work.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::OpFuture;
use crate::types::error::Result;

/// The result of an operation that is already queued. It can be awaited on any executor.
///
/// # Cancel safety
/// The work runs whether or not this is polled. Dropping or forgetting it discards the result and
/// cancels nothing; [`Stream::cancel`](crate::Stream::cancel) does that. To keep it past a timeout,
/// await `&mut completion`.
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
