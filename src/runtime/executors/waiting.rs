//! How a worker waits for a fence: by polling, on a timer, or asleep in the driver.

use std::time::{Duration, Instant};

use crate::runtime::fence::QueuedFence;
use crate::runtime::step_loop::Context;
use crate::threads::forecast::Advice;
use crate::threads::spin::{Permit, WORKER_SPIN};
use crate::threads::sync::{IS_MODEL, now};
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// While other jobs wait, a worker polls a fence between them until it is this old. That lets one
/// thread serve all the native queues of a device whose work is short.
const SHARED_POLLING: Duration = Duration::from_micros(300);

/// With less than this left, an alert would only delay the answer.
const MIN_ALERTED: Duration = Duration::from_micros(2);

/// Work that takes less than a wake-up cannot be foreseen by itself, and shares the alert before it.
const BRIEF: Duration = Duration::from_micros(30);

/// A fence, and how many operations it covers.
type Awaited<'a> = (u64, &'a QueuedFence);

#[derive(PartialEq)]
pub(super) enum Polled {
    Reached,
    /// There is other work to do, and the fence is worth polling again after it.
    Interrupted,
    /// It is time to sleep.
    InVain,
}

/// One worker's waits for the fences of one stream.
#[derive(Default)]
pub(super) struct Waiter {
    /// When it saw the last fence reached. The work behind that could not begin much sooner.
    last_reached: Option<Instant>,
}

impl Waiter {
    /// Polls for as long as that beats sleeping, or until the worker `is_in_demand`.
    pub(super) fn poll(
        &mut self,
        at: &Context<'_>,
        (count, queued): Awaited<'_>,
        is_in_demand: impl Fn() -> bool,
    ) -> Result<Polled> {
        let fence = &*queued.fence;
        let interrupted = |is_so| {
            if is_so {
                Polled::Interrupted
            } else {
                Polled::InVain
            }
        };
        if !Self::adapts(at, queued) {
            return Ok(match fence.poll_by(at.policy, || at.is_signalled())? {
                true => Polled::Reached,
                false => interrupted(at.is_signalled()),
            });
        }
        let elapsed = self.elapsed(queued);
        let left = match at.stream.device().forecasts.advise(queued.work, elapsed) {
            Advice::Sleep | Advice::Nap(_) if !is_in_demand() => return Ok(Polled::InVain),
            Advice::Poll(left) => left,
            Advice::None | Advice::Sleep | Advice::Nap(_) => Duration::ZERO,
        };
        let Some(_permit) = Permit::take() else {
            return Ok(Polled::InVain);
        };
        if left >= MIN_ALERTED && !is_in_demand() {
            alert(at, count);
        }
        if fence.poll_for(left + WORKER_SPIN, || at.is_signalled() || is_in_demand())? {
            self.learn(at, queued);
            return Ok(Polled::Reached);
        }
        Ok(interrupted(
            at.is_signalled() || is_in_demand() && elapsed < SHARED_POLLING,
        ))
    }

    /// Returns once the fence is reached.
    pub(super) fn wait(&mut self, at: &Context<'_>, (count, queued): Awaited<'_>) -> Result<()> {
        let (fence, forecasts) = (&*queued.fence, &at.stream.device().forecasts);
        if !Self::adapts(at, queued) {
            return fence.wait();
        }
        loop {
            let is_reached = match forecasts.advise(queued.work, self.elapsed(queued)) {
                Advice::Nap(time) => {
                    forecasts.nap(time);
                    fence.poll()?
                }
                Advice::Poll(left) if let Some(permit) = Permit::take() => {
                    alert(at, count);
                    let polled = fence.poll_for(left + WORKER_SPIN, || false)?;
                    drop(permit);
                    polled || fence.wait().map(|()| true)?
                }
                Advice::Poll(_) | Advice::None | Advice::Sleep => fence.wait().map(|()| true)?,
            };
            if is_reached {
                self.learn(at, queued);
                return Ok(());
            }
        }
    }

    fn adapts(at: &Context<'_>, queued: &QueuedFence) -> bool {
        at.policy == WaitPolicy::Adaptive && queued.fence.is_worth_polling() && !IS_MODEL
    }

    /// How long the device has had for the work before the fence.
    fn elapsed(&self, queued: &QueuedFence) -> Duration {
        let began = self.last_reached.unwrap_or(queued.queued_at);
        now() - began.max(queued.queued_at)
    }

    fn learn(&mut self, at: &Context<'_>, queued: &QueuedFence) {
        let forecasts = &at.stream.device().forecasts;
        forecasts.learn(queued.work, self.elapsed(queued));
        self.last_reached = Some(now());
    }
}

fn alert(at: &Context<'_>, count: u64) {
    let is_brief = |later: &QueuedFence| {
        let advice = (at.stream.device().forecasts).advise(later.work, Duration::ZERO);
        matches!(advice, Advice::Poll(left) if left < BRIEF)
    };
    (at.stream).with(|scheduler, key| scheduler.alert(key, count, is_brief));
}
