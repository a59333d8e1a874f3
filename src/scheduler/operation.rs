//! What the scheduler knows of an operation, and the other values that it carries for the runtime.

use std::task::Waker;

use super::timeline::Dependencies;
use crate::types::config::Load;
use crate::types::error::Error;
use crate::types::operation::OperationKind;
use crate::types::title::Title;

/// A time on a device's clock, or a span of one, in nanoseconds.
pub(crate) type Nanos = u64;

/// The types that pass through a scheduler. It stores them and hands them back.
pub(crate) trait Payloads: 'static {
    type Op: Schedulable<Reply = Self::Reply, PeerMemory = Self::PeerMemory>;
    /// The way to resolve a future.
    type Reply: Send;
    /// A driver's in-order queue.
    type Queue: Send;
    /// A point in a native queue, which can be waited for.
    type Fence: Clone + Send;
    /// The memory of an operation that uses another device's.
    type PeerMemory: Send;

    /// An operation that does nothing and holds nothing, in place of one that a stuck thread has.
    fn stand_in(header: Header, reply: Option<Self::Reply>) -> Self::Op;

    /// Whether the future of `reply` still exists.
    fn is_awaited(reply: &Self::Reply) -> bool;

    /// Tells the future of `reply` that its answer is near, and gives its waker if it sleeps.
    fn alert(reply: &Self::Reply) -> Option<Waker>;
}

/// An operation, as the scheduler sees it.
pub(crate) trait Schedulable: Send {
    type Reply;
    type PeerMemory;

    fn header(&self) -> &Header;

    fn header_mut(&mut self) -> &mut Header;

    /// Whether the operation has a future, and that still exists.
    fn is_awaited(&self) -> bool;

    /// The way to resolve its future, unless that has been taken.
    fn reply(&self) -> Option<&Self::Reply>;

    /// Its place for that, from which it is taken to fail the future before the operation can retire.
    fn reply_mut(&mut self) -> &mut Option<Self::Reply>;

    fn peer_memory(&self) -> Self::PeerMemory;

    /// The fault of another device whose memory it uses, if one is lost.
    fn peer_fault(&self) -> Option<Error>;

    /// For a collective, a number that it shares with the others of its communicator.
    fn communicator(&self) -> Option<usize>;

    /// For a collective, the way to tell its communicator that its stream has been cancelled.
    fn interruption(&self) -> Option<Waker>;

    /// Whether anyone waits for this operation in particular, so that a fence must follow it.
    fn needs_fence(&self) -> bool {
        self.header().is_wanted || self.header().is_reply_kept || self.is_awaited()
    }

    /// Whether it is a host callback whose end nobody can see, so that it may retire with the next.
    fn is_unwatched_callback(&self) -> bool {
        let header = self.header();
        header.class() == Class::Callback && !header.is_traced && !self.needs_fence()
    }
}

/// How an operation has to be run. Each class asks more of the host than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// A native queue takes it at once.
    Command,
    /// A native queue takes it at once, but it owns a value of the user's.
    OwningCommand,
    /// Giving it to a native queue may take long.
    Blocking,
    /// It blocks, and also uses other native queues than its stream's, outside that one's order.
    Unordered,
    Callback,
    AsyncCallback,
    /// A communicator runs it, and [says when it has ended](super::collectives).
    Collective,
}

impl Class {
    /// Whether a borrowed thread may submit it. That thread must not be kept long, and may hold a
    /// lock that the destructor of a user's value takes.
    pub(super) fn suits_borrowed_thread(self) -> bool {
        self == Self::Command
    }

    /// Whether it may keep its thread for long, so that it must not share a batch.
    pub(super) fn blocks(self) -> bool {
        self >= Self::Blocking
    }

    /// Whether the native queue keeps it in order. If not, all before it must have retired.
    pub(super) fn is_ordered_by_device(self) -> bool {
        self < Self::Unordered
    }

    pub(super) fn needs_native_queue(self) -> bool {
        self < Self::Callback
    }
}

/// The scheduler's part of an operation.
pub(crate) struct Header {
    /// What it waits for in other streams. Each is removed once it is met.
    pub(crate) dependencies: Dependencies,
    pub(crate) summary: Summary,
    /// Whether a span or a record shows when it ends.
    pub(crate) is_traced: bool,
    /// Whether it uses the memory of another device.
    pub(crate) uses_peer: bool,
    /// Whether it is a collective that needs nothing of a submitter.
    pub(crate) may_begin_at_once: bool,
    /// Whether an event or another stream waits for this very operation.
    pub(super) is_wanted: bool,
    /// Whether it is awaited, and the scheduler has kept its reply while a submitter has the rest.
    pub(super) is_reply_kept: bool,
    /// Whether it retired only because its device was lost. The driver may still touch its memory.
    pub(crate) may_be_running: bool,
}

/// What the scheduler needs to count an operation and to tell of it.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    /// How many bytes it copies or fills.
    pub(crate) bytes: usize,
    pub(crate) queued: Nanos,
    pub(crate) title: Title,
    pub(crate) class: Class,
}

impl Header {
    pub(crate) fn new(class: Class, title: Title, bytes: usize) -> Self {
        Self::of(Summary {
            bytes,
            queued: 0,
            title,
            class,
        })
    }

    pub(super) fn of(summary: Summary) -> Self {
        Self {
            dependencies: Dependencies::new(),
            summary,
            is_traced: false,
            uses_peer: false,
            may_begin_at_once: false,
            is_wanted: false,
            is_reply_kept: false,
            may_be_running: false,
        }
    }

    pub(crate) fn class(&self) -> Class {
        self.summary.class
    }

    /// `None` if it only orders or times other work.
    pub(crate) fn kind(&self) -> Option<OperationKind> {
        self.summary.title.kind
    }

    /// What it counts against the queue limits, whose bytes are those of host memory.
    pub(super) fn load(&self) -> Load {
        use OperationKind::*;
        let bytes = match self.kind() {
            Some(Upload | Download) => self.summary.bytes,
            Some(Launch | Replay | Native | Copy | Fill | Callback | Collective) | None => 0,
        };
        Load {
            operations: 1,
            bytes,
        }
    }
}
