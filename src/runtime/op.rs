//! An operation, with everything that must stay alive until it retires.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::fence::{Queue, QueuedFence};
use super::oneshot::Reply;
use super::ops::Work;
use super::storage::Storage;
use super::trace::Trace;
use crate::scheduler::{Header, Payloads, Schedulable};
use crate::threads::prefetch;
use crate::types::error::Error;

/// The types that the runtime has its schedulers carry.
pub(super) enum Runtime {}

impl Payloads for Runtime {
    type Op = Op;
    type Reply = Reply;
    type Queue = Queue;
    type Fence = QueuedFence;

    fn is_awaited(reply: &Reply) -> bool {
        reply.0.is_awaited()
    }

    fn alert(reply: &Reply) -> Option<Waker> {
        reply.0.alert()
    }
}

/// It is boxed because it is moved from list to list, mostly under the scheduler's lock.
pub(super) type Op = Box<Body>;

/// The work comes last, since most kinds fill only its start.
#[repr(C, align(64))]
pub(super) struct Body {
    pub(super) header: Header,
    /// The allocations that it accesses.
    pub(super) holds: SmallVec<[Arc<Storage>; 4]>,
    /// Taken when the operation is resolved, unless it can be resolved in place.
    pub(super) reply: Option<Reply>,
    pub(super) trace: Option<Box<Trace>>,
    pub(super) work: Work,
}

impl Body {
    /// An operation that holds nothing.
    pub(super) fn empty() -> Op {
        Box::new(Self {
            header: Work::Marker.header(),
            holds: SmallVec::new(),
            reply: None,
            trace: None,
            work: Work::Marker,
        })
    }

    /// Starts to fetch it from the core that wrote it last: as much as a small callback fills.
    pub(super) fn prefetch(&self) {
        let bytes = std::mem::offset_of!(Body, work) + 128;
        prefetch::lines(std::ptr::from_ref(self).addr(), bytes);
    }

    /// Starts to fetch the counts of references that settling it will write.
    pub(super) fn prefetch_holds(&self) {
        self.holds.iter().take(4).for_each(prefetch::shared);
        if let Work::Launch(launch) = &self.work {
            prefetch::shared(&launch.function);
        }
    }

    /// Leaks its memory and its modules, because a faulted driver might still touch them.
    pub(super) fn abandon(&mut self, is_running: bool) {
        self.holds.iter().for_each(|storage| storage.abandon());
        self.work.abandon(is_running);
    }

    /// Leaks all that it holds, because a panic has left it unknown what the driver was given.
    pub(super) fn leak(&mut self) {
        self.abandon(true);
        std::mem::forget(std::mem::replace(&mut self.work, Work::Marker));
    }

    /// Drops all that it holds, apart from its reply. That may run a user's destructors.
    pub(super) fn release(&mut self) {
        self.holds.clear();
        self.work = Work::Marker;
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        // Only a panic of our own drops an operation that has not been released.
        if std::thread::panicking() {
            self.leak();
            std::mem::forget((std::mem::take(&mut self.holds), self.trace.take()));
        }
    }
}

impl Schedulable for Op {
    type Reply = Reply;

    fn header(&self) -> &Header {
        &self.header
    }

    fn header_mut(&mut self) -> &mut Header {
        &mut self.header
    }

    fn is_awaited(&self) -> bool {
        self.reply.as_ref().is_some_and(Runtime::is_awaited)
    }

    fn take_reply(&mut self) -> Option<Reply> {
        self.reply.take()
    }

    fn reply(&self) -> Option<&Reply> {
        self.reply.as_ref()
    }

    fn peer_fault(&self) -> Option<Error> {
        let holds = self.header.uses_peer.then_some(&self.holds)?;
        holds
            .iter()
            .find_map(|storage| storage.device.check().err())
    }
}
