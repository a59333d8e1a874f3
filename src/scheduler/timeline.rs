//! How far a stream has come, in a form that outlives the stream and that any device may read.

use std::any::Any;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use crate::types::error::Error;
use crate::types::poison::Poison;
use crate::types::sync::{Mutex, atomic::AtomicU64, lock};
use crate::types::title::{Site, StreamName, Title};

/// A stream's index in its scheduler. It is reused once the stream is dropped and drained.
pub(crate) type StreamKey = usize;

/// The runtime's handle to a scheduler. Schedulers pass it on, and never look inside.
pub(crate) type Owner = dyn Any + Send + Sync;

/// What the timelines of one scheduler have in common.
#[derive(Debug)]
pub(crate) struct Home {
    /// Unique in the process, and higher for a later scheduler.
    pub(crate) id: u64,
    /// It is alive while the scheduler has an operation that has not retired.
    pub(crate) owner: Weak<Owner>,
    /// Drops an error somewhere safe. A timeline lets go of errors under locks, and the destructor
    /// of a user's error may do anything.
    dispose: fn(Error),
    /// It is set before any operation retires for the loss of the device.
    pub(super) fault: OnceLock<Error>,
}

impl Home {
    pub(crate) fn new(id: u64, owner: Weak<Owner>, dispose: fn(Error)) -> Self {
        Self {
            id,
            owner,
            dispose,
            fault: OnceLock::new(),
        }
    }
}

/// What a timeline belongs to, by its index in the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Node {
    Stream(StreamKey),
    Join(usize),
}

/// Identifies a stream or a join for good. Addresses sort by age within each device, so they order
/// a Mock's streams alike in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(super) home: u64,
    pub(super) serial: u64,
    pub(super) node: Node,
}

impl Address {
    /// It sorts after every address that is in use.
    pub(crate) const LAST: Self = Self {
        home: u64::MAX,
        serial: 0,
        node: Node::Stream(0),
    };
}

/// Only the stream's scheduler writes its progress, under its lock. Anyone may read it.
///
/// A failure is published before the retirement of the operation that failed. A reader without the
/// lock must therefore ask whether an operation has retired first, and whether it has failed second.
///
/// The fields are in four cache lines: one that seldom changes, one that the submitter writes, one that
/// admission writes, and one for messages.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct StreamTimeline {
    /// The first operation that fails; all later ones do too. It can only fall, and is final for
    /// every retired operation.
    failed_from: AtomicU64,
    pub(crate) address: Address,
    pub(crate) home: Arc<Home>,
    /// Where the stream's record and list were last seen. Only the runtime's prefetches use these.
    pub(crate) hints: [AtomicUsize; 2],
    retired: AtomicU64,
    /// The future of an event that covers this many operations has been answered.
    observed: AtomicU64,
    /// This many operations are expected to retire within a wake-up's time.
    pub(super) imminent: AtomicU64,
    /// Which operation of its batch the submitter last began, if the device runs work as it is submitted.
    pub(crate) begun: AtomicUsize,
    cause: Mutex<Option<Error>>,
    pub(crate) signal: Signal,
    /// `None` for a join.
    pub(crate) name: Option<StreamName>,
    /// When its last traced collective ended, on its device's clock. Only the runtime's traces use this.
    pub(crate) collective_ended: std::sync::atomic::AtomicU64,
}

/// What a submitter spins on.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Signal {
    count: AtomicU64,
    /// Where the next operation and its oneshot are, for the runtime to prefetch.
    pub(crate) hints: [AtomicUsize; 2],
}

impl StreamTimeline {
    pub(super) fn new(
        home: Arc<Home>,
        serial: u64,
        node: Node,
        name: Option<StreamName>,
    ) -> Arc<Self> {
        Arc::new(Self {
            retired: AtomicU64::new(0),
            observed: AtomicU64::new(0),
            imminent: AtomicU64::new(0),
            failed_from: AtomicU64::new(u64::MAX),
            begun: AtomicUsize::new(0),
            name,
            collective_ended: Default::default(),
            signal: Signal::default(),
            hints: Default::default(),
            address: Address {
                home: home.id,
                serial,
                node,
            },
            home,
            cause: Mutex::new(None),
        })
    }

    /// The key of its stream, which is valid while the stream has a handle or a thread in a role.
    pub(crate) fn key(&self) -> StreamKey {
        let (Node::Stream(index) | Node::Join(index)) = self.address.node;
        index
    }

    /// Names one of its stream's operations. A join has none.
    pub(super) fn site(&self, title: Title) -> Option<Site> {
        Some(Site(title, self.name.clone()?))
    }

    /// How many operations have retired.
    pub(crate) fn retired(&self) -> u64 {
        self.retired.load(Acquire)
    }

    pub(super) fn set_retired(&self, count: u64) {
        self.retired.store(count, Release);
    }

    /// Says that the futures of events that cover `count` operations are about to be answered.
    pub(crate) fn set_observed(&self, count: u64) {
        self.observed.fetch_max(count, Release);
    }

    pub(super) fn failed_from(&self) -> u64 {
        self.failed_from.load(Acquire)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed_from() != u64::MAX
    }

