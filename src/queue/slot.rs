//! Where an operation's answer meets its future.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::callback;
use super::inline::Inline;
use super::progress::StreamKey;
use super::simulation::{Simulation, Site};
use crate::threads::foreign;
use crate::threads::spin::{self, Backoff};
use crate::threads::sync::atomic::{AtomicU8, Ordering};
use crate::threads::sync::{Mutex, local, lock, now};
use crate::types::error::{Error, Result};

/// The longest spin within one `poll`.
const POLL_SPIN: Duration = Duration::from_micros(3);

/// How long a future wakes itself before it leaves that to a worker: about the cost of a wake-up
/// from sleep.
const EAGER_FOR: Duration = Duration::from_micros(20);

/// After this many waits in a row that ended within one `poll`, a future yields first, so that a
/// loop of quick operations does not keep other tasks from running.
const MOST_WITHOUT_YIELD: u32 = 16;

/// The same for inline streams: the budget that Tokio gives a task.
const MOST_INLINE_WITHOUT_YIELD: u32 = 128;

local! {
    /// How spinning has fared on this thread. It affects speed only.
    static BACKOFF: Cell<Backoff> = const { Cell::new(Backoff::new()) };
    static WITHOUT_YIELD: Cell<u32> = const { Cell::new(0) };
}

/// The queue's side of a [`Slot`].
pub(super) trait Reply: Send + Sync {
    /// Whether the future still exists.
    fn is_awaited(&self) -> bool;

    /// Answers the future, and wakes it. On success, the value has been [put](Slot::put).
    fn resolve(&self, outcome: Result<()>);

    /// Drops the value of a future that is gone. The slot then holds nothing of the user's.
    fn discard(&self);

    /// Whether, after a success, it holds nothing that must be dropped, whatever its future does.
    fn is_plain(&self) -> bool;
}

/// The outcome is known: the error in `inner`, or else success.
const RESOLVED: u8 = 1;
/// A waker has been left in `inner`. Whoever sets this bit or [`RESOLVED`] second sees the other.
const HAS_WAKER: u8 = 2;
/// The future is gone.
const ABANDONED: u8 = 4;

/// A success that is being spun for takes one write, and no lock.
pub(crate) struct Slot<T> {
    state: AtomicU8,
    inner: Mutex<Inner<T>>,
}

struct Inner<T> {
    value: Option<T>,
    error: Option<Error>,
    waker: Option<Waker>,
}

impl<T> Slot<T> {
    /// A slot whose value, if it is not given here, is [put](Self::put) later.
    pub(crate) fn new(value: Option<T>) -> Arc<Self> {
        let inner = Mutex::new(Inner {
            value,
            error: None,
            waker: None,
        });
        Arc::new(Self {
            state: AtomicU8::new(0),
            inner,
        })
    }

    /// Stores the value that the future gives if the operation succeeds.
    pub(crate) fn put(&self, value: T) {
        lock(&self.inner).value = Some(value);
    }

    fn is_resolved(&self) -> bool {
        self.state.load(Ordering::Acquire) & RESOLVED != 0
    }

    /// Takes the answer, or else leaves `waker` for when it comes.
    fn take_or_register(&self, waker: &Waker) -> Poll<Result<T>> {
        if !self.is_resolved() {
            // Cloning and dropping a waker run foreign code, which stays outside the lock.
            let mut spare = Some(waker.clone());
            std::mem::swap(&mut lock(&self.inner).waker, &mut spare);
            if self.state.fetch_or(HAS_WAKER, Ordering::AcqRel) & RESOLVED == 0 {
                return Poll::Pending;
            }
            drop(self.take_waker());
        }
        let mut inner = lock(&self.inner);
        Poll::Ready(match &inner.error {
            Some(error) => Err(error.clone()),
            None => inner.value.take().ok_or_else(|| {
                Error::invalid("a future was polled again after it had given its result")
            }),
        })
    }

    fn take_waker(&self) -> Option<Waker> {
        lock(&self.inner).waker.take()
    }
}

impl<T: Send> Reply for Slot<T> {
    fn is_awaited(&self) -> bool {
        self.state.load(Ordering::Relaxed) & ABANDONED == 0
    }

    fn is_plain(&self) -> bool {
        !std::mem::needs_drop::<T>()
    }

