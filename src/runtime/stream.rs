//! What the API calls to queue work and to wait for it.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::callback_scope::{self, own_stream_error};
use super::collectives;
use super::device::DeviceCore;
use super::dispatcher::{Dispatcher, StreamRef};
use super::executors::inline;
use super::future::{OpFuture, Waiting};
use super::oneshot::{Oneshot, Reply};
use super::op::Op;
use super::ops::{Collective, Ticket, Work};
use super::room::{ReservedRoom, Room};
use super::storage::{Hazards, Place};
use super::trace::Trace;
use crate::scheduler::{
    Address, Admission, Class, Dependency, QueueClass, Refusal, Scheduler, StreamOptions,
};
use crate::threads::{foreign, fork, prefetch};
use crate::types::config::{Priority, StreamConfig, WaitPolicy};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Access;
use crate::types::shutdown::ShutdownGroup;
use crate::types::title::StreamName;

/// What the handles of one stream share. Dropping it leaves queued work to run.
#[repr(C)]
pub(crate) struct StreamCore {
    stream: StreamRef,
    /// A copy of the timeline's, so that prefetching need not wait for the timeline.
    hints: [AtomicUsize; 2],
    pub(crate) group: Arc<ShutdownGroup>,
    pub(crate) config: StreamConfig,
    /// Counts from 1 on each device. 0 is for the library's own work, which no queue limit refuses.
    pub(crate) id: u64,
    /// Wakes the stream's allocations that wait for memory, when it is cancelled or gets more work.
    pub(crate) changed: tokio::sync::Notify,
}

impl StreamCore {
    /// A stream of a user's, with its settings, or with none one for the library's own work. Only a
    /// dedicated stream can be refused.
    pub(crate) fn new(
        dispatcher: &Arc<Dispatcher>,
        group: &Arc<ShutdownGroup>,
        settings: Option<(StreamConfig, QueueClass)>,
    ) -> Result<Self> {
        let next_id = |_| dispatcher.device.streams_made.fetch_add(1, Relaxed) + 1;
        let id = settings.as_ref().map_or(0, next_id);
        let own = || {
            (
                StreamConfig::new().priority(Priority::High),
                QueueClass::Allocation,
            )
        };
        let (mut config, class) = settings.unwrap_or_else(own);
        // A cooperative executor decides the order of all work, so it borrows no threads.
        config.inline &= !dispatcher.is_cooperative;
        let options = StreamOptions {
            group: group.clone(),
            priority: config.priority,
            class,
            borrows_threads: config.inline,
        };
        let description = dispatcher.device.backend.description();
        let name = StreamName {
            device: (description.kind, description.ordinal),
            id,
            label: config.label.clone(),
        };
        let timeline = dispatcher.with(|scheduler| scheduler.add_stream(name, options))?;
        Ok(Self {
            stream: StreamRef::new(dispatcher, timeline),
            hints: Default::default(),
            group: group.clone(),
            config,
            id,
            changed: Default::default(),
        })
    }