    /// The cause, if one of the first `count` operations fails.
    pub(crate) fn failure_within(&self, count: u64) -> Option<Error> {
        (self.failed_from() < count)
            .then(|| lock(&self.cause).clone())
            .flatten()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure_within(u64::MAX)
    }

    /// Fails the operations from number `from` on. Of two failures, the earlier in the stream stays.
    pub(super) fn fail(&self, from: u64, cause: Error) {
        if from >= self.failed_from() {
            return (self.home.dispose)(cause);
        }
        let replaced = lock(&self.cause).replace(cause);
        self.failed_from.store(from, Release);
        replaced.into_iter().for_each(self.home.dispose);
    }

    /// Tells the stream's submitter, in case it is spinning, to take another step.
    pub(super) fn signal(&self) {
        self.signal.count.store(self.signals() + 1, Relaxed);
    }

    /// A number that changes with each signal.
    pub(crate) fn signals(&self) -> u64 {
        self.signal.count.load(Relaxed)
    }
}

impl Drop for StreamTimeline {
    fn drop(&mut self) {
        let cause = lock(&self.cause).take();
        cause.into_iter().for_each(self.home.dispose);
    }
}

/// A dependency on the first `count` operations of a stream.
#[derive(Clone, Debug)]
pub(crate) struct Dependency {
    pub(crate) timeline: Arc<StreamTimeline>,
    pub(crate) count: u64,
    /// The dependent fails if one of this many operations does. 0 asks only for order.
    pub(super) inherits: u64,
    /// `None` unless the dependent reads what these operations write.
    pub(super) flow: Option<Flow>,
}

/// What it takes to explain the poison that a failed write leaves.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flow {
    /// The last operation whose failure is inherited.
    pub(super) writer: Title,
    /// The number of the reader's argument, or 0.
    pub(super) argument: u16,
}

pub(super) type Dependencies = SmallVec<[Dependency; 1]>;

/// Where a dependency stands.
pub(super) enum Standing {
    Open,
    Retired,
    Failed(Error),
}

impl Dependency {
    /// A dependency that is not for the sake of any bytes.
    pub(super) fn new(timeline: Arc<StreamTimeline>, count: u64, inherits: u64) -> Self {
        Self {
            timeline,
            count,
            inherits,
            flow: None,
        }
    }

    /// The error of the `dependent`, an operation or else a join, that inherits this `failure`.
    #[cold]
    pub(super) fn explain(&self, failure: Error, dependent: Option<Site>) -> Error {
        let Some(Flow { writer, argument }) = self.flow else {
            return failure;
        };
        let poison = Poison {
            reader: dependent.map(|site| (site, argument)),
            writer: self.timeline.site(writer),
            origin: None,
        };
        poison.error(failure)
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.timeline.retired() >= self.count
    }

    pub(super) fn is_imminent(&self) -> bool {
        self.timeline.imminent.load(Relaxed) >= self.count
    }

    /// Whether a future has been answered for these operations, or for more.
    pub(crate) fn is_observed(&self) -> bool {
        self.timeline.observed.load(Acquire) >= self.count
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.timeline.failure_within(self.inherits)
    }

    /// As [`failure`](Self::failure), or else the device's fault if that may have stopped the work, which
    /// then need not have ended where a fence says.
    pub(super) fn failure_or_fault(&self) -> Option<Error> {
        let is_cut_short = |_: &&Error| self.timeline.failed_from() < self.count;
        (self.failure()).or_else(|| self.timeline.home.fault.get().filter(is_cut_short).cloned())
    }

    pub(super) fn standing(&self) -> Standing {
        match (self.is_retired(), self.failure()) {
            (_, Some(cause)) => Standing::Failed(cause),
            (true, None) => Standing::Retired,
            (false, None) => Standing::Open,
        }
    }

    /// Whether the dependency can no longer delay or fail anything.
    pub(super) fn is_spent(&self) -> bool {
        self.is_retired() && self.timeline.failed_from() >= self.inherits
    }

    pub(super) fn order_only(&self) -> Self {
        Self::new(self.timeline.clone(), self.count, 0)
    }

    /// Whether all the operations of `other` are among its own.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.is_on(&other.timeline) && self.count >= other.count
    }

    pub(super) fn is_on(&self, timeline: &Arc<StreamTimeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }
}

#[cfg(all(test, loom))]
mod models {
    use super::*;

    #[test]
    fn whoever_sees_a_failed_operation_retired_sees_its_cause() {
        loom::model(|| {
            let home = Home::new(0, Weak::<()>::new(), drop);
            let timeline = StreamTimeline::new(Arc::new(home), 0, Node::Stream(0), None);
            let [good, failed] =
                [1, 2].map(|count| Dependency::new(timeline.clone(), count, count));
            let scheduler = loom::thread::spawn(move || {
                timeline.fail(1, Error::invalid("failed"));
                timeline.set_retired(2);
            });
            assert!(!failed.is_spent());
            assert!(!matches!(failed.standing(), Standing::Retired));
            assert!(good.failure().is_none());
            scheduler.join().unwrap();
        });
    }
}
