//! Failing a communicator, and stopping its engine.

use std::time::Duration;

use super::state::{Call, Effect, NOTICE, Peer, Phase, Protocol};
use crate::collective::mesh::Urgency;
use crate::collective::message::{Failure, Note};
use crate::types::error::Error;

/// An engine that has not stopped in this time is given up, and the memory that it has is leaked.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

impl Protocol {
    /// Fails the communicator for something that this rank has done. Its own futures keep the kind of
    /// `cause`.
    pub(in crate::collective) fn fail_here(&mut self, what: &str, cause: &Error) {
        let failure = Failure::of_rank(self.rank, format_args!("{what}: {cause}"));
        let own = cause.clone().during(format!("rank {} {what}", self.rank));
        self.fail_with(own.blaming(Some(self.rank)), failure);
    }

    /// Notes that this rank's device is lost, which may be long after the communicator has failed.
    pub(in crate::collective) fn lose_device(&mut self, fault: &Error) {
        match self.failure {
            None => self.fail_here("has lost its device", fault),
            Some(_) => self.effects.push(Effect::Resign),
        }
    }

    pub(in crate::collective) fn fail(&mut self, failure: Failure) {
        self.fail_with(failure.error(), failure);
    }

    /// Fails every call with `error`, after telling the peers of `failure`. Only the first counts.
    pub(super) fn fail_with(&mut self, error: Error, failure: Failure) {
        if self.failure.is_some() {
            return;
        }
        self.tell(Urgency::Now, |_, peer| {
            Some(Note::Failed(failure.clone(), peer.dealings))
        });
        // The peers do not listen to a rank that has left, and their calls must go on.
        if error.rank() == Some(self.rank) && self.phase == Phase::Live {
            self.effects.push(Effect::Resign);
        }
        for call in &self.calls {
            let error = self.error_of(call, &error);
            self.effects.extend(match (&call.ticket, &call.answer) {
                (Some(ticket), _) => Some(Effect::Fail(ticket.clone(), error)),
                // One that has been skipped has its stream's error.
                (None, Some(answer)) if call.refusal.is_none() => {
                    Some(Effect::Answer(answer.clone(), error))
                }
                (None, _) => None,
            });
        }
        (self.culprit, self.failure) = (error.rank(), Some(error));
        self.effects.push(Effect::Changed);
        if matches!(self.phase, Phase::Live | Phase::Closing(_)) {
            self.phase = Phase::Closing(self.now + NOTICE);
        }
    }

    /// What `call` fails with, in a communicator that has failed with `error`.
    pub(super) fn error_of(&self, call: &Call, error: &Error) -> Error {
        let (name, rank, size) = (call.task.signature.name(), self.rank, self.peers.len());
        error
            .clone()
            .during(format!("{name} on rank {rank} of {size}"))
    }

    /// Goes on with a communicator that is no longer live, and gives when to look at it again.
    pub(super) fn wind_down(&mut self) -> Option<Duration> {
        if let Phase::Closing(until) = self.phase {
            let has_failed = self.failure.is_some();
            let needs_engine =
                |peer: &Peer| (has_failed || peer.is_busy) && peer.failed_after.is_none();
            let is_needed = self.present().any(|(_, peer)| needs_engine(peer));
            if is_needed && self.now < until {
                return Some(until);
            }
            self.effects.push(Effect::Stop);
            self.phase = Phase::Stopping(self.now + STOP_TIMEOUT);
        }
        if let Phase::Stopping(until) = self.phase {
            if self.now < until {
                return Some(until);
            }
            let in_engine = self.calls.range(self.finished..self.started);
            let fault = self.failure.iter().cycle();
            let leaks = in_engine
                .zip(fault)
                .map(|(call, fault)| Effect::Quarantine(call.task.clone(), fault.clone()));
            self.effects.extend(leaks);
            self.stopped();
        }
        None
    }

    /// Notes that the engine touches no memory any more.
    pub(in crate::collective) fn stopped(&mut self) {
        let calls = self.calls.drain(..);
        (self.effects).extend(calls.map(|call| Effect::Conclude(Some(call.task), call.ticket)));
        (self.announced, self.agreed, self.started, self.finished) = (0, 0, 0, 0);
        self.phase = Phase::Stopped;
        self.effects.push(Effect::Changed);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::collective::signature::Signature;
    use crate::collective::task::Task;
    use crate::types::error::ErrorKind;

    #[test]
    fn dropped_rank_resigns_only_while_it_has_a_call_left() {
        for has_call in [false, true] {
            let mut protocol = Protocol::new(0, 3);
            if has_call {
                let join = Arc::new(Task::bare(Signature::JOIN));
                protocol.add(join, None, Duration::MAX).unwrap();
                protocol.announce();
            }
            protocol.release(Duration::MAX);
            protocol.advance();
            protocol.lose_device(&Error::new(ErrorKind::DeviceLost, "lost"));
            let resigns = (protocol.effects.iter()).any(|it| matches!(it, Effect::Resign));
            assert_eq!(resigns, has_call);
        }
    }
}
