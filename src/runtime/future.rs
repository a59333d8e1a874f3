//! Waiting for an operation's answer: spinning for it, polling the device for it, or sleeping.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::callback_scope::{self, Position};
use super::dispatcher::{Attendance, Dispatcher, StreamRef};
use super::executors::inline;
use super::oneshot::Oneshot;
use crate::scheduler::StreamTimeline;
use crate::threads::fork;
use crate::threads::spin::{self, Backoff};
use crate::threads::sync::{local, now};
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// The longest spin within one `poll`.
const POLL_SPIN: Duration = Duration::from_micros(3);

/// How long a future wakes itself before it leaves that to a worker: about the cost of a wake-up
/// from sleep.
const EAGER_FOR: Duration = Duration::from_micros(20);

/// After this many waits in a row that ended within one `poll`, a future yields first, so that a
/// loop of quick operations does not keep other tasks from running.
const MAX_WITHOUT_YIELD: u32 = 16;

/// The same for inline streams: the budget that Tokio gives a task.
const MAX_INLINE_WITHOUT_YIELD: u32 = 128;

local! {
    /// How spinning has fared on this thread. It affects speed only.
    static BACKOFF: Cell<Backoff> = const { Cell::new(Backoff::new()) };
    /// The same for spinning after an alert.
    static ALERT_BACKOFF: Cell<Backoff> = const { Cell::new(Backoff::new()) };
    static WITHOUT_YIELD: Cell<u32> = const { Cell::new(0) };
}

/// What a future does at its next poll, if it has no answer by then.
pub(super) enum Waiting {
    /// It begins to spin, if that has been paying off on its thread.
    Unpolled,
    Spinning {
        until: Instant,
        /// Whether it has spun from its first poll on, and whether it has been alerted.
        is_eager: bool,
        is_alerted: bool,
    },
    Asleep,
    /// It sleeps, once it has seen to it that the device's executor runs on its runtime.
    Attending(Arc<Dispatcher>, Option<Attendance>),
    /// It polls the device itself, briefly, and then sleeps.
    Inline(StreamRef),
}

impl Waiting {
    /// How the futures of a stream begin to wait.
    #[inline]
    pub(super) fn new(
        (dispatcher, timeline): (&Arc<Dispatcher>, &Arc<StreamTimeline>),
        is_inline: bool,
        policy: WaitPolicy,
    ) -> Self {
        if dispatcher.is_cooperative {
            return Self::Attending(dispatcher.clone(), None);
        }
        match (is_inline, policy) {
            (true, _) => Self::Inline(StreamRef::new(dispatcher, timeline.clone())),
            (false, WaitPolicy::Sleep) => Self::Asleep,
            (false, WaitPolicy::Adaptive | WaitPolicy::Spin) => Self::Unpolled,
        }
    }
}

/// The future's side of a [`Oneshot`].
pub(crate) struct OpFuture<T> {
    oneshot: Arc<Oneshot<T>>,
    /// The stream, and how many of its operations the future waits for.
    awaited: Position,
    waiting: Waiting,
}

impl<T> OpFuture<T> {
    pub(super) fn new(oneshot: Arc<Oneshot<T>>, awaited: Position, waiting: Waiting) -> Self {
        Self {
            oneshot,
            awaited,
            waiting,
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        if matches!(self.waiting, Waiting::Inline(_)) {
            // Such futures are nearly always ready at once, and a loop of them must yield at times.
            let streak = WITHOUT_YIELD.replace(0);
            if streak >= MAX_INLINE_WITHOUT_YIELD {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            WITHOUT_YIELD.set(streak + 1);
        }
        if !self.oneshot.is_resolved() {
            fork::check()?;
            if callback_scope::is_within(self.awaited.0, self.awaited.1) {
                return Poll::Ready(Err(callback_scope::own_stream_error()));
            }
            if self.wait_briefly().is_pending() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let answer = self.oneshot.take_or_register(cx.waker());
        if let (
            Poll::Ready(_),
            Waiting::Spinning {
                is_eager,
                is_alerted,
                ..
            },
        ) = (&answer, &self.waiting)
        {
            is_eager.then(|| BACKOFF.set(Backoff::new()));
            is_alerted.then(|| ALERT_BACKOFF.set(Backoff::new()));
        }
        answer
    }

    /// Waits for as long as that beats sleeping. `Pending` asks to be polled again at once.
    fn wait_briefly(&mut self) -> Poll<()> {
        if self.oneshot.take_alert() && ALERT_BACKOFF.with(Backoff::attempt_in) {
            self.waiting = Waiting::Spinning {
                until: now() + spin::ALERT_SPIN,
                is_eager: matches!(self.waiting, Waiting::Spinning { is_eager: true, .. }),
                is_alerted: true,
            };
        }
        let deadline = match &mut self.waiting {
            Waiting::Asleep => return Poll::Ready(()),
            Waiting::Attending(dispatcher, attendance) => {
                *attendance = dispatcher.spawner.attend();
                return Poll::Ready(());
            }
            Waiting::Inline(stream) => {
                inline::wait(stream, &|| !self.oneshot.is_resolved());
                self.waiting = Waiting::Asleep;
                return Poll::Ready(());
            }
            Waiting::Spinning { until, .. } => *until,
            Waiting::Unpolled => {
                if spin::cores() == 1 || !BACKOFF.with(Backoff::attempt_in) {
                    self.waiting = Waiting::Asleep;
                    return Poll::Ready(());
                }
                let until = now() + EAGER_FOR;
                self.waiting = Waiting::Spinning {
                    until,
                    is_eager: true,
                    is_alerted: false,
                };
                until
            }
        };
        let streak = WITHOUT_YIELD.replace(0);
        if streak < MAX_WITHOUT_YIELD && spin::until(POLL_SPIN, || self.oneshot.is_resolved()) {
            WITHOUT_YIELD.set(streak + 1);
        } else if now() < deadline {
            return Poll::Pending;
        } else {
            self.waiting = Waiting::Asleep;
        }
        Poll::Ready(())
    }
}

impl<T> Drop for OpFuture<T> {
    fn drop(&mut self) {
        self.oneshot.abandon();
    }
}
