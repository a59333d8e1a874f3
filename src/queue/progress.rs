//! How far a stream has come, in a form that outlives the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::op::Body;
use crate::threads;
use crate::threads::prefetch::{Alone, Bookmark};
use crate::threads::sync::{Mutex, atomic::AtomicU64, lock};
use crate::types::error::{Error, ErrorKind};

/// A stream's index in the machine. It is reused once the stream is dropped and drained.
pub(super) type StreamKey = usize;

/// Only the machine writes these fields, under its lock. Anyone may read them.
#[derive(Debug)]
pub(super) struct Progress {
    /// Valid while some operation is not retired.
    pub(super) key: StreamKey,
    /// Rises with each new stream. Unlike keys, it orders a Mock's streams alike in every run.
    pub(super) serial: u64,
    retired: Alone<AtomicU64>,
    /// The first operation that fails; all later ones do too. It can only fall, and is final for
    /// every retired operation.
    failed_from: AtomicU64,
    cause: Mutex<Option<Error>>,
    /// The lines of the machine that admission and the turn both write: the stream's, its device's
    /// and its list of pending operations.
    pub(super) bookmarks: [Bookmark; 3],
    signal: Alone<Signal>,
}

/// What a worker spins on.
#[derive(Debug, Default)]
struct Signal {
    count: AtomicU64,
    /// The operation that was last admitted to an idle stream.
    newcomer: Bookmark,
}

impl Progress {
    pub(super) fn new(key: StreamKey) -> Self {
        static MADE: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let (retired, cause, bookmarks, signal) = Default::default();
        Self {
            key,
            serial: MADE.fetch_add(1, Relaxed),
            retired,
            failed_from: AtomicU64::new(u64::MAX),
            cause,
            bookmarks,
            signal,
        }
    }

    /// How many operations have retired.
    pub(super) fn retired(&self) -> u64 {
        self.retired.0.load(Acquire)
    }

    pub(super) fn set_retired(&self, count: u64) {
        self.retired.0.store(count, Release);
    }

    pub(super) fn failed_from(&self) -> u64 {
        self.failed_from.load(Acquire)
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed_from() != u64::MAX
    }

    /// The cause, if one of the first `count` operations fails.
    pub(super) fn failure_within(&self, count: u64) -> Option<Error> {
        (self.failed_from() < count)
            .then(|| lock(&self.cause).clone())
            .flatten()
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure_within(u64::MAX)
    }

    /// Fails the operations from `from` on. The failure that is earliest in stream order is kept,
    /// and the other is returned.
    pub(super) fn fail(&self, from: u64, cause: Error) -> Option<Error> {
        if from >= self.failed_from() {
            return Some(cause);
        }
        let replaced = lock(&self.cause).replace(cause);
        self.failed_from.store(from, Release);
        replaced
    }

    /// Tells a worker that is spinning for this stream to look at it again.
    pub(super) fn signal(&self) {
        self.signal.0.count.store(self.signals() + 1, Relaxed);
    }

    pub(super) fn signals(&self) -> u64 {
        self.signal.0.count.load(Relaxed)
    }

    pub(super) fn note_newcomer(&self, op: &Body) {
        self.signal.0.newcomer.note(op);
    }

    pub(super) fn fetch_newcomer(&self) {
        self.signal.0.newcomer.fetch(size_of::<Body>());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        // The last edge may go under the machine's lock, and a user's error may own a stream.
        let cause = lock(&self.cause).take();
        if cause
            .as_ref()
            .is_some_and(|cause| cause.kind() == ErrorKind::Callback)
        {
            threads::spawn(move || drop(cause));
        }
    }
}

/// A dependency on the first `count` operations of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Edge {
    pub(super) stream: Arc<Progress>,
    pub(super) count: u64,
    /// The dependent fails if one of this many operations does. 0 asks only for order.
    pub(super) inherits: u64,
}

impl Edge {
    pub(super) fn is_retired(&self) -> bool {
        self.stream.retired() >= self.count
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.stream.failure_within(self.inherits)
    }

    /// Whether the edge can no longer delay or fail anything.
    pub(super) fn is_spent(&self) -> bool {
        self.is_retired() && self.stream.failed_from() >= self.inherits
    }

    pub(super) fn order_only(&self) -> Self {
        Self {
            inherits: 0,
            ..self.clone()
        }
    }

    pub(super) fn is_on(&self, stream: &Arc<Progress>) -> bool {
        Arc::ptr_eq(&self.stream, stream)
    }
}
