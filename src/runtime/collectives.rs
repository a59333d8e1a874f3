//! Handing a stream's collectives to their communicator, and taking its reports.

use std::sync::Arc;

use super::dispatcher::StreamRef;
use super::op::Runtime;
use super::ops::{Concluding, Ticket};
use crate::scheduler::{Calls, Class, Outcome};
use crate::types::error::{Error, Result};

pub(super) fn are_collectives(calls: &Calls<Runtime>) -> bool {
    calls.ops[0].header.class() == Class::Collective
}

/// Begins the collectives in `calls`. One that `admit` refuses fails when its turn comes.
pub(super) fn begin(
    stream: &StreamRef,
    Calls { mut ops, first, .. }: Calls<Runtime>,
    admit: impl Fn() -> Result<()>,
) -> Outcome<Runtime> {
    let shared: Arc<dyn Concluding> = Arc::new(stream.clone());
    for (count, op) in (first + 1..).zip(&mut ops) {
        if let Some(trace) = &mut op.trace {
            trace.begin(stream.device());
        }
        let admitted = (stream.device().check())
            .and_then(|()| op.check_quarantine())
            .and_then(|()| admit());
        let collective = op.work.as_collective().expect("collectives come alone");
        let stream = shared.clone();
        collective.begin(Ticket { stream, count }, admitted);
    }
    Outcome::reported(ops)
}

impl Concluding for StreamRef {
    fn fail(&self, count: u64, cause: Error) {
        let address = self.timeline.address;
        (self.dispatcher).with(|scheduler| scheduler.fail_collective(address, count - 1, cause));
    }

    fn conclude(&self, count: u64) {
        let address = self.timeline.address;
        (self.dispatcher).with(|scheduler| scheduler.conclude(address, count));
    }
}
