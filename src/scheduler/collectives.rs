//! The operations that a communicator runs.
//!
//! A collective may wait for other ranks, and an engine that is aborted leaves rubbish behind with no
//! error. So a collective uses none of the device's native queues, and no fence stands for it: it
//! begins once the work before it has retired, and the work behind it waits until its communicator
//! has reported its end. Only another collective of that communicator may follow sooner, because the
//! communicator keeps its own in order and fails them together.

use super::native_queues::Loan;
use super::operation::{Payloads, Schedulable};
use super::protocol::Action;
use super::state::Scheduler;
use super::timeline::{Address, Dependency, StreamKey};
use crate::types::error::Error;

impl<P: Payloads> Scheduler<P> {
    /// Begins the collective that has just been admitted, with no submitter, if nothing is in its way.
    /// Says whether it has: the caller must then tell the communicator.
    pub(super) fn begin_admitted(&mut self, key: StreamKey) -> bool {
        let stream = &mut self.streams[key];
        let op = &stream.pending[0];
        let is_clear = match stream.last_collective() {
            Some(last) => last.communicator() == op.communicator(),
            None => stream.is_drained() && stream.settled == stream.taken,
        };
        let is_alone =
            stream.handed.is_none() && stream.kept.is_empty() && matches!(stream.loan, Loan::None);
        if !is_clear || !is_alone || !op.header().dependencies.iter().all(Dependency::is_spent) {
            return false;
        }
        stream.in_flight.extend(stream.pending.pop_front());
        stream.taken += 1;
        stream.fenced = stream.taken;
        self.counters.in_flight += 1;
        true
    }

    /// Fails the stream at `address` from its collective `number` on, which has begun. The futures
    /// resolve now, and the operations retire only once they are [concluded](Self::conclude).
    pub(crate) fn fail_collective(&mut self, address: Address, number: u64, cause: Error) {
        let Some(key) = self.find(address) else {
            return self.actions.push(Action::Free(Box::new(cause)));
        };
        self.fail(key, number, cause);
        self.streams[key].wake(&mut self.actions);
    }

    /// Notes that no engine touches the collectives among the first `count` operations of the stream at
    /// `address` any more. Those that have not been failed have succeeded.
    pub(crate) fn conclude(&mut self, address: Address, count: u64) {
        if let Some(key) = self.find(address) {
            let stream = &mut self.streams[key];
            stream.concluded = stream.concluded.max(count);
            stream.wake(&mut self.actions);
        }
    }

    /// Passes the failure of a stream on to its collectives in flight, if it has any.
    pub(super) fn fail_collectives(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let Some(last) = stream.last_collective() else {
            return;
        };
        // The failure of later work leaves a collective to end by itself.
        let interruption = last.interruption().filter(|_| stream.is_interrupted);
        self.actions.extend(interruption.map(Action::Wake));
        stream.is_interrupted = false;
        self.request_sweep(key);
    }
}
