//! Taking in operations, and the futures of events.

use std::sync::Arc;

use super::{Effects, Machine};
use crate::queue::device::Scope;
use crate::queue::hazards::Newcomer;
use crate::queue::op::Op;
use crate::queue::progress::{Edge, StreamKey};
use crate::queue::slot::{Manner, Reply};
use crate::queue::storage::Place;
use crate::threads::lock;
use crate::types::config::Load;
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Access;

/// Why an operation was not admitted.
pub(crate) enum Refusal {
    /// The stream has failed, with this first cause.
    Failed(Error),
    /// The platform is shut down, or the queue is full.
    Closed(Error),
}

impl Machine {
    /// Whether the stream takes `op` now. A `forced` one is exempt from the hard limits.
    pub(in crate::queue) fn check_admission(
        &self,
        key: StreamKey,
        op: &Op,
        forced: bool,
    ) -> Result<(), Refusal> {
        let stream = &self.streams[key];
        stream.scope.check().map_err(Refusal::Closed)?;
        if let Some(cause) = stream.progress.failure() {
            return Err(Refusal::Failed(cause));
        }
        let device = &self.devices[stream.device.key];
        let (Load { operations, bytes }, hard) = (device.load, device.settings.0.limits.hard);
        let message = if forced {
            return Ok(());
        } else if operations >= hard.operations {
            format!(
                "{operations} operations are queued, and the limit is {}",
                hard.operations
            )
        } else if op.bytes > 0 && bytes > 0 && bytes.saturating_add(op.bytes) > hard.bytes {
            format!(
                "{} bytes on top of {bytes} queued are over the limit of {}",
                op.bytes, hard.bytes
            )
        } else {
            return Ok(());
        };
        Err(Refusal::Closed(Error::new(ErrorKind::QueueFull, message)))
    }

    /// Admits an operation that has passed [`check_admission`](Self::check_admission). Returns how
    /// many the stream has had, how the future is to wait, and whether the caller has the turn.
    pub(in crate::queue) fn admit(
        &mut self,
        key: StreamKey,
        mut op: Op,
        accesses: &[(Place<'_>, Access)],
        effects: &mut Effects,
    ) -> (u64, Manner, bool) {
        let stream = &self.streams[key];
        let count = stream.admitted() + 1;
        let progress = stream.progress.clone();
        op.edges.retain(|edge| !edge.is_on(&progress));
        // Overwrites go last, or one would hide poison from a read by the same operation.
        for overwrites in [false, true] {
            for &(place, access) in accesses {
                if (access == Access::Overwrite) == overwrites {
                    let newcomer = &mut Newcomer {
                        stream: &progress,
                        count,
                        edges: &mut op.edges,
                        join: &mut |edges| self.join(&place.storage.device, edges, effects),
                    };
                    let mut hazards = lock(&place.storage.hazards);
                    hazards.access(place.region.range(), access, newcomer);
                    if let Some(fence) = place.fence(access) {
                        hazards.access(fence, Access::Fence, newcomer);
                    }
                }
            }
        }
        for edge in op.edges.iter().filter(|edge| !edge.is_retired()) {
            self.streams[edge.stream.key].want(edge.count);
        }

        let stream = &mut self.streams[key];
        let device = &mut self.devices[stream.device.key];
        // A join is no operation of the user's, and counts against no limit.
        let shared = (!stream.is_join).then_some(&mut device.load);
        for load in shared.into_iter().chain([&mut stream.load]) {
            load.operations += 1;
            load.bytes += op.bytes;
        }
        let is_inline = stream.is_inline
            && stream.pending.is_empty()
            && !stream.has_turn
            && !stream.has_sleeper
            && op.may_run_inline();
        stream.pending.push_back(op);
        // Behind a pending operation, whatever gets that one going gets to this one too.
        if is_inline {
            stream.has_turn = true;
        } else if stream.pending.len() == 1 {
            let [own, devices, list] = &stream.progress.bookmarks;
            own.note(stream);
            devices.note(device);
            list.note(&stream.pending[0]);
            stream.progress.note_newcomer(&stream.pending[0]);
            stream.wake(effects);
        }
        (count, stream.manner(device.settings.0.policy), is_inline)
    }

    /// An edge to all that the stream has admitted. It is failed if the stream is.
    pub(in crate::queue) fn record(&mut self, key: StreamKey) -> Edge {
        let stream = &mut self.streams[key];
        let count = stream.admitted();
        stream.want(count);
        let inherits = count + u64::from(stream.progress.has_failed());
        Edge {
            stream: stream.progress.clone(),
            count,
            inherits,
        }
    }

    /// Has `reply` resolved once every operation of `edge` is. Returns how its future is to wait,
    /// or `None` if they are resolved already.
    pub(in crate::queue) fn observe(
        &mut self,
        edge: &Edge,
        reply: Arc<dyn Reply>,
        effects: &mut Effects,
    ) -> Option<Manner> {
        let stream = self
            .streams
            .get_mut(edge.stream.key)
            .filter(|s| edge.is_on(&s.progress))?;
        if edge.is_retired() && !(stream.settling && edge.count == stream.admitted()) {
            return None;
        }
        let observers = stream.observers.entry(edge.count).or_default();
        // Timeouts around one wait must not make the list grow.
        if observers.len() == observers.capacity() {
            observers.retain(|(_, reply)| reply.is_awaited());
            observers.reserve(observers.len());
        }
        observers.push((edge.inherits, reply));
        if edge.is_retired() || edge.failure().is_some() {
            stream.wake(effects);
        }
        Some(stream.manner(self.devices[stream.device.key].settings.0.policy))
    }

    /// Refuses all further work in `scope`, and lists its streams.
    pub(in crate::queue) fn close(
        &mut self,
        scope: &Arc<Scope>,
        effects: &mut Effects,
    ) -> Vec<StreamKey> {
        scope.close();
        self.wake_lines(|stream| Arc::ptr_eq(&stream.scope, scope), effects);
        self.keys_of(|stream| Arc::ptr_eq(&stream.scope, scope))
    }
}
