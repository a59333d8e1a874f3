//! One rank's part in a collective. The stream only says when it may begin, and its communicator does
//! the rest.

use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::scheduler::{Address, StreamTimeline};
use crate::types::error::{Error, Result};
use crate::types::title::Name;

/// What a stream tells a communicator about its call `number`. No method blocks.
pub(crate) trait Communicating: Send + Sync {
    /// The call has its buffers to itself until `ticket` is concluded. After an `Err` it must not run.
    fn begin(self: Arc<Self>, number: u64, ticket: Ticket, admitted: Result<()>);

    /// The call has been skipped, unless it has ended.
    fn skip(self: Arc<Self>, number: u64, cause: Error);

    /// The call has begun, and its stream has been cancelled since.
    fn interrupt(self: Arc<Self>, number: u64, cause: Error);
}

/// A device's queue, as far as a [`Ticket`] needs it. A stream's operations are counted from 1.
pub(in crate::runtime) trait Concluding: Send + Sync {
    fn fail(self: Arc<Self>, stream: Address, count: u64, cause: Error);

    fn conclude(self: Arc<Self>, stream: Address, count: u64);
}

/// A collective's place in its stream, for the communicator to report on.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub(in crate::runtime) device: Arc<dyn Concluding>,
    pub(in crate::runtime) stream: Address,
    pub(in crate::runtime) count: u64,
}

impl Ticket {
    /// Fails the collective, its future and its stream. Its buffers are still held.
    pub(crate) fn fail(self, cause: Error) {
        self.device.fail(self.stream, self.count, cause);
    }

    /// Lets the collective retire, with all that are before it in its stream.
    pub(crate) fn conclude(self) {
        self.device.conclude(self.stream, self.count);
    }

    pub(crate) fn shares_stream_with(&self, other: &Self) -> bool {
        self.stream == other.stream
    }
}

#[derive(Clone)]
struct Call {
    communicator: Arc<dyn Communicating>,
    number: u64,
    timeline: Arc<StreamTimeline>,
}

impl Wake for Call {
    fn wake(self: Arc<Self>) {
        if let Some(cause) = self.timeline.failure() {
            self.communicator.clone().interrupt(self.number, cause);
        }
    }
}

pub(crate) struct Collective {
    call: Call,
    pub(in crate::runtime) name: Name,
    pub(super) bytes: usize,
}

impl Collective {
    /// The call `number` of `communicator`, for the stream that has `timeline`.
    pub(crate) fn new(
        (communicator, number): (Arc<dyn Communicating>, u64),
        timeline: Arc<StreamTimeline>,
        (name, bytes): (Name, usize),
    ) -> Self {
        let call = Call {
            communicator,
            number,
            timeline,
        };
        Self { call, name, bytes }
    }

    pub(in crate::runtime) fn communicator(&self) -> usize {
        Arc::as_ptr(&self.call.communicator).addr()
    }

    pub(in crate::runtime) fn interruption(&self) -> Waker {
        Arc::new(self.call.clone()).into()
    }

    pub(in crate::runtime) fn begin(&self, ticket: Ticket, admitted: Result<()>) {
        (self.call.communicator.clone()).begin(self.call.number, ticket, admitted);
    }
}

impl Drop for Collective {
    fn drop(&mut self) {
        if let Some(cause) = self.call.timeline.failure() {
            self.call.communicator.clone().skip(self.call.number, cause);
        }
    }
}
