//! A point in a stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::runtime::{self, Dependency, OpFuture};
use crate::types::error::Result;

/// The work that a stream had queued when [`record`](crate::Stream::record) was called.
///
/// Await it, or have a stream of any device [`wait`](crate::Stream::wait) for it, any number of
/// times. It fails if any of that work does. Once it has resolved, each clone of it, and each earlier
/// event of its stream, is ready at its first poll.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let (first, second) = (device.stream(), device.stream());
/// let (sender, receiver) = std::sync::mpsc::channel();
/// first.then_do_host_callback(move || sender.send("sent"))?;
/// let event = first.record()?;
///
/// second.wait(&event)?;
/// let received = second.then_do_host_callback(move || receiver.try_recv())?;
/// event.await?;
/// assert_eq!(received.await?, Ok("sent"));
/// # Ok(()) }
/// ```
///
/// # Cancel safety
/// Dropping it has no effect.
pub struct Event {
    pub(crate) dependency: Dependency,
    future: Option<OpFuture<()>>,
}

impl Event {
    pub(crate) fn new(dependency: Dependency) -> Self {
        Self {
            dependency,
            future: None,
        }
    }

    /// Returns whether the event's work has ended, well or badly. It asks no driver and does not
    /// wait. Await the event to learn the outcome.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let (sender, receiver) = tokio::sync::oneshot::channel();
    /// stream.then_do_async_callback(|| receiver)?;
    /// let event = stream.record()?;
    /// assert!(!event.is_done());
    ///
    /// sender.send(()).unwrap();
    /// event.clone().await?;
    /// assert!(event.is_done());
    /// # Ok(()) }
    /// ```
    #[doc(alias = "PollForStatus", alias = "cuEventQuery")]
    pub fn is_done(&self) -> bool {
        self.dependency.is_retired() || self.dependency.is_observed()
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self::new(self.dependency.clone())
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { dependency, future } = &mut *self;
        let outcome = future
            .get_or_insert_with(|| runtime::observe(dependency))
            .poll(cx);
        if outcome.is_ready() {
            *future = None;
        }
        outcome
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").finish_non_exhaustive()
    }
}
