//! Moving calls on: from announced to agreed, started and concluded, or else to a failure.

use std::time::Duration;

use super::blame;
use super::matching::Verdict;
use super::state::{Effect, NOTICE, Peer, Phase, Protocol};
use crate::collective::mesh::Urgency;
use crate::collective::message::{Failure, Note, Status};

/// No peer aborts its engine within [`NOTICE`] of a time at which it knew of no failure. So a call that
/// ends this soon after such a time has true outputs. The rest is a margin for clocks that differ.
const TRUST: Duration = NOTICE.saturating_sub(Duration::from_millis(100));

/// The other ranks are asked for their status this long before a deadline, at most.
const PROBE_AHEAD: Duration = Duration::from_secs(1);

impl Protocol {
    /// Does all that the events so far allow, and gives the time at which to look again.
    pub(in crate::collective) fn advance(&mut self) -> Option<Duration> {
        let mut due = None;
        if self.phase == Phase::Live {
            self.conclude();
            due = match self.doom {
                Some(_) => self.await_doom(),
                None => self.run(),
            };
        }
        match self.phase {
            Phase::Live => due,
            Phase::Closing(_) | Phase::Stopping(_) | Phase::Stopped => self.wind_down(),
        }
    }

    /// Concludes the calls that have finished, as far as their outputs are known to be true.
    fn conclude(&mut self) {
        let has_answered =
            |(_, peer): (_, &Peer)| peer.status.is_some() || peer.failed_after.is_some();
        if let Some(sent) = self
            .probe
            .open_since
            .filter(|_| self.present().all(has_answered))
        {
            (self.confirmed, self.probe.open_since) = (sent, None);
        }
        let place = self.effects.len();
        while self.finished > 0 && self.may_succeed() {
            // A peer begins a call only after it has heard of it, and only if it knows of no failure.
            if self.calls[0].finished >= self.calls[0].made.max(self.confirmed) + TRUST
                && self.present().next().is_some()
            {
                if self.probe.open_since.is_none() {
                    self.send_probe();
                }
                break;
            }
            let call = self.calls.pop_front().expect("a call has finished");
            for (rank, peer) in self.peers.iter_mut().enumerate() {
                peer.dealings += call.task.signature.dealings_with(rank);
            }
            for count in [
                &mut self.announced,
                &mut self.agreed,
                &mut self.started,
                &mut self.finished,
            ] {
                *count -= 1;
            }
            (self.first, self.progressed) = (self.first + 1, self.now);
            // A ticket concludes the earlier calls of its stream too.
            if let (Some(Effect::Conclude(_, earlier)), Some(ticket)) =
                (self.effects.last_mut(), &call.ticket)
            {
                earlier.take_if(|it| it.shares_stream_with(ticket));
            }
            self.effects.push(match call.ticket {
                Some(ticket) => Effect::Conclude(Some(call.task), Some(ticket)),
                None => Effect::Changed,
            });
        }
        if self.announced == 0 && self.effects.len() > place {
            // The process may end as soon as a future resolves, so the peers are told first.
            let conclusions = self.effects.split_off(place);
            self.tell(Urgency::Now, |_, peer| {
                std::mem::take(&mut peer.is_owed_done).then_some(Note::Done)
            });
            self.effects.extend(conclusions);
        }
    }

    /// Whether each peer that knows of a failure had finished its part in the oldest call before.
    fn may_succeed(&self) -> bool {
        let signature = &self.calls[0].task.signature;
        self.doom.is_none()
            || self.peers.iter().enumerate().all(|(rank, peer)| {
                let needed = peer.dealings + signature.dealings_with(rank);
                peer.failed_after.is_none_or(|finished| finished >= needed)
            })
    }

    /// Fails the communicator, unless there is still something to wait for. A call that the failed ranks
    /// have finished is given the time to finish here too.
    fn await_doom(&mut self) -> Option<Duration> {
        let doom = self.doom.as_ref()?;
        let waits = doom.engine_error.is_some() || self.started > 0 && self.may_succeed();
        if waits && self.now < doom.at {
            return Some(doom.at);
        }
        let doom = self.doom.take()?;
        let own = doom
            .engine_error
            .map(|error| error.blaming(Some(self.rank)));
        self.fail_with(own.unwrap_or_else(|| doom.failure.error()), doom.failure);
        None
    }

    fn run(&mut self) -> Option<Duration> {
        let obstacle = self.agree();
        while self.started < self.agreed && self.calls[self.started].is_ready() {
            self.effects
                .push(Effect::Start(self.calls[self.started].task.clone()));
            self.started += 1;
        }
        // A call that cannot run fails the communicator only when its turn comes, so that those before
        // it have the same outcome on every rank.
        let Some(oldest) = self.calls.front().filter(|_| self.announced > 0) else {
            if let Some(linger) = self.linger {
                self.tell(Urgency::Now, |_, _| Some(Note::Leave));
                self.phase = Phase::Closing(self.now.saturating_add(linger));
            }
            return None;
        };
        if let Some(cause) = oldest.refusal.clone() {
            self.fail_here(&format!("has skipped {}", oldest.task.signature), &cause);
        } else if let Some(failure) = obstacle.filter(|_| self.agreed == 0) {
            self.fail(failure);
        } else {
            return self.keep_deadline();
        }
        None
    }

    /// Compares the calls that are announced, and gives the reason if one can never be agreed.
    fn agree(&mut self) -> Option<Failure> {
        self.awaited = None;
        while self.agreed < self.announced {
            let own = &self.calls[self.agreed].task.signature;
            match self.matcher.compare(own) {
                Verdict::Agreed => self.agreed += 1,
                Verdict::Differs(failure) => return Some(failure),
                Verdict::WaitsFor(rank) => {
                    self.awaited = Some(rank);
                    let gone = (0..self.peers.len()).filter(|&rank| self.peers[rank].is_gone);
                    let missing = self.matcher.first_missing(own, gone)?;
                    return Some(Failure::of_rank(
                        missing,
                        format_args!("has died or left before its part in {own}"),
                    ));
                }
            }
        }
        None
    }

    /// Fails the oldest call if it is overdue. Shortly before, it asks the peers what they wait for.
    fn keep_deadline(&mut self) -> Option<Duration> {
        let (made, timeout) = (self.calls[0].made, self.calls[0].timeout);
        let deadline = made.max(self.progressed).saturating_add(timeout);
        let asking = deadline - (timeout / 2).min(PROBE_AHEAD);
        if self.now < asking {
            return Some(asking);
        }
        if self.probe.for_call.replace(self.first) != Some(self.first) {
            self.send_probe();
            // This process may have been stopped, and its peers must not be blamed for that.
            self.probe.closes = deadline.max(self.now + (deadline - asking) / 2);
        }
        if self.now < self.probe.closes {
            return Some(self.probe.closes);
        }
        let status = |peer: &Peer| peer.status.or(peer.is_gone.then_some(Status::Idle));
        let mut statuses = Vec::from_iter(self.peers.iter().map(status));
        statuses[self.rank] = Some(self.own_status());
        self.fail(blame::overdue(
            self.rank,
            &self.calls[0].task.signature,
            timeout,
            &statuses,
        ));
        None
    }

    fn send_probe(&mut self) {
        (self.probe.number, self.probe.open_since) = (self.probe.number + 1, Some(self.now));
        let number = self.probe.number;
        self.tell(Urgency::Now, |_, peer| {
            peer.status = None;
            Some(Note::Probe(number))
        });
    }
}
