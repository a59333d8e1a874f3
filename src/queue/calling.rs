//! A turn's part in running callbacks.

use std::time::Duration;

use futures::future::AbortRegistration;
use tokio::runtime::Handle;

use super::callback::{self, Task};
use super::machine::Handover;
use super::op::{Op, Work};
use super::pump::{Pump, with_machine};

use crate::threads::spin::{self, Permit};
use crate::types::config::WaitPolicy;
use crate::types::error::{Error, Result};

/// This many callbacks in a row that nobody waits for are a flood.
const FLOOD: usize = 16;

/// In a flood, a worker that has taken fewer than this has caught up, and lets more gather. Taking
/// each as it comes would keep the lock from the thread that queues them.
const FEW: usize = 48;

/// About how long a thread takes to queue that many.
const GATHERING: Duration = Duration::from_micros(8);

/// `begun` callbacks have run, and the last gave `error`.
fn finished(begun: usize, error: Option<Error>) -> Handover {
    Handover {
        begun,
        error,
        mark: (begun > 0).then_some(None),
        ..Handover::default()
    }
}

impl Pump {
    /// Runs the callbacks in hand, from number `first`. An async one, which comes with a way to
    /// `abort` it, takes the turn along to its runtime, and gives `None`.
    pub(super) fn call(
        &mut self,
        first: u64,
        abort: Option<AbortRegistration>,
    ) -> Option<Handover> {
        let run = std::mem::take(&mut self.unwatched);
        if self.hand.len() > 1 {
            self.hand.iter().for_each(Op::fetch);
            self.hand.iter().for_each(Op::fetch_parts);
            if !self.hand.iter().all(|op| op.is_unwatched_callback()) {
                return Some(finished(0, None));
            }
        }
        if let Some(abort) = abort.filter(|_| !self.stream.has_failed()) {
            self.spawn(first, abort);
            return None;
        }
        let mut handover = self.call_in_turn(first);
        if self.hand.last().is_some_and(|op| !op.needs_mark()) {
            self.unwatched = run + handover.begun;
        }
        handover.is_flood = self.unwatched >= FLOOD && self.device.simulation.is_none();
        if handover.is_flood
            && handover.begun < FEW
            && self.policy != WaitPolicy::Sleep
            && let Some(_permit) = Permit::take()
        {
            spin::until(GATHERING, || false);
        }
        Some(handover)
    }

    /// Runs host callbacks, as far as the first failure.
    fn call_in_turn(&mut self, first: u64) -> Handover {
        for (index, number) in (0..self.hand.len()).zip(first..) {
            if self.stream.has_failed() {
                return finished(index, None);
            }
            if let Some(before) = index.checked_sub(1) {
                // Its future is gone, and this callback may wait for its value to be dropped.
                self.hand[before]
                    .reply
                    .iter()
                    .for_each(|reply| reply.discard());
            }
            self.begin_trace(index);
            let Work::Callback(code) = &mut self.hand[index].work else {
                unreachable!("only callbacks are called")
            };
            let outcome = callback::run((self.stream.key, number), &self.device, &mut **code);
            if let Err(error) = outcome.flatten() {
                return finished(index + 1, Some(error));
            }
        }
        finished(self.hand.len(), None)
    }

    fn spawn(&mut self, number: u64, abort: AbortRegistration) {
        self.begin_trace(0);
        let (key, mut hand) = (self.stream.key, std::mem::take(&mut self.hand));
        let work = std::mem::replace(&mut hand[0].work, Work::Nothing);
        let Work::AsyncCallback {
            future,
            mut runtime,
            ..
        } = work
        else {
            unreachable!("only an async callback can be aborted")
        };
        if self.device.simulation.is_some() {
            // On a worker it would be outside the Mock's time, and outside its history.
            runtime = runtime.or_else(|| Handle::try_current().ok());
        }
        let report = move |outcome: Result<()>| {
            with_machine(|machine, effects| {
                machine.hand_in(key, &mut hand, finished(1, outcome.err()), effects);
                machine.resume(key, effects);
            });
        };
        Task::new(future, abort, (key, number), self.device.clone(), report).spawn(runtime);
    }

    fn begin_trace(&mut self, index: usize) {
        if let Some(trace) = &mut self.hand[index].trace {
            trace.begin(&self.device);
        }
    }
}
