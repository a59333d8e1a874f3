//! Running a stream's callbacks.

use super::dispatcher::StreamRef;
use super::op::{Op, Runtime};
use super::ops::Work;
use super::{callback_scope, task};
use crate::scheduler::{Batch, Outcome, Schedulable};
use crate::threads::prefetch;

/// Runs the callbacks of `batch`. An async callback takes the role of submitter along to its task, and gives `None`.
pub(super) fn call(
    stream: &StreamRef,
    mut batch: Box<Batch<Runtime>>,
) -> Option<Box<Batch<Runtime>>> {
    let (first, ops) = (batch.first, &mut batch.ops);
    if ops.len() > 1 {
        ops.iter().for_each(|op| op.prefetch());
        let replies = ops.iter().filter_map(|op| op.reply.as_ref());
        replies.for_each(|reply| prefetch::shared(&reply.0));
        if !ops.iter().all(Op::is_unwatched_callback) {
            return Some(batch);
        }
    }
    let (mut begun, mut error) = (0, None);
    while begun < ops.len() && error.is_none() && !stream.timeline.has_failed() {
        // The future of the one before is gone, and this one may wait for its value to be dropped.
        let before = ops[..begun].last().and_then(|op| op.reply.as_ref());
        if let Some(reply) = before {
            let _scope = callback_scope::enter(Some((stream.timeline.address, 0)));
            reply.0.discard();
        }
        let (op, at) = (
            &mut ops[begun],
            (stream.timeline.address, first + begun as u64),
        );
        if let Some(trace) = &mut op.trace {
            trace.begin(stream.device());
        }
        let Work::Callback(callback) = &mut op.work else {
            task::spawn(stream, batch);
            return None;
        };
        let _entered = op.trace.as_ref().map(|trace| trace.enter());
        let outcome = callback_scope::run(at, stream.device(), &mut **callback);
        (begun, error) = (begun + 1, outcome.flatten().err());
    }
    batch.outcome = Outcome::finished(begun, error);
    Some(batch)
}
