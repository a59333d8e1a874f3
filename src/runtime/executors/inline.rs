//! The executor of an inline stream: the user's own thread, for a few steps.

use std::time::{Duration, Instant};

use crate::runtime::dispatcher::StreamRef;
use crate::runtime::fence::QueuedFence;
use crate::runtime::op::Runtime;
use crate::runtime::step_loop::{self, Context, Executor};
use crate::runtime::submit::submit as submit_batch;
use crate::scheduler::{Batch, Report, Role, Thread};
use crate::threads::forecast::Advice;
use crate::threads::spin::WORKER_SPIN;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// One call takes no more steps than this, however much other threads queue meanwhile. It is enough
/// to poll and retire, one by one, the fences of a full native queue.
const MAX_STEPS: usize = 24;

/// Submits what has just been admitted. Admission has made this thread the submitter.
pub(in crate::runtime) fn submit(stream: &StreamRef) {
    run(stream, &|| false);
}

/// Polls the device briefly while the caller `awaits` its work, unless another thread is seeing to
/// the stream. If the caller still waits afterwards, another thread is.
pub(in crate::runtime) fn wait(stream: &StreamRef, awaits: &dyn Fn() -> bool) {
    let address = stream.timeline.address;
    if stream.dispatcher.with(|scheduler| scheduler.claim(address)) {
        run(stream, awaits);
    }
}

fn run(stream: &StreamRef, awaits: &dyn Fn() -> bool) {
    let mut executor = Borrowed {
        awaits,
        steps_left: MAX_STEPS,
        spin_left: WORKER_SPIN,
    };
    let mut has_run = false;
    stream.device().backend.borrow_thread(&mut || {
        has_run = true;
        step_loop::run(stream, (Role::Submitter, Report::Nothing), &mut executor);
    });
    if !has_run {
        step_loop::pass_on(stream, Report::Nothing);
    }
}

struct Borrowed<'a> {
    awaits: &'a dyn Fn() -> bool,
    steps_left: usize,
    spin_left: Duration,
}

impl Executor for Borrowed<'_> {
    fn thread(&mut self) -> Option<Thread> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let awaits = (self.awaits)();
        Some(Thread::Borrowed { awaits })
    }

    fn submit(
        &mut self,
        at: &Context<'_>,
        mut batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>> {
        let is_stopped = || at.stream.timeline.has_failed();
        let on = (at.stream.device(), at.policy);
        submit_batch(&mut batch, on, (is_stopped, &at.stream.timeline.begun));
        Some(batch)
    }

    fn poll(&mut self, at: &Context<'_>, _: u64, queued: &QueuedFence) -> Result<bool> {
        let (start, fence) = (Instant::now(), &queued.fence);
        let forecasts = &at.stream.device().forecasts;
        let advice = forecasts.advise(queued.work, start - queued.queued_at);
        let is_long = matches!(advice, Advice::Nap(_) | Advice::Sleep);
        let polled = match at.policy != WaitPolicy::Sleep && fence.is_worth_polling() && !is_long {
            true => fence.poll_for(self.spin_left, || false),
            false => Ok(false),
        };
        self.spin_left = self.spin_left.saturating_sub(start.elapsed());
        if !matches!(polled, Ok(true)) {
            self.steps_left = 0;
        }
        polled
    }

    fn call(&mut self, _: &Context<'_>, _: Box<Batch<Runtime>>) -> Option<Box<Batch<Runtime>>> {
        unreachable!("a borrowed thread is given no callbacks")
    }
}
