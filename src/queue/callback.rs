//! Running callbacks, and noticing when one awaits its own stream.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::{AbortRegistration, Abortable, BoxFuture};
use tokio::runtime::Handle;

use super::device::DeviceCore;
use super::progress::StreamKey;
use crate::threads::sync::local;
use crate::threads::{self, foreign};
use crate::types::error::{Error, ErrorKind, Result};

/// A callback's stream, and its number there.
pub(super) type Position = (StreamKey, u64);

local! {
    /// The callback that this thread is running or polling.
    static CURRENT: Cell<Option<Position>> = const { Cell::new(None) };
}

pub(crate) fn in_callback() -> bool {
    CURRENT.get().is_some()
}

pub(super) fn current_stream() -> Option<StreamKey> {
    CURRENT.get().map(|(stream, _)| stream)
}

/// Whether the first `count` operations of `stream` include the callback that is running here.
pub(super) fn is_behind_current(stream: StreamKey, count: u64) -> bool {
    CURRENT
        .get()
        .is_some_and(|(own, number)| own == stream && number < count)
}

pub(super) fn own_stream_error() -> Error {
    Error::invalid("a callback awaited its own stream, which cannot go on until the callback ends")
}

/// Runs a callback, or one poll of one. A panic becomes an error.
pub(super) fn run<T>(at: Position, device: &DeviceCore, code: impl FnOnce() -> T) -> Result<T> {
    let outer = CURRENT.replace(Some(at));
    let result = foreign(code);
    CURRENT.set(outer);
    result.map_err(|message| {
        Error::new(
            ErrorKind::Callback,
            format!("callback on {device}: it panicked: {message}"),
        )
    })
}

/// An async callback on its way to a runtime. `report` is called exactly once, also if the runtime
/// drops the task, and only after the user's future has been dropped.
pub(super) struct Task<R: FnOnce(Result<()>)> {
    future: Option<Abortable<BoxFuture<'static, Result<()>>>>,
    at: Position,
    device: Arc<DeviceCore>,
    outcome: Option<Result<()>>,
    report: Option<R>,
}

impl<R: FnOnce(Result<()>) + Send + 'static> Task<R> {
    pub(super) fn new(
        future: BoxFuture<'static, Result<()>>,
        abort: AbortRegistration,
        at: Position,
        device: Arc<DeviceCore>,
        report: R,
    ) -> Self {
        let future = Some(Abortable::new(future, abort));
        Self {
            future,
            at,
            device,
            outcome: None,
            report: Some(report),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(future) = &mut self.future {
            self.outcome = Some(
                match run(self.at, &self.device, || Pin::new(future).poll(cx)) {
                    Ok(Poll::Pending) => return Poll::Pending,
                    Ok(Poll::Ready(Ok(outcome))) => outcome,
                    Ok(Poll::Ready(Err(_aborted))) => Err(self.device.cancelled()),
                    Err(panicked) => Err(panicked),
                },
            );
        }
        Poll::Ready(())
    }

    pub(super) fn spawn(mut self, runtime: Option<Handle>) {
        let task = poll_fn(move |cx| self.poll(cx));
        match runtime {
            Some(runtime) => drop(runtime.spawn(task)),
            None => threads::spawn(|| futures::executor::block_on(task)),
        }
    }
}

impl<R: FnOnce(Result<()>)> Drop for Task<R> {
    fn drop(&mut self) {
        let device = self.device.as_ref();
        let dropped = run(self.at, device, || drop(self.future.take()));
        let outcome = self.outcome.take().unwrap_or_else(|| {
            let message = format!("async callback on {device}: its runtime has shut down");
            Err(Error::new(ErrorKind::Shutdown, message))
        });
        if let Some(report) = self.report.take() {
            report(outcome.and(dropped));
        }
    }
}
