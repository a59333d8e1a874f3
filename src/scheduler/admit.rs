//! Taking in what users ask for: operations, events, kept values, settings and shutdown.

use std::ops::DerefMut;
use std::sync::Arc;

use super::hazards::{Claim, HazardMap, Newcomer};
use super::native_queues::QueueClass;
use super::operation::{Class, Header, Payloads, Schedulable};
use super::state::Scheduler;
use super::stream::{Activity, Stream};
use super::timeline::{Dependency, StreamKey, StreamTimeline};
use crate::types::config::{DeviceConfig, Load};
use crate::types::error::{Error, ErrorKind};
use crate::types::shutdown::ShutdownGroup;

/// Why an operation was not admitted.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The stream has failed, with this first cause.
    Failed(Error),
    /// The platform is shut down, the queue is full, or a buffer is closed to writes.
    Closed(Error),
}

/// What became of an operation that was admitted.
#[derive(Default)]
pub(crate) struct Admission {
    /// How many operations the stream has had, with this one.
    pub(crate) count: u64,
    /// Whether it is the next that the submitter takes.
    pub(crate) is_next: bool,
    /// Whether the caller's thread has been borrowed, and is now the stream's submitter.
    pub(crate) is_submitter: bool,
    /// Whether it is a collective that is in flight already, and that the caller must begin.
    pub(crate) is_begun: bool,
}

impl<P: Payloads> Scheduler<P> {
    /// Queues `op` in the stream that has `timeline`, or else gives it back. It makes `claims` on the
    /// allocations that have these hazard `maps`.
    ///
    /// The operation gets its number and all its dependencies at one instant, provided that the
    /// caller has had every map to itself since before the call. Dependencies then point only
    /// backwards in time, across devices too, and cannot form a cycle.
    pub(crate) fn admit(
        &mut self,
        timeline: &Arc<StreamTimeline>,
        mut op: P::Op,
        (maps, claims): (&mut [impl DerefMut<Target = HazardMap>], &[Claim]),
    ) -> Result<Admission, (Refusal, P::Op)> {
        let key = timeline.key();
        if let Err(refusal) = self.check_admission(key, op.header()) {
            return Err((refusal, op));
        }
        let (header, stream) = (op.header_mut(), &self.streams[key]);
        let count = stream.admitted() + 1;
        let (title, dependencies) = (header.summary.title, &mut header.dependencies);
        if !dependencies.is_empty() {
            dependencies.retain(|each| !each.is_on(timeline));
        }
        if !claims.is_empty() {
            let mut newcomer = Newcomer {
                timeline,
                count,
                title,
                argument: 0,
                dependencies,
                join: &mut |many| self.join(many),
            };
            HazardMap::record(maps, claims, &mut newcomer);
        }
        dependencies.iter().for_each(|each| self.want(each));

        let stream = &mut self.streams[key];
        stream.load += header.load();
        self.load += header.load();
        self.ages.add(&mut header.summary.queued);
        stream.callbacks_in_a_row = match header.class() {
            Class::Callback => stream.callbacks_in_a_row.saturating_add(1),
            _ => 0,
        };
        let is_next = stream.pending.is_empty();
        let is_submitter = is_next
            && stream.options.borrows_threads
            && stream.activity == Activity::Idle
            && header.class().suits_borrowed_thread();
        let may_begin = is_next && header.may_begin_at_once;
        stream.pending.push_back(op);
        let is_begun = may_begin && self.begin_admitted(key);
        let stream = &mut self.streams[key];
        // Behind a pending operation, whatever gets that one going gets to this one too.
        if is_submitter {
            stream.activity = Activity::SUBMITTING;
        } else if is_next && !is_begun {
            stream.wake(&mut self.actions);
        }
        Ok(Admission {
            count,
            is_next,
            is_submitter,
            is_begun,
        })
    }

