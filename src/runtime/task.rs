//! An async callback that has begun.
//!
//! It runs as a task of the runtime that queued it, or with none as a job for each wake-up. A runtime
//! may stand still for good, and a cancel must end the callback all the same. So the runtime's task only
//! shares it, and a worker ends it if the runtime does not.

use std::future::{Pending, pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering::AcqRel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Abortable, BoxFuture};
use futures::task::AtomicWaker;
use tokio::runtime::Handle;

use super::callback_scope::{self, Position};
use super::dispatcher::StreamRef;
use super::op::Runtime;
use super::ops::Work;
use super::step_loop::pass_on;
use crate::scheduler::{Batch, Outcome, Report};
use crate::threads::{self, lock, timer};
use crate::types::error::{Error, ErrorKind, Result};

/// How long a runtime has to end a callback that is aborted, so that one which is being driven drops
/// the future itself.
const GRACE: Duration = Duration::from_millis(20);

/// Starts the callback that is alone in `batch`, and that takes the role of submitter along.
pub(super) fn spawn(stream: &StreamRef, mut batch: Box<Batch<Runtime>>) {
    let work = std::mem::replace(&mut batch.ops[0].work, Work::Marker);
    let (Work::AsyncCallback(callback), Some(abort)) = (work, batch.abort.take()) else {
        unreachable!("only an async callback is left, and it can be aborted")
    };
    let shared = Arc::new(Shared {
        callback: Mutex::new(None),
        // An executor that is itself a task keeps the callback within its runtime's time.
        runtime: callback.runtime.or_else(|| Handle::try_current().ok()),
        task: AtomicWaker::new(),
        is_queued: AtomicBool::new(false),
    });
    let (waker, mut abort) = (
        Waker::from(shared.clone()),
        Abortable::new(pending(), abort),
    );
    let mut slot = lock(&shared.callback);
    let is_aborted = abort
        .poll_unpin(&mut Context::from_waker(&waker))
        .is_ready();
    *slot = Some(Callback {
        stream: stream.clone(),
        at: (stream.timeline.address, batch.first),
        batch: Some(batch),
        future: Some(callback.future),
        abort,
        outcome: None,
    });
    drop(slot);
    if let Some(runtime) = &shared.runtime {
        let own = scopeguard::guard(shared.clone(), |shared| end(lock(&shared.callback)));
        drop(runtime.spawn(poll_fn(move |cx| {
            let shared: &Shared = &own;
            shared.task.register(cx.waker());
            poll(lock(&shared.callback), cx)
        })));
    }
    if is_aborted || shared.runtime.is_none() {
        waker.wake();
    }
}

/// It is woken by an abort, and with no runtime also by the callback's future.
struct Shared {
    /// Locked for each poll. `None` once it has ended.
    callback: Mutex<Option<Callback>>,
    runtime: Option<Handle>,
    /// The waker of the runtime's task.
    task: AtomicWaker,
    /// Whether a job is about to poll it.
    is_queued: AtomicBool,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        if self.runtime.is_some() {
            self.task.wake();
            timer::after(GRACE, move || {
                threads::spawn_brief(move || self.end_aborted())
            });
        } else if !self.is_queued.swap(true, AcqRel) {
            threads::spawn_brief(move || {
                self.is_queued.swap(false, AcqRel);
                let waker = Waker::from(self.clone());
                let _ = poll(lock(&self.callback), &mut Context::from_waker(&waker));
            });
        }
    }
}

impl Shared {
    fn end_aborted(&self) {
        // If it is locked, the runtime is polling it, and will poll it again.
        if let Ok(callback) = self.callback.try_lock() {
            // The future's destructor may need its runtime.
            let _inside = self.runtime.as_ref().map(Handle::enter);
            end(callback);
        }
    }
}

fn poll(mut slot: MutexGuard<'_, Option<Callback>>, cx: &mut Context<'_>) -> Poll<()> {
    let polled = slot
        .as_mut()
        .map_or(Poll::Ready(()), |callback| callback.poll(cx));
    polled.map(|()| end(slot))
}

fn end(mut slot: MutexGuard<'_, Option<Callback>>) {
    let callback = slot.take();
    drop(slot);
    drop(callback);
}

/// Dropping it reports to the scheduler, so that happens also if the runtime shuts down, and only after
/// the user's future has been dropped.
struct Callback {
    stream: StreamRef,
    /// Only `drop` takes it.
    batch: Option<Box<Batch<Runtime>>>,
    at: Position,
    future: Option<BoxFuture<'static, Result<()>>>,
    abort: Abortable<Pending<()>>,
    outcome: Option<Result<()>>,
}

impl Callback {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(future) = self.future.as_mut().filter(|_| !self.abort.is_aborted()) {
            let polled =
                callback_scope::run(self.at, self.stream.device(), || future.poll_unpin(cx));
            self.outcome = Some(match polled {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(outcome)) => outcome,
                Err(panicked) => Err(panicked),
            });
        }
        Poll::Ready(())
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        let device = self.stream.device();
        let dropped = callback_scope::run(self.at, device, || drop(self.future.take()));
        let outcome = self.outcome.take().unwrap_or_else(|| {
            if self.abort.is_aborted() {
                return Err(device.cancelled());
            }
            let message = format!("async callback on {device}: its runtime has shut down");
            Err(Error::new(ErrorKind::Shutdown, message))
        });
        if let Some(mut batch) = self.batch.take() {
            batch.outcome = Outcome::finished(1, outcome.and(dropped).err());
            pass_on(&self.stream, Report::Ran(batch));
        }
    }
}
