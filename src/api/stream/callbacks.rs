//! A stream's callbacks.

use futures::FutureExt;
use smallbox::smallbox;
use tokio::runtime::Handle;

use super::Stream;
use super::completion::Completion;
use crate::runtime::Oneshot;
use crate::runtime::ops::{AsyncCallback, Work};
use crate::types::error::Result;

impl Stream {
    /// Queues `callback` behind the work already in this stream. It runs on a worker thread.
    ///
    /// Later work waits until `callback` returns. The callback may block, and may use other
    /// streams, but must not wait for anything that depends on later work of this stream. Awaiting
    /// its own stream gives an error. If the callback panics, the stream fails with
    /// [`Callback`](crate::ErrorKind::Callback). If the stream fails first, the callback is dropped
    /// without being called.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let answer = stream.then_do_host_callback(|| 6 * 7)?;
    /// assert_eq!(answer.await?, 42);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    ///
    /// # Cancel safety
    /// Dropping the future discards the value; the callback still runs.
    #[doc(alias = "ThenDoHostCallback")]
    pub fn then_do_host_callback<T, F>(&self, callback: F) -> Result<Completion<T>>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.then_try_host_callback(|| Ok(callback()))
    }

    /// Like [`then_do_host_callback`](Self::then_do_host_callback), but an `Err` fails the stream.
    /// Wrap an error of your own with [`Error::other`](crate::Error::other).
    ///
    /// ```
    /// use stream_executor::{Error, ErrorKind};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let parsed = stream.then_try_host_callback(|| "x".parse::<u32>().map_err(Error::other))?;
    /// assert_eq!(parsed.await.unwrap_err().kind(), ErrorKind::Callback);
    /// assert!(stream.synchronize().await.is_err());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    #[doc(alias = "ThenDoHostCallbackWithStatus")]
    pub fn then_try_host_callback<T, F>(&self, callback: F) -> Result<Completion<T>>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let oneshot = Oneshot::empty();
        let mut once = Some((callback, oneshot.clone()));
        let work = || {
            Work::Callback(smallbox!(move || {
                once.take().map_or(Ok(()), |(callback, answer)| {
                    callback().map(|value| answer.put(value))
                })
            }))
        };
        self.enqueue("callback", work, &[], oneshot)
    }

    /// Queues `callback` behind the work already in this stream, and then its future, as a task of
    /// the Tokio runtime that this call is made on. Outside any runtime, a worker thread runs them.
    ///
    /// Later work waits until the future resolves, and no thread is held meanwhile. The rules of
    /// [`then_do_host_callback`](Self::then_do_host_callback) apply, except that the callback
    /// should not block. [`cancel`](Self::cancel) aborts the task. If its runtime shuts down first,
    /// the stream fails with [`Shutdown`](crate::ErrorKind::Shutdown).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let stream = stream_executor::Device::open("host").await?.stream();
    /// let (open, gate) = tokio::sync::oneshot::channel::<()>();
    /// stream.then_do_async_callback(|| gate)?;
    /// let behind = stream.then_do_host_callback(|| "through")?;
    /// drop(open);
    /// assert_eq!(behind.await?, "through");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    ///
    /// # Cancel safety
    /// Dropping the returned future discards the value; the callback still runs.
    pub fn then_do_async_callback<T, F, Fut>(&self, callback: F) -> Result<Completion<T>>
    where
        T: Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = T> + Send + 'static,
    {
        self.then_try_async_callback(|| callback().map(Ok))
    }

    /// Like [`then_do_async_callback`](Self::then_do_async_callback), but an `Err` fails the stream.
    ///
    /// # Errors
    /// As for [any operation](Self#errors).
    pub fn then_try_async_callback<T, F, Fut>(&self, callback: F) -> Result<Completion<T>>
    where
        T: Send + 'static,
        F: FnOnce() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        let oneshot = Oneshot::empty();
        let answer = oneshot.clone();
        let future = Box::pin(async move { callback().await.map(|value| answer.put(value)) });
        let work = || {
            Work::AsyncCallback(AsyncCallback {
                future,
                runtime: Handle::try_current().ok(),
                is_hold: false,
            })
        };
        self.enqueue("callback", work, &[], oneshot)
    }
}
