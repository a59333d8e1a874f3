//! Handing a stream's collectives to their communicator, and taking its reports.

use std::sync::Arc;

use super::dispatcher::{Dispatcher, StreamRef};
use super::op::Runtime;
use super::ops::{Concluding, Ticket};
use crate::scheduler::{Address, Batch, Outcome};
use crate::types::error::{Error, Result};

/// Begins the collectives of `batch`. One that `admit` refuses fails when its turn comes.
pub(super) fn begin(
    stream: &StreamRef,
    batch: &mut Batch<Runtime>,
    admit: impl Fn() -> Result<()>,
) {
    for (count, op) in (batch.first + 1..).zip(&mut batch.ops) {
        if let Some(trace) = &mut op.trace {
            trace.begin(stream.device());
        }
        let admitted = (stream.device().check())
            .and_then(|()| op.check_quarantine())
            .and_then(|()| admit());
        let collective = op.work.as_collective().expect("collectives come alone");
        collective.begin(ticket(stream, count), admitted);
    }
    batch.outcome = Outcome::reported(batch.ops.len());
}

/// The ticket of the collective with which `stream` has had `count` operations.
pub(super) fn ticket(stream: &StreamRef, count: u64) -> Ticket {
    Ticket {
        device: stream.dispatcher.clone(),
        stream: stream.timeline.address,
        count,
    }
}

impl Concluding for Dispatcher {
    fn fail(self: Arc<Self>, stream: Address, count: u64, cause: Error) {
        self.with(|scheduler| scheduler.fail_collective(stream, count - 1, cause));
    }

    fn conclude(self: Arc<Self>, stream: Address, count: u64) {
        self.with(|scheduler| scheduler.conclude(stream, count));
    }
}
