//! The queue's front: what the API calls to queue work and to wait for it.

use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::callback;
use super::device::{DeviceCore, Scope};
use super::machine::{LaneClass, Line, Refusal};
use super::native::{Kept, Native};
use super::op::{Op, Work};
use super::progress::{Edge, Progress, StreamKey};
use super::pump::{self, with_machine};
use super::slot::{Manner, Reply, Slot, Waiter};
use super::storage::Place;
use super::trace::Trace;
use crate::types::config::StreamConfig;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Access;

/// What the handles of one stream share. Dropping it leaves queued work to run.
pub(crate) struct StreamCore {
    progress: Arc<Progress>,
    pub(crate) device: Arc<DeviceCore>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) config: StreamConfig,
    /// Counts from 1 on each device. 0 is for the library's own work, which no queue limit refuses.
    pub(crate) id: u64,
}

impl StreamCore {
    pub(crate) fn new(device: Arc<DeviceCore>, scope: Arc<Scope>, config: StreamConfig) -> Self {
        let id = device.streams_made.fetch_add(1, Relaxed) + 1;
        Self::numbered(id, device, scope, config)
    }

    fn numbered(id: u64, device: Arc<DeviceCore>, scope: Arc<Scope>, config: StreamConfig) -> Self {
        let progress =
            with_machine(|machine, _| machine.add_stream(device.clone(), scope.clone(), &config));
        Self {
            progress,
            device,
            scope,
            config,
            id,
        }
    }

    /// A stream for the library's own work.
    pub(crate) fn internal(device: Arc<DeviceCore>, scope: Arc<Scope>) -> Self {
        Self::numbered(0, device, scope, StreamConfig::new())
    }

    /// Takes a new stream out of the pool of shared lanes.
    pub(crate) fn in_class(self, class: LaneClass) -> Result<Self> {
        with_machine(|machine, _| machine.set_lane_class(self.progress.key, class))?;
        Ok(self)
    }