    fn discard(&self) {
        if std::mem::needs_drop::<T>() {
            let value = lock(&self.inner).value.take();
            let _ = foreign(|| drop(value));
        }
    }

    fn resolve(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            lock(&self.inner).error = Some(error);
        }
        if self.state.fetch_or(RESOLVED, Ordering::AcqRel) & HAS_WAKER != 0
            && let Some(waker) = self.take_waker()
        {
            let _ = foreign(|| waker.wake());
        }
    }
}

/// The future's side of a [`Slot`].
pub(crate) struct Waiter<T> {
    slot: Arc<Slot<T>>,
    /// It waits for the first `count` operations of `stream`.
    stream: StreamKey,
    count: u64,
    phase: Phase,
}

/// What a future does while it has no answer.
pub(super) enum Manner {
    Spin,
    Sleep,
    /// Sleeps, once it has seen to it that the Mock is being driven.
    Attend(Arc<Simulation>),
    /// Polls the device itself, briefly, and then sleeps.
    Inline(Inline),
}

enum Phase {
    Unpolled,
    EagerUntil(Instant),
    Asleep,
    Attending(Arc<Simulation>, Option<Arc<Site>>),
    Inline(Inline),
}

impl<T> Waiter<T> {
    pub(super) fn new(slot: Arc<Slot<T>>, stream: StreamKey, count: u64, manner: Manner) -> Self {
        let phase = match manner {
            Manner::Spin => Phase::Unpolled,
            Manner::Sleep => Phase::Asleep,
            Manner::Attend(simulation) => Phase::Attending(simulation, None),
            Manner::Inline(inline) => Phase::Inline(inline),
        };
        Self {
            slot,
            stream,
            count,
            phase,
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        if matches!(self.phase, Phase::Inline(_)) {
            // Such futures are nearly always ready at once, and a loop of them must yield at times.
            let streak = WITHOUT_YIELD.replace(0);
            if streak >= MOST_INLINE_WITHOUT_YIELD {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            WITHOUT_YIELD.set(streak + 1);
        }
        if !self.slot.is_resolved() {
            if callback::is_behind_current(self.stream, self.count) {
                return Poll::Ready(Err(callback::own_stream_error()));
            }
            if self.spin().is_pending() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let answer = self.slot.take_or_register(cx.waker());
        if answer.is_ready() && matches!(self.phase, Phase::EagerUntil(_)) {
            BACKOFF.set(Backoff::new());
        }
        answer
    }

    /// Spins while that is worth it. `Pending` asks to be polled again at once.
    fn spin(&mut self) -> Poll<()> {
        let deadline = match self.phase {
            Phase::Asleep => return Poll::Ready(()),
            Phase::Attending(ref simulation, ref mut site) => {
                *site = simulation.attend();
                return Poll::Ready(());
            }
            Phase::Inline(ref inline) => {
                inline.wait(|| !self.slot.is_resolved());
                self.phase = Phase::Asleep;
                return Poll::Ready(());
            }
            Phase::EagerUntil(deadline) => deadline,
            Phase::Unpolled => {
                let mut backoff = BACKOFF.get();
                let attempt = spin::cores() > 1 && backoff.attempt();
                BACKOFF.set(backoff);
                if !attempt {
                    self.phase = Phase::Asleep;
                    return Poll::Ready(());
                }
                now() + EAGER_FOR
            }
        };
        self.phase = Phase::EagerUntil(deadline);
        let streak = WITHOUT_YIELD.replace(0);
        if streak < MOST_WITHOUT_YIELD && spin::until(POLL_SPIN, || self.slot.is_resolved()) {
            WITHOUT_YIELD.set(streak + 1);
        } else if now() < deadline {
            return Poll::Pending;
        } else {
            self.phase = Phase::Asleep;
        }
        Poll::Ready(())
    }
}

impl<T> Drop for Waiter<T> {
    fn drop(&mut self) {
        let slot = &self.slot;
        if !slot.is_resolved() && slot.state.fetch_or(ABANDONED, Ordering::Relaxed) & HAS_WAKER != 0
        {
            // A waker keeps its task allocated, and the operation may stay queued for long.
            drop(slot.take_waker());
        }
    }
}
