//! Where an operation's answer meets its future.

use std::mem::needs_drop;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::callback_scope;
use crate::threads::sync::atomic::{AtomicU8, Ordering};
use crate::threads::sync::{OrderedMutex, Rank};
use crate::threads::{self, foreign};
use crate::types::error::{Error, ErrorKind, Result};

/// The outcome is known: the error in `inner`, or else success.
const RESOLVED: u8 = 1;
/// A waker has been left in `inner`. Whoever sets this bit or [`RESOLVED`] second sees the other.
const HAS_WAKER: u8 = 2;
/// The future is gone.
const ABANDONED: u8 = 4;
/// The answer is near, and the future has yet to notice.
const ALERTED: u8 = 8;

/// A oneshot is as large as its value, and an operation in the pool counts against no limit.
const MAX_POOLED_BYTES: usize = 88;

/// A success that is being spun for takes one write, and no lock. The state comes first, where
/// prefetches expect it.
#[repr(C)]
pub(crate) struct Oneshot<T> {
    state: AtomicU8,
    inner: OrderedMutex<Inner<T>>,
}

struct Inner<T> {
    value: Option<T>,
    error: Option<Error>,
    waker: Option<Waker>,
}

impl Oneshot<()> {
    /// A oneshot for an operation that gives no value.
    pub(crate) fn unit() -> Arc<Self> {
        Self::holding(Some(()))
    }
}

impl<T> Oneshot<T> {
    /// A oneshot whose value is [put](Self::put) later.
    pub(crate) fn empty() -> Arc<Self> {
        Self::holding(None)
    }

    fn holding(value: Option<T>) -> Arc<Self> {
        let inner = Inner {
            value,
            error: None,
            waker: None,
        };
        Arc::new(Self {
            state: AtomicU8::new(0),
            inner: OrderedMutex::new(Rank::Leaf, inner),
        })
    }

    /// Stores the value that the future gives if the operation succeeds.
    pub(crate) fn put(&self, value: T) {
        self.inner.lock().value = Some(value);
    }

    /// Fails the future now, whatever becomes of its operation.
    pub(crate) fn fail(&self, cause: Error)
    where
        T: Send,
    {
        self.answer(Err(cause));
    }

    pub(super) fn is_resolved(&self) -> bool {
        self.state.load(Ordering::Acquire) & RESOLVED != 0
    }

    /// Whether the future has been [alerted](Answer::alert) since it last asked.
    pub(super) fn take_alert(&self) -> bool {
        self.state.load(Ordering::Relaxed) & ALERTED != 0
            && self.state.fetch_and(!ALERTED, Ordering::Relaxed) & ALERTED != 0
    }

    /// Takes the answer, or else leaves `waker` for when it comes.
    pub(super) fn take_or_register(&self, waker: &Waker) -> Poll<Result<T>> {
        if !self.is_resolved() {
            // Cloning and dropping a waker run foreign code, which stays outside the lock.
            let mut spare = Some(waker.clone());
            std::mem::swap(&mut self.inner.lock().waker, &mut spare);
            if self.state.fetch_or(HAS_WAKER, Ordering::AcqRel) & RESOLVED == 0 {
                return Poll::Pending;
            }
            drop(self.take_waker());
        }
        let mut inner = self.inner.lock();
        Poll::Ready(match &inner.error {
            Some(error) => Err(error.clone()),
            None => inner.value.take().ok_or_else(|| {
                Error::invalid("a future was polled again after it had given its result")
            }),
        })
    }

    /// Notes that the future is gone.
    pub(super) fn abandon(&self) {
        if !self.is_resolved() && self.state.fetch_or(ABANDONED, Ordering::Relaxed) & HAS_WAKER != 0
        {
            // A waker keeps its task allocated, and the operation may stay queued for long.
            drop(self.take_waker());
        }
    }

    fn take_waker(&self) -> Option<Waker> {
        self.inner.lock().waker.take()
    }
}

/// A [`Oneshot`] of any type, as its operation sees it.
pub(crate) trait Answer: Send + Sync {
    /// Whether the future still exists.
    fn is_awaited(&self) -> bool;

    /// Says that the answer is near. The caller must wake the waker, which the future leaves again
    /// if it goes back to sleep.
    fn alert(&self) -> Option<Waker>;

    /// Answers the future, unless it has its answer. On success, the value has been [put](Oneshot::put).
    fn answer(&self, outcome: Result<()>);

    /// Answers the future with success, if that leaves the oneshot with nothing of the user's, and
    /// says whether it has. The oneshot may then be dropped at any time, on any thread.
    fn answer_in_place(&self) -> bool;

    /// Drops the value of a future that is gone.
    fn discard(&self);
}

impl<T: Send> Answer for Oneshot<T> {
    fn is_awaited(&self) -> bool {
        self.state.load(Ordering::Relaxed) & ABANDONED == 0
    }

    fn alert(&self) -> Option<Waker> {
        self.state.fetch_or(ALERTED, Ordering::Relaxed);
        self.take_waker()
    }

    fn answer(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && !self.is_resolved()
        {
            self.inner.lock().error = Some(error);
        }
        if self.state.fetch_or(RESOLVED, Ordering::AcqRel) & HAS_WAKER != 0
            && let Some(waker) = self.take_waker()
        {
            // A waker may poll its task at once, and that task is no callback.
            let _scope = callback_scope::enter(None);
            let _ = foreign(|| waker.wake());
        }
    }

    fn answer_in_place(&self) -> bool {
        // To read the state of a oneshot that is being spun on would move its cache line once more.
        let stays = size_of::<T>() <= MAX_POOLED_BYTES && !(needs_drop::<T>() && self.is_awaited());
        if stays {
            self.discard();
            self.answer(Ok(()));
        }
        stays
    }

    fn discard(&self) {
        if needs_drop::<T>() {
            let value = self.inner.lock().value.take();
            let _ = foreign(|| drop(value));
        }
    }
}

/// The operation's side of a [`Oneshot`].
pub(crate) struct Reply(pub(super) Arc<dyn Answer>);

impl Reply {
    /// Answers the future. If that is gone, this drops the value.
    pub(super) fn resolve(self, outcome: Result<()>) {
        self.0.answer(outcome);
        let _ = foreign(move || drop(self));
    }
}

impl Drop for Reply {
    /// Fails the future if a panic of our own is about to lose the reply.
    fn drop(&mut self) {
        if std::thread::panicking() && self.0.is_awaited() {
            let message = "the device is lost: stream-executor has panicked";
            let (oneshot, error) = (self.0.clone(), Error::new(ErrorKind::DeviceLost, message));
            // This thread may hold a lock, so it must not run the waker.
            threads::spawn_quietly(move || oneshot.answer(Err(error)));
        }
    }
}
