//! The executor of a real device: a pool of workers, which may block and may spin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::waiting::{Polled, Waiter};
use crate::runtime::call::call;
use crate::runtime::device::DeviceCore;
use crate::runtime::dispatcher::{Dispatcher, Spawner, StreamRef};
use crate::runtime::fence::QueuedFence;
use crate::runtime::op::{Body, Runtime};
use crate::runtime::settle::answer_failures;
use crate::runtime::step_loop::{self, Context, Executor};
use crate::runtime::submit::submit;
use crate::scheduler::{
    Batch, Fencing, Prospect, Report, Retired, Role, Schedulable, Scheduler, Thread,
};
use crate::threads::spin::{self, LINGER, Permit};
use crate::threads::{self, Job, Worker, WorkerPool, prefetch};
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// A batch of this many spreads the cost of the lock and of a fence thinly, and still bounds how far
/// retirement lags behind the device.
const MAX_BATCH: usize = 64;

/// How long unfenced work waits for more to share its fence, while someone waits for earlier work:
/// about the time of one CUDA launch.
const FENCE_DELAY: Duration = Duration::from_micros(3);

/// This many callbacks in a row that nobody waits for are a flood.
const FLOOD: usize = 16;

/// In a flood, a worker that has taken fewer callbacks than this has caught up, and lets more gather.
/// Taking each as it comes would keep the lock from the thread that queues them.
const CAUGHT_UP: usize = 48;

/// About how long a thread takes to queue that many.
const GATHERING: Duration = Duration::from_micros(8);

/// A dispatcher for `device`, with workers of its own. It fails if the device is lost.
pub(crate) fn on_workers(device: Arc<DeviceCore>) -> Result<Arc<Dispatcher>> {
    Dispatcher::new(device, (MAX_BATCH, 0), Workers(WorkerPool::borrowing()))
}

struct Workers(Arc<WorkerPool<RoleJob>>);

impl Spawner for Workers {
    fn spawn(&self, stream: StreamRef, role: Role) {
        self.0.push(RoleJob(stream, role));
    }
}

struct RoleJob(StreamRef, Role);

impl Job for RoleJob {
    fn run(self, worker: &mut Worker<'_, Self>) {
        let Self(stream, role) = self;
        prefetch_next(&stream, Scheduler::<Runtime>::RECORD_BYTES);
        let mut executor = OnWorker {
            worker,
            is_salvager: role == Role::Salvager,
            may_spin: true,
            unwatched: 0,
            steps_aside: false,
            waiter: Waiter::default(),
        };
        step_loop::run(&stream, (role, Report::Nothing), &mut executor);
    }

    fn is_locked_out(&self) -> bool {
        self.0.dispatcher.is_locked()
    }

    fn prefetch(&self, ahead: usize) {
        match ahead {
            1 => prefetch_next(&self.0, Scheduler::<Runtime>::RECORD_BYTES),
            _ => prefetch::whole(&self.0.timeline),
        }
    }
}

/// Starts to fetch what the stream's next step needs, if an operation has just been queued.
fn prefetch_next(stream: &StreamRef, record_bytes: usize) {
    let (timeline, [record, pending]) = (&stream.timeline, &stream.timeline.hints);
    prefetch::lines(record.load(Relaxed), record_bytes);
    prefetch::lines(pending.load(Relaxed), 1);
    let [op, oneshot] = &timeline.signal.hints;
    prefetch::lines(op.load(Relaxed), size_of::<Body>());
    prefetch::to_read(oneshot.load(Relaxed), 1);
}

struct OnWorker<'a, 'pool> {
    worker: &'a mut Worker<'pool, RoleJob>,
    is_salvager: bool,
    /// False for the step after a spin has timed out.
    may_spin: bool,
    /// How many callbacks in a row nobody has waited for.
    unwatched: usize,
    /// Whether the stream goes to the back of the pool's queue, to be polled again from there.
    steps_aside: bool,
    waiter: Waiter,
}

impl Executor for OnWorker<'_, '_> {
    fn thread(&mut self) -> Option<Thread> {
        (!self.steps_aside).then_some(Thread::Own {
            may_spin: self.may_spin,
            is_in_flood: self.unwatched >= FLOOD,
        })
    }

    fn begin_work(&mut self, sleeps: bool) {
        self.may_spin |= sleeps;
        self.worker.stop_searching();
    }

    fn settle(&mut self, stream: &StreamRef, retired: &mut Retired<Runtime>) {
        // A destructor may call a driver that is stuck, and the salvager has no successor.
        if self.is_salvager && !retired.is_empty() {
            answer_failures(retired, &stream.timeline);
            let (stream, mut retired) = (stream.clone(), std::mem::take(retired));
            return threads::spawn_brief(move || stream.settle(&mut retired));
        }
        // A value is kept for the sake of its destructor, which is as likely to block as a callback.
        let _blocking = (!retired.kept.is_empty()).then(|| self.worker.blocking());
        stream.settle(retired);
    }

    fn submit(
        &mut self,
        at: &Context<'_>,
        mut batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>> {
        let is_stopped = || at.stream.timeline.has_failed();
        let (on, begun) = ((at.stream.device(), at.policy), &at.stream.timeline.begun);
        let blocking = self.worker.blocking();
        submit(&mut batch, on, (is_stopped, begun));
        drop(blocking);
        // With no fence to poll, a worker that other streams wait for need not be asked to linger.
        let is_done =
            matches!(batch.outcome.fencing, Fencing::Finished) && self.worker.is_in_demand();
        (self.may_spin, self.unwatched) = (!is_done, 0);
        Some(batch)
    }

    fn call(
        &mut self,
        at: &Context<'_>,
        batch: Box<Batch<Runtime>>,
    ) -> Option<Box<Batch<Runtime>>> {
        let blocking = batch.abort.is_none().then(|| self.worker.blocking());
        let batch = call(at.stream, batch)?;
        let begun = batch.outcome.begun;
        drop(blocking);
        self.may_spin = true;
        self.unwatched = match batch.ops[..begun].last() {
            Some(last) if !last.needs_fence() => self.unwatched + begun,
            Some(_) | None => 0,
        };
        if self.unwatched >= FLOOD
            && begun < CAUGHT_UP
            && at.policy != WaitPolicy::Sleep
            && let Some(_permit) = Permit::take()
        {
            spin::until(GATHERING, || false);
        }
        Some(batch)
    }

    fn poll(&mut self, at: &Context<'_>, count: u64, queued: &QueuedFence) -> Result<bool> {
        let _blocking = self.worker.blocking();
        let polled = (self.waiter).poll(at, (count, queued), || self.worker.is_in_demand());
        self.may_spin = !matches!(polled, Ok(Polled::InVain));
        self.steps_aside = matches!(polled, Ok(Polled::Interrupted)) && !at.is_signalled();
        Ok(polled? == Polled::Reached)
    }

    fn wait(&mut self, at: &Context<'_>, count: u64, queued: &QueuedFence) -> Result<()> {
        let _blocking = self.worker.blocking();
        self.waiter.wait(at, (count, queued))
    }

    fn linger(&mut self, at: &Context<'_>, prospect: Prospect) {
        let is_signalled = || at.is_signalled();
        self.may_spin = match prospect {
            Prospect::Work => self.worker.linger(LINGER, is_signalled),
            Prospect::WorkBeforeFence => self.worker.linger(FENCE_DELAY, is_signalled),
            Prospect::Producer => self.worker.expect(is_signalled),
        };
        if self.may_spin {
            at.stream.prefetch(&at.stream.timeline.hints);
            prefetch_next(at.stream, 0);
        }
    }
}
