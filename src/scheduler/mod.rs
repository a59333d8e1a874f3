//! One device's ordering, hazards, priorities, backpressure and failure, as plain data.
//!
//! A [`Scheduler`] calls no driver, reads no clock, starts no thread and runs no user code. Its
//! caller tells it what has happened, and gets back a [`Step`] that owns the operations to run, and
//! [`Action`]s to carry out. The runtime keeps each scheduler under a lock; the tests step one by
//! hand.
//!
//! The operations of a stream are numbered from 0. An operation is *admitted* when it has its
//! number and its dependencies, *resolved* when its future has the answer, and *retired* when it
//! and all that it depends on have stopped touching memory. A stream's operations retire in order.

mod abandon;
mod admit;
mod ages;
mod backlog;
mod batch;
mod collectives;
mod failure;
mod hazards;
mod lending;
mod native_queues;
mod operation;
mod parking;
mod proof;
mod protocol;
mod ready;
mod retire;
mod runs;
mod state;
mod step;
mod stream;
#[cfg(all(test, not(loom)))]
mod tests;
mod timeline;
mod wait_queue;
mod watch;

pub(crate) use admit::{Admission, Refusal};
pub(crate) use hazards::{Claim, HazardMap};
pub(crate) use native_queues::QueueClass;
pub(crate) use operation::{Class, Header, Nanos, Payloads, Schedulable};
pub(crate) use protocol::{
    Action, Actions, Batch, Fencing, Outcome, Patrol, Prospect, Report, Retired, Role, Step, Thread,
};
pub(crate) use ready::Limit;
pub(crate) use state::{Profile, Scheduler};
pub(crate) use stream::StreamOptions;
pub(crate) use timeline::{Address, Dependency, Home, Owner, StreamKey, StreamTimeline};
