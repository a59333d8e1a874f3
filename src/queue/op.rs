//! An operation, with everything that must stay alive until it retires.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use smallbox::SmallBox;
use smallbox::space::S8;
use smallvec::SmallVec;
use tokio::runtime::Handle;

use super::graph::Replay;
use super::hazards::Edges;
use super::husks;
use super::native::Native;
use super::slot::{Reply, Slot};
use super::storage::Storage;
use super::trace::Trace;
use crate::backend::graph::is_word_fill;
use crate::backend::{Function, Stamp};
use crate::threads::prefetch;
use crate::types::args::ArgPack;
use crate::types::dims::LaunchShape;
use crate::types::error::Result;
use crate::types::operation::OperationKind;
use crate::types::region::Region;
use crate::types::signature::KernelInfo;

/// It is boxed because it is moved from list to list, mostly under the machine's lock.
pub(crate) struct Op(Box<Body>);

impl Deref for Op {
    type Target = Body;

    fn deref(&self) -> &Body {
        &self.0
    }
}

impl DerefMut for Op {
    fn deref_mut(&mut self) -> &mut Body {
        &mut self.0
    }
}

/// The work comes last, since most kinds fill only its start.
#[repr(C, align(64))]
pub(crate) struct Body {
    /// What it waits for in other streams. Edges are removed as they are met.
    pub(super) edges: Edges,
    /// Its memory, in the order in which the accesses were declared.
    pub(super) holds: SmallVec<[Arc<Storage>; 4]>,
    /// Taken when the operation is resolved.
    pub(super) reply: Option<Arc<dyn Reply>>,
    /// The host memory that it holds.
    pub(super) bytes: usize,
    /// Whether an event or another stream waits for this very operation.
    pub(super) wanted: bool,
    pub(super) trace: Option<Box<Trace>>,
    pub(super) work: Work,
}

#[repr(u8)]
pub(crate) enum Work {
    /// Only a place in the order: a wait, or a command on no bytes.
    Nothing,
    Launch {
        function: Arc<dyn Function>,
        shape: LaunchShape,
        args: ArgPack,
    },
    /// With `pinned`, the host memory is held too, and the device reads it directly.
    Upload {
        src: Box<dyn HostData>,
        dst: Region,
        pinned: bool,
    },
    Download {
        src: Region,
        dst: Box<dyn HostData>,
        pinned: bool,
    },
    /// A copy within the stream's device.
    Copy {
        src: Region,
        dst: Region,
    },
    /// A copy that involves another device. The source is held first.
    Transit {
        src: Region,
        dst: Region,
    },
    Fill {
        pattern: SmallVec<[u8; 16]>,
        dst: Region,
    },
    Replay(Replay),
    Native(Box<Native>),
    StartTimer(Arc<TimerCell>),
    StopTimer {
        timer: Arc<TimerCell>,
        end: Option<Box<dyn Stamp>>,
        slot: Arc<Slot<std::time::Duration>>,
    },
    /// It is called once at most, and drops the user's closure then. A small one needs no allocation.
    Callback(SmallBox<dyn FnMut() -> Result<()> + Send, S8>),
    /// With no runtime, the future runs on a worker.
    AsyncCallback {
        future: BoxFuture<'static, Result<()>>,
        runtime: Option<Handle>,
        /// Whether it is a test's hold on the stream, which no record shows.
        is_hold: bool,
    },
}

impl Work {
    /// Its kind and its size in bytes, unless it only orders or times other work.
    pub(super) fn summary(&self) -> Option<(OperationKind, usize)> {
        Some(match self {
            Self::Launch { .. } => (OperationKind::Launch, 0),
            Self::Replay(_) => (OperationKind::Replay, 0),
            Self::Native(_) => (OperationKind::Native, 0),
            Self::Upload { dst, .. } => (OperationKind::Upload, dst.len),
            Self::Download { src, .. } => (OperationKind::Download, src.len),
            Self::Copy { dst, .. } | Self::Transit { dst, .. } => (OperationKind::Copy, dst.len),
            Self::Fill { dst, .. } => (OperationKind::Fill, dst.len),
            Self::Callback(_) | Self::AsyncCallback { is_hold: false, .. } => {
                (OperationKind::Callback, 0)
            }
            Self::Nothing
            | Self::StartTimer(_)
            | Self::StopTimer { .. }
            | Self::AsyncCallback { is_hold: true, .. } => return None,
        })
    }

    /// Whether it runs a kernel that `chosen` picks.
    pub(super) fn launches(&self, chosen: impl Fn(&KernelInfo) -> bool) -> bool {
        match self {
            Self::Launch { function, .. } => chosen(function.info()),
            Self::Replay(replay) => replay.kernels().any(chosen),
            _ => false,
        }
    }
}

/// Where a timer's first reading goes.
pub(crate) type TimerCell = OnceLock<Box<dyn Stamp>>;