    pub(crate) fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.stream.dispatcher
    }

    pub(crate) fn device(&self) -> &Arc<DeviceCore> {
        &self.stream.dispatcher.device
    }

    pub(crate) fn timeline(&self) -> &Arc<crate::scheduler::StreamTimeline> {
        &self.stream.timeline
    }

    pub(crate) fn address(&self) -> Address {
        self.stream.timeline.address
    }

    /// Starts to fetch what admission writes, to overlap that with the checks before it.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.stream.prefetch(&self.hints);
        let timeline = &self.stream.timeline;
        prefetch::to_read(Arc::as_ptr(timeline).addr(), 1);
        prefetch::to_read(std::ptr::from_ref(&timeline.signal).addr(), 1);
        prefetch::lines(Arc::as_ptr(timeline).addr() - 16, 1);
    }

    /// Queues `work`, which makes `accesses`, and whose answer goes to `oneshot`.
    #[inline(always)]
    pub(crate) fn enqueue<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Work,
        accesses: &[(Place<'_>, Access)],
        oneshot: Arc<Oneshot<T>>,
    ) -> Result<OpFuture<T>, Refusal> {
        fork::check().map_err(Refusal::Closed)?;
        Ok(self.enqueue_op(self.op(work), accesses, oneshot)?.0)
    }

    /// Like [`enqueue`](Self::enqueue). If the stream has come to the collective already, this gives its
    /// ticket, and the communicator is not told.
    pub(crate) fn enqueue_collective(
        &self,
        collective: Collective,
        accesses: &[(Place<'_>, Access)],
        oneshot: Arc<Oneshot<()>>,
    ) -> Result<(OpFuture<()>, Option<Ticket>), Refusal> {
        let mut op = self.op(|| Work::Collective(collective));
        let is_plain = !op.header.is_traced && !self.device().has_quarantine.load(Relaxed);
        op.header.may_begin_at_once = is_plain && !self.dispatcher().is_cooperative;
        let (future, admission) = self.enqueue_op(op, accesses, oneshot)?;
        let ticket = || collectives::ticket(&self.stream, admission.count);
        Ok((future, admission.is_begun.then(ticket)))
    }

    #[inline(always)]
    fn enqueue_op<T: Send + 'static>(
        &self,
        mut op: Op,
        accesses: &[(Place<'_>, Access)],
        oneshot: Arc<Oneshot<T>>,
    ) -> Result<(OpFuture<T>, Admission), Refusal> {
        let (dispatcher, timeline) = (self.dispatcher(), &self.stream.timeline);
        op.reply = Some(Reply(oneshot.clone()));
        let (admission, policy) = self.admit(op, accesses)?;
        let waiting = Waiting::new((dispatcher, timeline), self.config.inline, policy);
        let future = OpFuture::new(oneshot, (timeline.address, admission.count), waiting);
        Ok((future, admission))
    }

    /// Queues `work`, which has no future, behind `after`.
    pub(crate) fn enqueue_unanswered(
        &self,
        work: Work,
        after: Option<Dependency>,
    ) -> Result<(), Refusal> {
        fork::check().map_err(Refusal::Closed)?;
        let mut op = self.op(|| work);
        op.header.dependencies.extend(after);
        self.admit(op, &[]).map(drop)
    }

    #[inline(always)]
    fn op(&self, work: impl FnOnce() -> Work) -> Op {
        let mut op = self.dispatcher().op_pool.op(work);
        if Trace::is_wanted(self.device()) {
            self.trace(&mut op);
        }
        op.header.summary.queued = self.device().nanos();
        op
    }

    #[cold]
    fn trace(&self, op: &mut Op) {
        // A subscriber may panic, and must not do so while an operation owns the work.
        let work = std::mem::replace(&mut op.work, Work::Marker);
        op.trace = Trace::of(&work, (self.device(), self.id, &self.config));
        (op.header.is_traced, op.work) = (op.trace.is_some(), work);
    }

    /// Also gives the device's policy.
    fn admit(
        &self,
        mut op: Op,
        accesses: &[(Place<'_>, Access)],
    ) -> Result<(Admission, WaitPolicy), Refusal> {
        let timeline = &self.stream.timeline;
        let of_op = op.addresses();
        let mut hazards = Hazards::default();
        if let Err(error) =
            (accesses.iter()).try_for_each(|(place, access)| place.check_allows(*access))
        {
            discard(op);
            return Err(Refusal::Closed(error));
        }
        for (Place { storage, .. }, access) in accesses {
            op.hold(storage, *access != Access::Read);
            if !Arc::ptr_eq(&storage.device, self.device()) {
                op.header.uses_peer = true;
                let writes = *access != Access::Read && storage.is_reached_by(self.device());
                (self.device().links).with(&storage.device, |link| link.is_written |= writes);
                if op.header.class() == Class::Unordered {
                    // The peer must find this device, whose submitter is about to enter its driver.
                    storage.device.links.with(self.device(), |_| ());
                }
            }
        }
        if !accesses.is_empty() {
            hazards.lock(accesses);
        }
        // What the closure returned would be copied several times.
        let mut policy = WaitPolicy::default();
        let (mut admission, mut refused) = (Admission::default(), None);
        self.stream.with(|scheduler, key| {
            match scheduler.admit(timeline, op, (&mut hazards.maps, &hazards.claims)) {
                Ok(admitted) => admission = admitted,
                Err(refusal) => refused = Some(refusal),
            }
            hazards.maps.clear();
            policy = scheduler.policy;
            if admission.is_next && !admission.is_submitter {
                self.leave_hints(of_op, scheduler.addresses(key));
            }
        });
        if let Some((refusal, op)) = refused {
            discard(op);
            return Err(refusal);
        }
        if admission.is_submitter {
            inline::submit(&self.stream);
        }
        Ok((admission, policy))
    }

    /// Leaves the addresses of the next operation and of the stream's record, for prefetches.
    fn leave_hints(&self, of_op: [usize; 2], of_stream: [usize; 2]) {
        let set = |hints: &[AtomicUsize; 2], addresses: [usize; 2]| {
            (hints.iter().zip(addresses)).for_each(|(hint, address)| hint.store(address, Relaxed));
        };
        let timeline = &self.stream.timeline;
        set(&timeline.signal.hints, of_op);
        for hints in [&timeline.hints, &self.hints] {
            // These seldom change, and a store would take their line from the worker.
            if hints.each_ref().map(|hint| hint.load(Relaxed)) != of_stream {
                set(hints, of_stream);
            }
        }
    }

    /// A dependency on all that is queued now.
    pub(crate) fn record(&self) -> Dependency {
        self.stream.with(|scheduler, key| scheduler.record(key))
    }

    /// Drops `value` once all that is queued now has retired, or the device is lost.
    pub(crate) fn keep(&self, value: Box<dyn Send>) {
        // One that comes back is dropped here, where a panic in its destructor is the caller's.
        self.stream
            .with(|scheduler, key| scheduler.keep(key, value));
    }

    pub(crate) fn cancel(&self) {
        let cause = self.device().cancelled();
        self.stream
            .with(|scheduler, key| scheduler.cancel(key, cause));
    }

    /// Waits for room in the stream, and then in its device.
    pub(crate) async fn ready(&self) -> Result<()> {
        let mut room = Room::new(&self.stream, false);
        poll_fn(|cx| room.poll(cx)).await
    }

    /// Like [`ready`](Self::ready), and keeps the room. The result must be dropped before this stream.
    pub(crate) fn reserve(&self) -> ReservedRoom {
        Room::new(self.stream.clone(), true)
    }
}

/// Drops an operation that has been refused.
#[cold]
fn discard(mut op: Op) {
    let _ = foreign(move || {
        (op.reply, op.trace) = (None, None);
        op.release();
    });
}

impl Drop for StreamCore {
    fn drop(&mut self) {
        self.stream.with(Scheduler::drop_stream);
    }
}

/// Resolves once every operation of `dependency` has, with the first failure among them.
pub(crate) fn observe(dependency: &Dependency) -> OpFuture<()> {
    let (oneshot, timeline) = (Oneshot::unit(), &dependency.timeline);
    let reply = Reply(oneshot.clone());
    let registered = match Dispatcher::of(timeline) {
        None => Err(reply),
        Some(dispatcher) => dispatcher.with(|scheduler| {
            let key = scheduler.observe(dependency, reply)?;
            let is_inline = scheduler.options(key).borrows_threads;
            let stream = (&dispatcher, timeline);
            Ok(Waiting::new(stream, is_inline, scheduler.policy))
        }),
    };
    let waiting = registered.unwrap_or_else(|reply| {
        reply.resolve(dependency.failure().map_or(Ok(()), Err));
        Waiting::Asleep
    });
    OpFuture::new(oneshot, (timeline.address, dependency.count), waiting)
}

/// Gives a future that waits for the work of `group`, which is closed, on the devices of these
/// `dispatchers`. With `force`, first cancels what has not started.
pub(crate) fn shut_down(
    group: &Arc<ShutdownGroup>,
    dispatchers: &[Arc<Dispatcher>],
    force: bool,
) -> impl Future<Output = Result<()>> + use<> {
    let cause = force.then(|| Error::new(ErrorKind::Cancelled, "cancelled by a forced shutdown"));
    let mut ends = Vec::new();
    // Skipping work on one device may let work start on the next, so all are cancelled first.
    let deferred = Vec::from_iter(dispatchers.iter().map(|dispatcher| {
        let mut actions = None;
        ends.extend(dispatcher.locked(|it| it.shut_down(group, cause.as_ref()), &mut actions));
        actions.map(|actions| (dispatcher, actions))
    }));
    for (dispatcher, actions) in deferred.into_iter().flatten() {
        dispatcher.carry_out(actions);
    }
    async move {
        fork::check()?;
        let is_own = |end: &Dependency| {
            !end.is_retired() && callback_scope::is_within(end.timeline.address, end.count)
        };
        if ends.iter().any(is_own) {
            return Err(own_stream_error());
        }
        for end in ends {
            // A stream's failure is for its own futures to report.
            let mut future = observe(&end);
            let _ = poll_fn(|cx| future.poll(cx)).await;
        }
        Ok(())
    }
}
