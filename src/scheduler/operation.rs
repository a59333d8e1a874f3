//! What the scheduler knows of an operation, and the other values that it carries for the runtime.

use std::task::Waker;

use smallvec::SmallVec;

use super::timeline::Dependencies;
use crate::types::config::Load;
use crate::types::error::Error;
use crate::types::operation::OperationKind;

/// The types that pass through a scheduler. It stores them and hands them back.
pub(crate) trait Payloads: 'static {
    type Op: Schedulable<Reply = Self::Reply>;
    /// The way to resolve a future.
    type Reply: Send;
    /// A driver's in-order queue.
    type Queue: Send;
    /// A point in a native queue, which can be waited for.
    type Fence: Clone + Send;

    /// Whether the future of `reply` still exists.
    fn is_awaited(reply: &Self::Reply) -> bool;

    /// Tells the future of `reply` that its answer is near, and gives its waker if it sleeps.
    fn alert(reply: &Self::Reply) -> Option<Waker>;
}

/// An operation, as the scheduler sees it.
pub(crate) trait Schedulable: Send {
    type Reply;

    fn header(&self) -> &Header;

    fn header_mut(&mut self) -> &mut Header;

    /// Whether the operation has a future, and that still exists.
    fn is_awaited(&self) -> bool;

    /// Takes the way to resolve its future, to fail that before the operation can retire.
    fn take_reply(&mut self) -> Option<Self::Reply>;

    /// The way to resolve its future, unless that has been taken.
    fn reply(&self) -> Option<&Self::Reply>;

    /// The fault of another device whose memory it uses, if one is lost.
    fn peer_fault(&self) -> Option<Error>;

    /// Whether anyone waits for this operation in particular, so that a fence must follow it.
    fn needs_fence(&self) -> bool {
        self.header().is_wanted || self.is_awaited()
    }

    /// Whether it is a host callback whose end nobody can see, so that it may retire with the next.
    fn is_unwatched_callback(&self) -> bool {
        let header = self.header();
        header.class == Class::Callback && !header.is_traced && !self.needs_fence()
    }
}

/// Consecutive operations of one stream.
pub(crate) type Ops<P> = SmallVec<[<P as Payloads>::Op; 2]>;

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
    /// `None` if it only orders or times other work.
    pub(crate) kind: Option<OperationKind>,
    /// How many bytes it copies or fills.
    pub(crate) bytes: usize,
    pub(crate) class: Class,
    /// Whether a span or a record shows when it ends.
    pub(crate) is_traced: bool,
    /// Whether it uses the memory of another device.
    pub(crate) uses_peer: bool,
    /// Whether an event or another stream waits for this very operation.
    pub(super) is_wanted: bool,
    /// Whether it retired only because its device was lost. The driver may still touch its memory.
    pub(crate) may_be_running: bool,
}

impl Header {
    pub(crate) fn new(class: Class, kind: Option<OperationKind>, bytes: usize) -> Self {
        Self {
            dependencies: Dependencies::new(),
            kind,
            bytes,
            class,
            is_traced: false,
            uses_peer: false,
            is_wanted: false,
            may_be_running: false,
        }
    }

    /// What it counts against the queue limits, whose bytes are those of host memory.
    pub(super) fn load(&self) -> Load {
        use OperationKind::{Callback, Copy, Download, Fill, Launch, Native, Replay, Upload};
        let bytes = match self.kind {
            Some(Upload | Download) => self.bytes,
            Some(Launch | Replay | Native | Copy | Fill | Callback) | None => 0,
        };
        Load {
            operations: 1,
            bytes,
        }
    }
}