    /// An operation of this stream that runs `code` with its lane's native queue, and gives the
    /// value to `slot`.
    pub(crate) fn native<T: Send + 'static>(
        &self,
        slot: &Arc<Slot<T>>,
        code: impl FnOnce(&dyn Any, &Kept) -> Result<T> + Send + 'static,
    ) -> Op {
        let native = Native::new(self.progress.key, slot, code);
        Op::new(Work::Native(Box::new(native)))
    }

    /// Starts to fetch what admission writes, to overlap that with the checks before it.
    #[inline]
    pub(crate) fn expect_work(&self) {
        pump::fetch_machine(&self.progress);
    }

    /// Queues `op`, which makes `accesses`, and whose answer goes to `slot`.
    pub(crate) fn submit<T: Send + 'static>(
        &self,
        mut op: Op,
        accesses: &[(Place<'_>, Access)],
        slot: Arc<Slot<T>>,
    ) -> Result<Waiter<T>, Refusal> {
        op.reply = Some(slot.clone());
        op.holds
            .extend(accesses.iter().map(|(place, _)| place.storage.clone()));
        let (count, manner) = self.admit(op, accesses)?;
        Ok(Waiter::new(slot, self.progress.key, count, manner))
    }

    /// Queues `op`, which has no future, behind `after`.
    pub(crate) fn submit_unanswered(&self, mut op: Op, after: Option<Edge>) -> Result<(), Refusal> {
        op.edges.extend(after);
        self.admit(op, &[]).map(drop)
    }

    fn admit(
        &self,
        mut op: Op,
        accesses: &[(Place<'_>, Access)],
    ) -> Result<(u64, Manner), Refusal> {
        op.trace = Trace::of(&op.work, self);
        let key = self.progress.key;
        let (count, manner, has_turn) = with_machine(|machine, effects| {
            match machine.check_admission(key, &op, self.id == 0) {
                Ok(()) => Ok(machine.admit(key, op, accesses, effects)),
                Err(refusal) => {
                    effects.garbage.push(Box::new(op));
                    Err(refusal)
                }
            }
        })?;
        if let (Manner::Inline(inline), true) = (&manner, has_turn) {
            inline.submit();
        }
        Ok((count, manner))
    }

    /// An edge to all that is queued now.
    pub(crate) fn record(&self) -> Edge {
        with_machine(|machine, _| machine.record(self.progress.key))
    }

    /// Drops `value` once all that is queued now has retired, or the device is lost.
    pub(crate) fn keep(&self, value: Box<dyn Send>) {
        // One that comes back is dropped here, where a panic in its destructor is the caller's.
        drop(with_machine(|machine, effects| {
            machine.keep(self.progress.key, value, effects)
        }));
    }

    pub(crate) fn cancel(&self) {
        let cause = self.device.cancelled();
        with_machine(|machine, effects| machine.cancel(self.progress.key, cause, effects));
    }

    /// Waits for room in the stream, and then in its device.
    pub(crate) async fn ready(&self) -> Result<()> {
        let key = self.progress.key;
        for line in [Line::Stream, Line::Device] {
            let mut place = PlaceInLine {
                line: (key, line),
                ticket: None,
            };
            let mut _site = None;
            poll_fn(|cx| {
                let (line, ticket) = (place.line, &mut place.ticket);
                let mut waker = Some(cx.waker().clone());
                let passed = with_machine(|machine, effects| {
                    machine.poll_line(line, ticket, &mut waker, effects)
                });
                if let (true, Some(simulation)) = (passed.is_pending(), &self.device.simulation) {
                    _site = simulation.attend();
                }
                if passed.is_pending() && callback::current_stream() == Some(key) {
                    // Those ahead may be waiting for this very callback, so it does not queue behind them.
                    let has_room = with_machine(|machine, _| machine.has_room(line));
                    return has_room
                        .then_some(())
                        .ok_or_else(callback::own_stream_error)
                        .into();
                }
                passed
            })
            .await?;
        }
        Ok(())
    }
}

impl Drop for StreamCore {
    fn drop(&mut self) {
        with_machine(|machine, effects| machine.orphan(self.progress.key, effects));
    }
}

struct PlaceInLine {
    line: (StreamKey, Line),
    ticket: Option<u64>,
}

impl Drop for PlaceInLine {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            with_machine(|machine, effects| {
                machine.leave_line(self.line, &mut self.ticket, effects)
            });
        }
    }
}

/// Resolves once every operation of `edge` has, with the first failure among them.
pub(crate) fn observe(edge: &Edge) -> Waiter<()> {
    let slot = Slot::new(Some(()));
    let manner = with_machine(|machine, effects| machine.observe(edge, slot.clone(), effects));
    if manner.is_none() {
        slot.resolve(edge.failure().map_or(Ok(()), Err));
    }
    Waiter::new(
        slot,
        edge.stream.key,
        edge.count,
        manner.unwrap_or(Manner::Sleep),
    )
}

/// Refuses new work in `scope`, and gives a future that waits for what it has queued. With `force`,
/// first cancels what has not started.
pub(crate) fn drain(scope: &Arc<Scope>, force: bool) -> impl Future<Output = Result<()>> + use<> {
    let edges: Vec<Edge> = with_machine(|machine, effects| {
        let streams = machine.close(scope, effects);
        let edges = streams.iter().map(|&key| machine.record(key)).collect();
        if force {
            let cause = Error::new(ErrorKind::Cancelled, "cancelled by a forced shutdown");
            streams
                .into_iter()
                .for_each(|key| machine.cancel(key, cause.clone(), effects));
        }
        edges
    });
    async move {
        let is_own = |edge: &Edge| {
            !edge.is_retired() && callback::is_behind_current(edge.stream.key, edge.count)
        };
        if edges.iter().any(is_own) {
            return Err(callback::own_stream_error());
        }
        for edge in edges {
            // A stream's failure is for its own futures to report.
            let mut waiter = observe(&edge);
            let _ = poll_fn(|cx| waiter.poll(cx)).await;
        }
        Ok(())
    }
}