/// Host memory that a transfer owns, and hands back when it has succeeded.
pub(crate) trait HostData: Send {
    /// The same bytes each time, which do not move. They are writable if they are a destination.
    fn bytes(&self) -> *mut [u8];

    /// Gives the memory to the transfer's future.
    ///
    /// # Safety
    /// If the bytes are a destination, all of them have been written.
    unsafe fn deliver(self: Box<Self>);
}

impl Op {
    #[inline(always)]
    pub(crate) fn new(work: Work) -> Self {
        let bytes = match &work {
            Work::Upload { src: data, .. } | Work::Download { dst: data, .. } => data.bytes().len(),
            _ => 0,
        };
        let mut op = husks::take().unwrap_or_else(Self::empty);
        // What was there is `Nothing`, and to read that would wait for the other core.
        std::mem::forget(std::mem::replace(&mut op.work, work));
        (op.bytes, op.reply) = (bytes, None);
        op
    }

    fn empty() -> Self {
        Self(Box::new(Body {
            work: Work::Nothing,
            edges: Edges::new(),
            holds: SmallVec::new(),
            reply: None,
            bytes: 0,
            wanted: false,
            trace: None,
        }))
    }

    /// Keeps the box of an operation that has been settled, and so has nothing of the user's left.
    pub(super) fn recycle(mut self) {
        debug_assert!(matches!(self.work, Work::Nothing) && self.holds.is_empty());
        (self.edges, self.wanted) = (Edges::new(), false);
        if self.holds.spilled() {
            self.holds = SmallVec::new();
        }
        husks::give(self);
    }

    /// Starts to fetch it from the core that wrote it last: as much as a small callback fills.
    pub(super) fn fetch(&self) {
        prefetch::lines(
            std::ptr::from_ref::<Body>(self).addr(),
            std::mem::offset_of!(Body, work) + 128,
        );
    }

    /// Starts to fetch its slot.
    pub(super) fn fetch_reply(&self) {
        self.reply.iter().for_each(prefetch::shared);
    }

    /// Starts to fetch what running and settling it will write.
    pub(super) fn fetch_parts(&self) {
        self.holds.iter().take(4).for_each(prefetch::shared);
        match &self.work {
            Work::Launch { function, .. } => prefetch::shared(function),
            // Its future may be spinning on a launch's slot, but not on that of a callback in a batch.
            Work::Callback(_) => self.fetch_reply(),
            _ => {}
        }
    }

    /// Keeps `storage` until the operation retires, with no claim on its bytes.
    pub(crate) fn holding(mut self, storage: Option<Arc<Storage>>) -> Self {
        self.holds.extend(storage);
        self
    }
}

impl Body {
    /// Leaks its memory and its module, because a faulted driver might still touch them.
    pub(super) fn abandon(&self) {
        self.holds.iter().for_each(|storage| storage.abandon());
        if let Work::Launch { function, .. } = &self.work {
            std::mem::forget(function.clone());
        }
        if let Work::Replay(replay) = &self.work {
            replay.abandon();
        }
        if let Work::Native(native) = &self.work {
            native.abandon();
        }
    }

    /// Whether anyone waits for this operation in particular, so that it needs a mark of its own.
    pub(super) fn needs_mark(&self) -> bool {
        self.wanted || self.reply.as_ref().is_some_and(|reply| reply.is_awaited())
    }

    pub(super) fn is_callback(&self) -> bool {
        matches!(self.work, Work::Callback(_) | Work::AsyncCallback { .. })
    }

    /// Whether it is a host callback that no future, event or trace follows.
    pub(super) fn is_unwatched_callback(&self) -> bool {
        matches!(self.work, Work::Callback(_)) && !self.needs_mark() && self.trace.is_none()
    }

    /// Whether an inline stream may hand it over on the caller's thread. One that owns a user's value
    /// may not: the caller may hold a lock that the value's destructor takes.
    pub(super) fn may_run_inline(&self) -> bool {
        !self.keeps_worker() && !matches!(self.work, Work::Upload { .. } | Work::Download { .. })
    }

    /// Whether it runs outside its lane's order, and so must wait until all before it has retired.
    pub(super) fn runs_on_host(&self) -> bool {
        self.is_callback() || matches!(self.work, Work::Transit { .. })
    }

    /// Whether handing it over may keep the worker for long, so that it must not share a batch.
    pub(super) fn keeps_worker(&self) -> bool {
        match &self.work {
            Work::Launch { function, .. } => function.as_rust().is_some(),
            Work::Fill { pattern, dst } => !is_word_fill(pattern, *dst),
            Work::Replay(replay) => replay.is_list(),
            Work::Upload { pinned, .. } | Work::Download { pinned, .. } => !pinned,
            Work::Native(_) => true,
            _ => self.runs_on_host(),
        }
    }
}
