//! What a rank is told: by its caller, its streams, its peers and its engine.

use std::sync::Arc;
use std::time::Duration;

use super::state::{Call, Doom, Effect, Phase, Protocol};
use crate::collective::mesh::Urgency;
use crate::collective::message::{Failure, Fault, Note};
use crate::collective::task::Task;
use crate::runtime::Oneshot;
use crate::runtime::ops::Ticket;
use crate::types::error::{Error, Result};

/// The longest that a failure is put off.
const GRACE: Duration = Duration::from_millis(250);

/// Up to this many ranks, a caller's thread sends the announcement of a call that nothing is ahead of.
const MAX_TOLD_AT_ONCE: usize = 8;

impl Protocol {
    /// Adds a call, and gives its number. Before the next is added, it must be
    /// [announced](Self::announce) or [withdrawn](Self::withdraw).
    pub(in crate::collective) fn add(
        &mut self,
        task: Arc<Task>,
        answer: Option<Arc<Oneshot<()>>>,
        timeout: Duration,
    ) -> Result<u64> {
        let call = Call {
            task,
            answer,
            ticket: None,
            refusal: None,
            made: self.now,
            timeout,
            finished: Duration::ZERO,
        };
        if let Some(error) = &self.failure {
            return Err(self.error_of(&call, error));
        }
        self.calls.push_back(call);
        Ok(self.first + self.calls.len() as u64 - 1)
    }

    pub(in crate::collective) fn withdraw(&mut self) {
        self.calls.truncate(self.announced);
    }

    pub(in crate::collective) fn announce(&mut self) {
        let Some(call) = self
            .calls
            .get(self.announced)
            .filter(|_| self.failure.is_none())
        else {
            return;
        };
        let task = call.task.clone();
        let urgency = match self.announced == 0 && self.peers.len() <= MAX_TOLD_AT_ONCE {
            true => Urgency::Now,
            false => Urgency::Soon,
        };
        self.tell(urgency, |rank, peer| {
            let part = task.signature.part_for(rank)?;
            peer.is_owed_done = true;
            Some(Note::Call(part))
        });
        self.announced += 1;
    }

    /// Notes that a stream has come to the call `number`.
    pub(in crate::collective) fn begin(
        &mut self,
        number: u64,
        ticket: Ticket,
        admitted: Result<()>,
    ) {
        if let Some(error) = &self.failure {
            self.effects
                .push(Effect::Fail(ticket.clone(), error.clone()));
        }
        match self.call_mut(number) {
            Some(call) => (call.ticket, call.refusal) = (Some(ticket), admitted.err()),
            None => self.effects.push(Effect::Conclude(None, Some(ticket))),
        }
    }

    pub(in crate::collective) fn skip(&mut self, number: u64, cause: Error) {
        if let Some(call) = self.call_mut(number) {
            call.refusal.get_or_insert(cause);
        }
    }

    pub(in crate::collective) fn interrupt(&mut self, number: u64, cause: &Error) {
        if let Some(call) = self.call_mut(number) {
            let what = format!("has given up {}", call.task.signature);
            self.fail_here(&what, cause);
        }
    }

    /// Notes that every handle is gone. Calls that have been made go on.
    pub(in crate::collective) fn release(&mut self, linger: Duration) {
        self.linger = Some(linger);
    }

    pub(in crate::collective) fn hear(&mut self, from: usize, note: Note) {
        let peer = &mut self.peers[from];
        match note {
            Note::Call(call) if self.failure.is_none() => {
                peer.is_busy = true;
                self.matcher.hear(from, call);
            }
            Note::Done => peer.is_busy = false,
            Note::Leave => peer.is_gone = true,
            Note::Probe(number) if self.failure.is_none() && self.doom.is_none() => {
                let status = Note::Status(number, self.own_status());
                self.effects.push(Effect::Send(from, status, Urgency::Now));
            }
            Note::Status(number, status) if number == self.probe.number => {
                peer.status = Some(status)
            }
            Note::Failed(mut failure, dealings) if !peer.is_gone => {
                peer.failed_after = Some(dealings);
                // Two ranks that blamed each other would each go on alone, so the lower one prevails.
                if self.culprit == Some(from)
                    && failure.culprit == Some(self.rank)
                    && from < self.rank
                {
                    self.culprit = Some(self.rank);
                }
                failure
                    .culprit
                    .take_if(|culprit| *culprit >= self.peers.len());
                if self
                    .doom
                    .as_ref()
                    .is_none_or(|doom| doom.engine_error.is_some())
                {
                    // After an error of the engine's, no call will finish.
                    let at = self.doom.as_ref().map_or(self.now + GRACE, |_| self.now);
                    let engine_error = None;
                    self.doom = Some(Doom {
                        failure,
                        engine_error,
                        at,
                    });
                }
            }
            Note::Call(_)
            | Note::Probe(_)
            | Note::Status(..)
            | Note::Failed(..)
            | Note::Publish(..) => {}
        }
    }

    /// Notes that the link to `rank` has ended.
    pub(in crate::collective) fn lose(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        let has_died = !peer.is_gone && peer.is_busy && peer.failed_after.is_none();
        (peer.is_gone, peer.is_cut_off) = (true, true);
        if has_died && self.phase == Phase::Live {
            self.fail(Failure::of_rank(
                rank,
                "has died, or its connection has broken",
            ));
        }
    }

    /// Notes that `rank`, which may be this one, wants a new communicator.
    pub(in crate::collective) fn overtake(&mut self, rank: usize) {
        // A peer says why before it proposes, and that failure may have been put off.
        if rank == self.rank || self.doom.is_none() {
            let text = format!("rank {rank} has begun to shrink the communicator");
            let failure = self.doom.take().map(|doom| doom.failure);
            self.fail(failure.unwrap_or_else(|| Failure::new(Fault::RankFailed, None, text)));
        }
    }

    /// Notes that the engine has finished its oldest `count` calls.
    pub(in crate::collective) fn finished(&mut self, count: usize) {
        let end = self.started.min(self.finished + count);
        (self.calls.range_mut(self.finished..end)).for_each(|call| call.finished = self.now);
        self.finished = end;
    }

    /// Notes an error of the engine's. The likeliest cause is a peer's failure, so that gets time to
    /// become known.
    pub(in crate::collective) fn engine_failed(&mut self, error: Error) {
        let call = self
            .calls
            .get(self.finished)
            .map(|call| call.task.signature.name());
        let what = format!("has failed in {}", call.unwrap_or("its engine"));
        self.doom.get_or_insert(Doom {
            failure: Failure::of_rank(self.rank, format_args!("{what}: {error}")),
            engine_error: Some(error.during(format!("rank {} {what}", self.rank))),
            at: self.now + GRACE,
        });
    }
}
