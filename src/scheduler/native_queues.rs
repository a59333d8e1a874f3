//! A device's native queues, and the streams that wait for one.
//!
//! A stream has a native queue to itself from its first ready operation until it has drained, so no
//! stream is ever queued on the device behind another's work.
//!
//! `High` streams and the library's own allocations each borrow from a set of their own, so neither
//! waits for a native queue behind other work.
//!
//! Work from outside the library may wait for anything, such as another machine. It gets native
//! queues apart from all those, and no other native queue is told to wait for them, so it holds up
//! only the work that depends on it. A GPU may still put several in one hardware queue.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::operation::Nanos;
use super::timeline::StreamKey;
use crate::types::config::Priority;

/// CUDA's default number of hardware queues. More streams than that share queues anyway.
const DEFAULT_SHARED: usize = 8;

/// Each of these queues has a thread asleep for it, until the application's work ends.
const MAX_IMPORTS: usize = 64;

/// A waiting stream is overtaken by this many later ones at most for each level of priority between
/// them, so that none starves.
const OVERTAKES: u64 = 1024;

/// Room for more requests than this is given back once a burst is over.
const MAX_IDLE_REQUESTS: usize = 16 << 10;

/// Where a stream gets its native queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum QueueClass {
    #[default]
    Shared,
    /// From among those for `High` streams, which ask for `Shared`.
    Urgent,
    /// From among those on which a device writes new buffers.
    Allocation,
    /// From among those for the streams that wait for an application's own work.
    Import,
    /// The stream keeps one for life.
    Dedicated,
}

impl QueueClass {
    /// Whether its queues hold only the library's work, so that their fences are sure to be reached.
    pub(super) fn is_self_contained(self) -> bool {
        match self {
            Self::Shared | Self::Urgent | Self::Allocation => true,
            Self::Import | Self::Dedicated => false,
        }
    }
}

/// A stream's hold on a native queue.
#[derive(Default)]
pub(super) enum Loan<Q> {
    #[default]
    None,
    /// The stream is woken when it is lent one.
    Requested,
    Held {
        /// `None` while the submitter has it, and before the first batch if it is yet to be made.
        queue: Option<Q>,
        /// `None` until the first batch.
        turn: Option<Turn>,
    },
}

/// A stretch of one stream's use of a native queue.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) began: Nanos,
    /// How many of the stream's operations had retired by then.
    pub(super) retired: u64,
}

pub(super) struct NativeQueues<Q> {
    shared: Lender<Q>,
    urgent: Lender<Q>,
    allocations: Lender<Q>,
    imports: Lender<Q>,
    /// Its queues outlast their streams, since freeing what one owns would wait for the whole device.
    dedicated: Lender<Q>,
    pub(super) dedicated_streams: Vec<StreamKey>,
}

impl<Q> NativeQueues<Q> {
    pub(super) fn new() -> Self {
        Self {
            shared: Lender::new(DEFAULT_SHARED),
            urgent: Lender::new(DEFAULT_SHARED),
            allocations: Lender::new(DEFAULT_SHARED),
            imports: Lender::new(MAX_IMPORTS),
            dedicated: Lender::new(usize::MAX),
            dedicated_streams: Vec::new(),
        }
    }

    pub(super) fn lender(&mut self, class: QueueClass) -> &mut Lender<Q> {
        match class {
            QueueClass::Shared => &mut self.shared,
            QueueClass::Urgent => &mut self.urgent,
            QueueClass::Allocation => &mut self.allocations,
            QueueClass::Import => &mut self.imports,
            QueueClass::Dedicated => &mut self.dedicated,
        }
    }
}

/// The native queues of one class.
pub(super) struct Lender<Q> {
    pub(super) limit: usize,
    lent: usize,
    idle: Vec<Q>,
    /// Streams by their place: the number of arrivals before them, plus a handicap. No two places
    /// are equal, so the keys decide nothing.
    requests: BinaryHeap<Reverse<(u64, StreamKey)>>,
    arrivals: u64,
}

impl<Q> Lender<Q> {
    fn new(limit: usize) -> Self {
        Self {
            limit,
            lent: 0,
            idle: Vec::new(),
            requests: BinaryHeap::new(),
            arrivals: 0,
        }
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// How many more queues it can lend now.
    pub(super) fn spare(&self) -> usize {
        self.limit.saturating_sub(self.lent)
    }

    /// Lends a queue to `stream`, or else notes its request.
    pub(super) fn request(&mut self, stream: StreamKey, priority: Priority) -> Loan<Q> {
        if self.lent < self.limit {
            return self.lend();
        }
        let levels = match priority {
            Priority::High => 0,
            Priority::Normal => 1,
            Priority::Low => 2,
        };
        self.arrivals += 1;
        let place = 4 * (self.arrivals + levels * OVERTAKES) + levels;
        self.requests.push(Reverse((place, stream)));
        Loan::Requested
    }

    /// Grants the first request, if a queue is free.
    pub(super) fn grant(&mut self) -> Option<(StreamKey, Loan<Q>)> {
        if self.lent >= self.limit {
            return None;
        }
        let Reverse((_, stream)) = self.requests.pop()?;
        if self.requests.is_empty() {
            self.requests.shrink_to(MAX_IDLE_REQUESTS);
        }
        Some((stream, self.lend()))
    }

    fn lend(&mut self) -> Loan<Q> {
        self.lent += 1;
        Loan::Held {
            queue: self.idle.pop(),
            turn: None,
        }
    }

    /// Ends `loan`, if it is of a queue. That queue has nothing in flight.
    pub(super) fn take_back(&mut self, loan: &mut Loan<Q>) {
        if let Loan::Held { queue, .. } = loan {
            self.lent -= 1;
            self.idle.extend(queue.take());
            *loan = Loan::None;
        }
    }
}