    fn check_admission(&self, key: StreamKey, header: &Header) -> Result<(), Refusal> {
        let stream = &self.streams[key];
        stream.options.group.check().map_err(Refusal::Closed)?;
        if let Some(cause) = stream.timeline.failure() {
            return Err(Refusal::Failed(cause));
        }
        let (Load { operations, bytes }, hard) = (self.load, self.limits.hard);
        let more = header.load().bytes;
        let message = if stream.options.class == QueueClass::Allocation {
            return Ok(());
        } else if operations >= hard.operations {
            let limit = hard.operations;
            format!("{operations} operations are queued, and the limit is {limit}")
        } else if more > 0 && bytes > 0 && bytes.saturating_add(more) > hard.bytes {
            let limit = hard.bytes;
            format!("{more} bytes on top of {bytes} queued are over the limit of {limit}")
        } else {
            return Ok(());
        };
        Err(Refusal::Closed(Error::new(ErrorKind::QueueFull, message)))
    }

    /// A dependency on all that the stream has admitted. It is failed if the stream is.
    pub(crate) fn record(&mut self, key: StreamKey) -> Dependency {
        let stream = &mut self.streams[key];
        let count = stream.admitted();
        stream.want(count);
        let inherits = if stream.timeline.has_failed() {
            u64::MAX
        } else {
            count
        };
        Dependency::new(stream.timeline.clone(), count, inherits)
    }

    /// Has `reply` resolved once every operation of `dependency` is, and gives the key of their
    /// stream. Gives `reply` back if they are resolved already.
    pub(crate) fn observe(
        &mut self,
        dependency: &Dependency,
        reply: P::Reply,
    ) -> Result<StreamKey, P::Reply> {
        let Some(key) = self.find(dependency.timeline.address) else {
            return Err(reply);
        };
        let (stream, count) = (&mut self.streams[key], dependency.count);
        let is_settling = stream.settled < count && count == stream.admitted();
        if dependency.is_retired() && !is_settling || dependency.is_observed() {
            return Err(reply);
        }
        let observers = stream.observers.entry(count).or_default();
        // Timeouts around one wait must not make the list grow.
        if observers.len() == observers.capacity() {
            observers.retain(|(_, reply)| P::is_awaited(reply));
            observers.reserve(observers.len());
        }
        observers.push((dependency.inherits, reply));
        if dependency.is_retired() || dependency.failure().is_some() {
            stream.wake(&mut self.actions);
        }
        Ok(key)
    }

    /// Holds `value` until all that the stream has admitted has retired, or gives it back if there is
    /// nothing to wait for. It is no operation, so no failure, limit or shutdown refuses it.
    pub(crate) fn keep(&mut self, key: StreamKey, value: Box<dyn Send>) -> Option<Box<dyn Send>> {
        let is_lost = self.is_lost();
        let stream = &mut self.streams[key];
        let count = stream.admitted();
        if stream.timeline.retired() == count || is_lost {
            return Some(value);
        }
        stream.kept.push_back((count, value));
        stream.want(count);
        stream.unpark(&mut self.actions);
        None
    }

    /// Applies those settings of `config` that are the scheduler's.
    pub(crate) fn configure(&mut self, config: &DeviceConfig) {
        self.policy = config.wait_policy.unwrap_or(self.policy);
        if let Some(limits) = config.queue_limits {
            self.limits = limits;
            self.wake_tasks(|_| true);
        }
        if let Some(limit) = config.watchdog {
            self.set_watchdog(limit);
        }
        if let Some(limit) = config.callback_threads {
            self.callback_threads.limit = limit;
            self.grant_threads();
        }
        if let Some(limit) = config.lanes {
            for class in [QueueClass::Shared, QueueClass::Urgent] {
                self.native_queues.lender(class).limit = limit;
                self.grant_queues(class);
            }
        }
    }

    /// Gives a dependency on each stream of `group`, which has been closed. With a `cause`, it also
    /// cancels them.
    pub(crate) fn shut_down(
        &mut self,
        group: &Arc<ShutdownGroup>,
        cause: Option<&Error>,
    ) -> Vec<Dependency> {
        let is_member = |stream: &Stream<P>| Arc::ptr_eq(&stream.options.group, group);
        self.wake_tasks(is_member);
        let keys = self.keys_of(is_member);
        let ends = keys.iter().map(|&key| self.record(key)).collect();
        for (key, cause) in keys.into_iter().zip(cause.into_iter().cycle()) {
            self.cancel(key, cause.clone());
        }
        ends
    }
}
