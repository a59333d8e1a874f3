//! Settling what has retired: letting go of what it holds, and resolving its futures.

use std::sync::atomic::Ordering::Relaxed;

use super::callback_scope;
use super::device::DeviceCore;
use super::op::{Op, Runtime};
use super::op_pool::OpPool;
use super::ops::Work;
use crate::scheduler::{Class, Retired, StreamTimeline};
use crate::threads::{caught, foreign};
use crate::types::error::{Error, ErrorKind, Result};

/// Empties `retired`, which is of the stream that has `timeline`, apart from its fences.
pub(super) fn settle(
    retired: &mut Retired<Runtime>,
    timeline: &StreamTimeline,
    device: &DeviceCore,
    op_pool: &OpPool,
) {
    // No future of the stream resolves until this thread goes on, so a destructor may await none.
    let _scope = callback_scope::enter(Some((timeline.address, 0)));
    if !retired.kept.is_empty() {
        (retired.kept.drain(..)).for_each(|value| drop(foreign(|| drop(value))));
    }
    // Operations share memory, so all are abandoned before any is released.
    let running = retired.ops.iter_mut().filter(|op| op.header.may_be_running);
    running.for_each(|op| op.abandon(device.runs_on.load(Relaxed)));
    for (count, mut op) in (retired.first + 1..).zip(retired.ops.drain(..)) {
        let outcome = release(&mut op, timeline.failure_within(count), device);
        if let Some(trace) = op.trace.take() {
            trace.finish(outcome.as_ref().err(), (device, timeline));
        }
        // A reply that stays in the box is freed by the thread that allocated it, far more cheaply.
        // After a failure, its value may be one that is being leaked.
        if let Some(reply) =
            (op.reply).take_if(|reply| outcome.is_err() || !reply.0.answer_in_place())
        {
            reply.resolve(outcome);
        }
        if matches!(op.work, Work::Marker) {
            op_pool.recycle(op);
        }
    }
    if retired.observers.is_empty() {
        return;
    }
    for (inherits, reply) in retired.observers.drain(..) {
        timeline.set_observed(retired.observed);
        reply.resolve(timeline.failure_within(inherits).map_or(Ok(()), Err));
    }
}

/// Fails the futures of `retired` ahead of settling it, which runs destructors that may never return.
pub(super) fn answer_failures(retired: &Retired<Runtime>, timeline: &StreamTimeline) {
    let counts = (retired.first + 1..).zip(&retired.ops);
    let ops = counts.filter_map(|(count, op)| Some((count, op.reply.as_ref()?)));
    let observers = retired
        .observers
        .iter()
        .map(|(count, reply)| (*count, reply));
    for (count, reply) in ops.chain(observers) {
        (timeline.failure_within(count).into_iter()).for_each(|cause| reply.0.answer(Err(cause)));
    }
}

/// Drops what `op` holds, after giving its value to its future if it has no `failure`. Gives the
/// outcome for that future.
fn release(op: &mut Op, failure: Option<Error>, device: &DeviceCore) -> Result<()> {
    // A user's code may change the thread's CUDA context, which must then be bound again. On a
    // synchronous backend even a command may own some, as a kernel that is a closure.
    let is_foreign = op.header.class() != Class::Command || device.backend.is_synchronous();
    let release = || {
        op.holds.clear();
        // SAFETY: an operation that has retired with no failure has run to its end.
        let delivered = (failure.is_none()).then(|| unsafe { op.work.deliver(device) });
        op.release();
        delivered.unwrap_or(Ok(()))
    };
    let released = if is_foreign {
        foreign(release)
    } else {
        caught(release)
    };
    failure.map_or(Ok(()), Err)?;
    released.map_err(|panic| {
        let message = format!("a destructor panicked: {panic}");
        Error::new(ErrorKind::Callback, message)
    })?
}
