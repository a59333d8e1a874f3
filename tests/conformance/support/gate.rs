//! Holds a stream until the test lets it go.

use stream_executor::{Completion, Error, Result, Stream};
use tokio::sync::oneshot;

/// A callback that waits on a channel. Dropping the gate opens it.
pub(crate) struct Gate {
    verdict: oneshot::Sender<Result<()>>,
    entered: oneshot::Receiver<()>,
    callback: Completion<()>,
}

impl Gate {
    /// Holds `stream` with an async callback, which `cancel` aborts.
    pub(crate) fn on(stream: &Stream) -> Result<Self> {
        Self::new(|enter, verdict| {
            stream.then_try_async_callback(move || async move {
                enter.send(()).ok();
                verdict.await.unwrap_or(Ok(()))
            })
        })
    }

    /// Holds `stream` with a callback that blocks its thread, which nothing can interrupt.
    pub(crate) fn blocking(stream: &Stream) -> Result<Self> {
        Self::new(|enter, verdict| {
            stream.then_try_host_callback(move || {
                enter.send(()).ok();
                futures::executor::block_on(verdict).unwrap_or(Ok(()))
            })
        })
    }

    fn new(
        queue: impl FnOnce(oneshot::Sender<()>, oneshot::Receiver<Result<()>>) -> Result<Completion<()>>,
    ) -> Result<Self> {
        let (enter, entered) = oneshot::channel();
        let (verdict, awaited) = oneshot::channel();
        Ok(Self {
            verdict,
            entered,
            callback: queue(enter, awaited)?,
        })
    }

    /// Waits until the stream has reached the gate.
    pub(crate) async fn reached(mut self) -> Self {
        let entered = (&mut self.entered).await;
        entered.expect("the gate's callback runs");
        self
    }

    /// Lets the stream go on. Gives the callback's own future.
    pub(crate) fn open(self) -> Completion<()> {
        self.callback
    }

    /// Makes the callback return an error with `message`, which fails the stream.
    pub(crate) fn fail(self, message: &str) -> Completion<()> {
        self.verdict.send(Err(Error::other(message))).ok();
        self.callback
    }
}
