//! Lending native queues and threads for callbacks to streams, and removing a stream that needs
//! nothing more.
//!
//! Streams take turns at the native queues by time. Work that has been submitted cannot be taken
//! back, so while every queue is lent, a stream keeps no more in flight than it has lately got
//! through in one turn. The last stream to borrow has kept to that from the start, so a queue soon
//! comes free. While one is spare, nothing is held back.

use super::native_queues::{Loan, QueueClass, Turn};
use super::operation::{Nanos, Payloads};
use super::protocol::Action;
use super::state::{Scheduler, shrink_after_burst};
use super::stream::{Activity, Permit};
use super::timeline::StreamKey;

/// The most operations in a native queue. A CUDA launch blocks behind about a thousand entries, and
/// an operation with its fence and its waits may take several.
const MAX_IN_FLIGHT: u64 = 256;

/// While others wait for a native queue, a stream gives its own up after this long. Each change of
/// streams drains the queue and may wake a thread, which takes a few hundredths of this.
const TURN: Nanos = 4_000_000;

/// A turn also ends after this many operations, since those of a Mock may take no time at all.
const MAX_IN_TURN: u64 = 1024;

/// The window of a stream that has not been measured: a small request, with its fills and transfers.
const FIRST_WINDOW: u64 = 4;

/// A window grows to this many times the operations that have been measured, at most.
const GROWTH: u64 = 4;

impl<P: Payloads> Scheduler<P> {
    /// How many more operations the stream may give to a native queue, which it then has. With room
    /// for none, it is woken when that changes.
    pub(super) fn borrow_queue(&mut self, key: StreamKey) -> usize {
        let stream = &mut self.streams[key];
        let (class, priority) = (stream.options.class, stream.options.priority);
        let (lender, retired) = (self.native_queues.lender(class), stream.timeline.retired());
        if let Loan::Held { turn, .. } = &mut stream.loan
            && let Some(turn) = turn.as_mut().filter(|_| lender.spare() == 0)
        {
            let (elapsed, done) = (self.now.saturating_sub(turn.began), retired - turn.retired);
            if done > 0 {
                let in_a_turn = TURN * done / elapsed.max(1);
                let most = (GROWTH * done).max(stream.window.into());
                stream.window = in_a_turn.min(most).clamp(1, MAX_IN_FLIGHT) as u16;
            }
            let is_over = done > 0 && elapsed >= TURN || done >= MAX_IN_TURN;
            if is_over && !lender.has_requests() {
                let began = self.now;
                *turn = Turn { began, retired };
            } else if is_over && stream.is_on_device() {
                return 0;
            } else if is_over {
                self.return_queue(key);
            }
        }
        let (stream, lender) = (&mut self.streams[key], self.native_queues.lender(class));
        if let Loan::None = stream.loan {
            stream.loan = lender.request(key, priority);
        }
        let window = match (&stream.loan, stream.window) {
            (Loan::None | Loan::Requested, _) => 0,
            (Loan::Held { .. }, _) if lender.spare() > 0 => MAX_IN_FLIGHT,
            (Loan::Held { .. }, 0) if self.profile.has_free_fences => 1,
            (Loan::Held { .. }, 0) => FIRST_WINDOW,
            (Loan::Held { .. }, measured) => measured.into(),
        };
        (window as usize).saturating_sub(stream.in_flight.len())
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
            (Loan::Held { turn, .. }, QueueClass::Dedicated) => *turn = None,
            (loan, _) => {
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

    /// Whether the stream may run host callbacks now. If not, it is woken when it may.
    pub(super) fn borrow_thread(&mut self, key: StreamKey) -> bool {
        let (threads, permit) = (&mut self.callback_threads, &mut self.streams[key].permit);
        if *permit == Permit::None && threads.held < threads.limit {
            (threads.held, *permit) = (threads.held + 1, Permit::Held);
        } else if *permit == Permit::None {
            let place = threads
                .requests
                .last_key_value()
                .map_or(0, |last| last.0 + 1);
            threads.requests.insert(place, key);
            *permit = Permit::Requested(place);
        }
        *permit == Permit::Held
    }

    /// Ends the stream's permit to run host callbacks, or its request for one.
    pub(super) fn return_thread(&mut self, key: StreamKey) {
        match std::mem::replace(&mut self.streams[key].permit, Permit::None) {
            Permit::None => {}
            Permit::Requested(place) => _ = self.callback_threads.requests.remove(&place),
            Permit::Held => {
                self.callback_threads.held -= 1;
                self.grant_threads();
            }
        }
    }

    /// Grants requests in order, so that there are some only while no permit is free.
    pub(super) fn grant_threads(&mut self) {
        let threads = &mut self.callback_threads;
        while threads.held < threads.limit
            && let Some((_, key)) = threads.requests.pop_first()
        {
            (threads.held, self.streams[key].permit) = (threads.held + 1, Permit::Held);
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
            || stream.evicted.is_some_and(|away| away > 0)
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
        self.actions.push(Action::Free(stream));
        shrink_after_burst(&mut self.streams, &mut self.peaks[0], &mut self.actions);
    }
}
