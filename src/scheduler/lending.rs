//! Lending native queues to streams, and removing a stream that needs nothing more.

use super::native_queues::{Loan, QueueClass};
use super::operation::Payloads;
use super::protocol::Action;
use super::state::Scheduler;
use super::stream::Activity;
use super::timeline::StreamKey;

/// While others wait for a native queue, a stream gives its own up after this many operations. Each
/// change of streams drains the queue, which is a small cost beside this many launches.
const QUANTUM: usize = 64;

impl<P: Payloads> Scheduler<P> {
    /// Whether the stream has a native queue for more work. If not, it is woken when that changes.
    pub(super) fn borrow_queue(&mut self, key: StreamKey) -> bool {
        let stream = &self.streams[key];
        let (class, priority) = (stream.options.class, stream.options.priority);
        match stream.loan {
            Loan::None => {}
            Loan::Requested => return false,
            Loan::Held { used, .. } => {
                if used < QUANTUM || !self.native_queues.lender(class).has_requests() {
                    return true;
                }
                if stream.is_on_device() {
                    return false;
                }
                self.return_queue(key);
            }
        }
        let loan = &mut self.streams[key].loan;
        *loan = self.native_queues.lender(class).request(key, priority);
        matches!(loan, Loan::Held { .. })
    }

    /// Takes the stream's native queue back, if it has one with nothing in flight.
    pub(super) fn return_queue(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key];
        let class = stream.options.class;
        if stream.is_on_device() {
            return;
        }
        match (&mut stream.loan, class) {
            (Loan::None | Loan::Requested, _) => {}
            // As on a new loan, the next batch gives the queue the device's latest settings.
            (Loan::Held { used, .. }, QueueClass::Dedicated) => *used = 0,
            (loan, QueueClass::Shared | QueueClass::Import) => {
                self.native_queues.lender(class).take_back(loan);
                self.grant_queues(class);
            }
        }
    }

    /// Grants requests in order, so that there are some only while no native queue is free.
    pub(super) fn grant_queues(&mut self, class: QueueClass) {
        while let Some((key, loan)) = self.native_queues.lender(class).grant() {
            self.streams[key].loan = loan;
            self.streams[key].wake(&mut self.actions);
        }
    }

    /// Notes that the last handle of the stream is gone. Its work goes on.
    pub(crate) fn drop_stream(&mut self, key: StreamKey) {
        self.streams[key].has_handles = false;
        self.remove_if_done(key);
    }

    pub(super) fn remove_if_done(&mut self, key: StreamKey) {
        let stream = &self.streams[key];
        let is_needed = stream.has_handles
            || stream.load.operations > 0
            || stream.activity != Activity::Idle
            || stream.sweep.is_running
            || matches!(stream.loan, Loan::Requested);
        if is_needed {
            return;
        }
        let mut stream = self.streams.remove(key);
        if stream.options.class == QueueClass::Dedicated {
            let queues = &mut self.native_queues;
            queues.dedicated_streams.retain(|&other| other != key);
            let lender = queues.lender(QueueClass::Dedicated);
            lender.take_back(&mut stream.loan);
        }
        self.actions.push(Action::Free(Box::new(stream)));
    }
}
