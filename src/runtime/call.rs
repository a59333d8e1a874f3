//! Running a stream's callbacks.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{AbortRegistration, Abortable, BoxFuture};
use tokio::runtime::Handle;

use super::callback_scope::{self, Position};
use super::dispatcher::StreamRef;
use super::op::{Op, Runtime};
use super::ops::Work;
use super::step_loop::pass_on;
use crate::scheduler::{Calls, Ops, Outcome, Report, Schedulable};
use crate::threads::{self, prefetch};
use crate::types::error::{Error, ErrorKind, Result};

/// Runs `calls`. An async callback takes the role of submitter along to its task, and gives `None`.
pub(super) fn call(stream: &StreamRef, calls: Calls<Runtime>) -> Option<Outcome<Runtime>> {
    let Calls {
        mut ops,
        first,
        abort,
    } = calls;
    if ops.len() > 1 {
        ops.iter().for_each(|op| op.prefetch());
        let replies = ops.iter().filter_map(|op| op.reply.as_ref());
        replies.for_each(|reply| prefetch::shared(&reply.0));
        if !ops.iter().all(Op::is_unwatched_callback) {
            return Some(Outcome::finished(ops, 0, None));
        }
    }
    let (mut begun, mut error) = (0, None);
    while begun < ops.len() && error.is_none() && !stream.timeline.has_failed() {
        // The future of the one before is gone, and this one may wait for its value to be dropped.
        let before = ops[..begun].last().and_then(|op| op.reply.as_ref());
        before.inspect(|reply| reply.0.discard());
        let (op, at) = (
            &mut ops[begun],
            (stream.timeline.address, first + begun as u64),
        );
        if let Some(trace) = &mut op.trace {
            trace.begin(stream.device());
        }
        let Work::Callback(callback) = &mut op.work else {
            let abort = abort.expect("only an async callback is left, and it can be aborted");
            Task::spawn(stream, (ops, at), abort);
            return None;
        };
        let outcome = callback_scope::run(at, stream.device(), &mut **callback);
        (begun, error) = (begun + 1, outcome.flatten().err());
    }
    Some(Outcome::finished(ops, begun, error))
}

/// An async callback that has begun. Dropping the task reports to the scheduler, so that happens
/// also if the runtime shuts down, and only after the user's future has been dropped.
struct Task {
    stream: StreamRef,
    ops: Ops<Runtime>,
    at: Position,
    future: Option<Abortable<BoxFuture<'static, Result<()>>>>,
    outcome: Option<Result<()>>,
}

impl Task {
    fn spawn(
        stream: &StreamRef,
        (mut ops, at): (Ops<Runtime>, Position),
        abort: AbortRegistration,
    ) {
        let Work::AsyncCallback(callback) = std::mem::replace(&mut ops[0].work, Work::Marker)
        else {
            unreachable!("the scheduler has only callbacks called")
        };
        let mut task = Self {
            stream: stream.clone(),
            ops,
            at,
            future: Some(Abortable::new(callback.future, abort)),
            outcome: None,
        };
        let task = poll_fn(move |cx| task.poll(cx));
        // An executor that is itself a task keeps the callback within its runtime's time.
        match callback.runtime.or_else(|| Handle::try_current().ok()) {
            Some(runtime) => drop(runtime.spawn(task)),
            None => threads::spawn(|| futures::executor::block_on(task)),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(future) = &mut self.future {
            let device = self.stream.device();
            let polled = callback_scope::run(self.at, device, || Pin::new(future).poll(cx));
            self.outcome = Some(match polled {
                Ok(Poll::Pending) => return Poll::Pending,
                Ok(Poll::Ready(Ok(outcome))) => outcome,
                Ok(Poll::Ready(Err(_aborted))) => Err(device.cancelled()),
                Err(panicked) => Err(panicked),
            });
        }
        Poll::Ready(())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let device = self.stream.device();
        let dropped = callback_scope::run(self.at, device, || drop(self.future.take()));
        let outcome = self.outcome.take().unwrap_or_else(|| {
            let message = format!("async callback on {device}: its runtime has shut down");
            Err(Error::new(ErrorKind::Shutdown, message))
        });
        let ops = std::mem::take(&mut self.ops);
        let outcome = Outcome::finished(ops, 1, outcome.and(dropped).err());
        pass_on(&self.stream, Report::Ran(outcome));
    }
}
