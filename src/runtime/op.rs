//! An operation, with everything that must stay alive until it retires.

use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::fence::{Queue, QueuedFence};
use super::oneshot::Reply;
use super::ops::Work;
use super::storage::{Storage, Touch};
use super::trace::Trace;
use crate::scheduler::{Header, Payloads, Schedulable};
use crate::threads::prefetch;
use crate::types::error::{Error, Result};
use crate::types::operation::OperationKind;

/// The types that the runtime has its schedulers carry.
pub(super) enum Runtime {}

impl Payloads for Runtime {
    type Op = Op;
    type Reply = Reply;
    type Queue = Queue;
    type Fence = QueuedFence;
    type PeerMemory = PeerMemory;

    fn stand_in(header: Header, reply: Option<Reply>) -> Op {
        let mut op = Body::empty();
        (op.header, op.reply) = (header, reply);
        op
    }

    fn is_awaited(reply: &Reply) -> bool {
        reply.0.is_awaited()
    }

    fn alert(reply: &Reply) -> Option<Waker> {
        reply.0.alert()
    }
}

pub(super) type PeerMemory = Vec<(Arc<Storage>, Touch)>;

/// It is boxed because it is moved from list to list, mostly under the scheduler's lock.
pub(super) type Op = Box<Body>;

/// The work comes last, since most kinds fill only its start.
#[repr(C, align(64))]
pub(super) struct Body {
    pub(super) header: Header,
    /// The allocations that it accesses. It writes to the first `written` of them.
    pub(super) holds: SmallVec<[Arc<Storage>; 4]>,
    written: usize,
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
            written: 0,
            reply: None,
            trace: None,
            work: Work::Marker,
        })
    }

    /// Keeps `storage` alive until it retires.
    #[inline]
    pub(super) fn hold(&mut self, storage: &Arc<Storage>, is_written: bool) {
        let last = self.holds.len();
        // The box may be one that is being reused.
        self.written = self.written.min(last);
        self.holds.push(storage.clone());
        if is_written {
            self.holds.swap(self.written, last);
            self.written += 1;
        }
    }

    /// Fails if the work of an abandoned device may still touch its memory in a way that conflicts.
    pub(super) fn check_quarantine(&self) -> Result<()> {
        let mut holds = self.holds.iter().enumerate();
        holds.try_for_each(|(index, storage)| storage.check_quarantine(index < self.written))
    }

    /// Where it and its oneshot are, for another thread to prefetch.
    pub(super) fn addresses(&self) -> [usize; 2] {
        let oneshot = self
            .reply
            .as_ref()
            .map(|reply| Arc::as_ptr(&reply.0).addr());
        [std::ptr::from_ref(self).addr(), oneshot.unwrap_or(0)]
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
    type PeerMemory = PeerMemory;

    fn header(&self) -> &Header {
        &self.header
    }

    fn header_mut(&mut self) -> &mut Header {
        &mut self.header
    }

    fn is_awaited(&self) -> bool {
        self.reply.as_ref().is_some_and(Runtime::is_awaited)
    }

    fn reply(&self) -> Option<&Reply> {
        self.reply.as_ref()
    }

    fn reply_mut(&mut self) -> &mut Option<Reply> {
        &mut self.reply
    }

    fn peer_memory(&self) -> PeerMemory {
        let is_copy = self.header.kind() == Some(OperationKind::Copy);
        let touch = |index| match (index < self.written, is_copy) {
            (true, _) => Touch::Writes,
            (false, true) => Touch::Copies,
            (false, false) => Touch::Reads,
        };
        Vec::from_iter(self.holds.iter().cloned().zip((0..).map(touch)))
    }

    fn communicator(&self) -> Option<usize> {
        Some(self.work.as_collective()?.communicator())
    }

    fn interruption(&self) -> Option<Waker> {
        Some(self.work.as_collective()?.interruption())
    }

    fn peer_fault(&self) -> Option<Error> {
        let holds = self.header.uses_peer.then_some(&self.holds)?;
        holds
            .iter()
            .find_map(|storage| storage.device.check().err())
    }
}
