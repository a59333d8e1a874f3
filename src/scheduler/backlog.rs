//! Telling what the device has not finished, as counters and as a list.

use std::time::Duration;

use super::native_queues::Loan;
use super::operation::{Class, Payloads};
use super::state::Scheduler;
use super::stream::Stream;
use super::timeline::{Dependency, Node};
use crate::types::backlog::{OperationState, UnfinishedOperation};
use crate::types::counters::{Counters, Times};
use crate::types::title::StreamName;

/// Listing this many holds the lock for about a millisecond.
const MAX_LISTED: usize = 10_000;

impl<P: Payloads> Scheduler<P> {
    /// The device's counters, apart from those of its memory.
    pub(crate) fn counters(&mut self) -> Counters {
        let (runs, oldest) = (&self.runs, self.ages.oldest());
        let busy = runs.busy
            + runs
                .current
                .first()
                .map_or(0, |_| self.now - runs.busy_since);
        let times = Times {
            busy: Duration::from_nanos(busy),
            queue_wait: Duration::from_nanos_u128(self.queue_wait),
            oldest_age: oldest.map_or(Duration::ZERO, |queued| self.age(queued)),
            longest_running: self.longest_runs().0,
        };
        Counters {
            queued: self.load.operations as u64 - self.counters.in_flight,
            times,
            ..self.counters
        }
    }

    fn age(&self, since: u64) -> Duration {
        Duration::from_nanos(self.now.saturating_sub(since))
    }

    /// The unfinished operations, with no kernel's name looked up yet, and how many there are in all.
    pub(crate) fn backlog(&mut self) -> (Vec<UnfinishedOperation>, usize) {
        let runs = Vec::from_iter((0..self.runs.current.len()).filter_map(|index| {
            let time = self.running_time(index)?;
            Some((self.runs.current[index].key, Duration::from_nanos(time)))
        }));
        let running_time = |key| runs.iter().find(|run| run.0 == key).map(|run| run.1);
        let busy = self.streams.iter().filter(|(_, it)| it.load.operations > 0);
        let mut order = Vec::from_iter(busy.map(|(key, stream)| {
            let queued = stream.summary(0).queued;
            (!stream.is_running, queued, stream.timeline.address, key)
        }));
        order.sort_unstable();
        order.truncate(MAX_LISTED);
        let mut listed = Vec::new();
        for (done, &(.., key)) in order.iter().enumerate() {
            let stream = &self.streams[key];
            // Each of the streams to come needs room for one at least.
            let room = MAX_LISTED - listed.len() - (order.len() - done - 1);
            let places = 0..stream.load.operations.min(room);
            listed.extend(places.filter_map(|at| self.describe(stream, at, running_time(key))));
        }
        (listed, self.load.operations)
    }

    fn describe(
        &self,
        stream: &Stream<P>,
        place: usize,
        running_time: Option<Duration>,
    ) -> Option<UnfinishedOperation> {
        let (summary, retired) = (stream.summary(place), stream.timeline.retired());
        let first_pending = (stream.taken - retired) as usize;
        let open = stream.behind(place).iter().rfind(|each| !each.is_retired());
        let called = stream.handed.as_ref().filter(|_| stream.is_in_callback());
        let is_running = running_time.is_some() && self.profile.running(stream).contains(&place);
        let is_behind = stream.handed.is_some() || stream.is_on_device();
        let state = match place.cmp(&first_pending) {
            std::cmp::Ordering::Less if summary.class == Class::Collective => {
                OperationState::InCommunicator
            }
            std::cmp::Ordering::Less if called.is_some() => OperationState::InCallback,
            std::cmp::Ordering::Less if is_running => OperationState::Running,
            std::cmp::Ordering::Less => OperationState::Submitted,
            _ if open.is_some() => OperationState::WaitsForStream,
            _ if place > first_pending || is_behind => OperationState::WaitsForEarlierWork,
            _ if matches!(stream.loan, Loan::Requested) => OperationState::WaitsForNativeQueue,
            _ => OperationState::WaitsForThread,
        };
        let called_since = called.map(|handed| self.age(handed.since));
        Some(UnfinishedOperation {
            title: summary.title,
            kernel: None,
            stream: stream.timeline.name.clone()?,
            age: self.age(summary.queued),
            state,
            running_time: called_since.or(running_time).unwrap_or_default(),
            producer: open.and_then(|open| self.producer(open)),
            has_failed: retired + place as u64 >= stream.timeline.failed_from(),
        })
    }

    /// A stream that keeps `dependency` open, unless it is behind a join of another device.
    fn producer<'a>(&'a self, mut dependency: &'a Dependency) -> Option<StreamName> {
        loop {
            let address = dependency.timeline.address;
            dependency = match address.node {
                Node::Stream(_) => return dependency.timeline.name.clone(),
                Node::Join(index) => {
                    let join = self.joins.get(index);
                    let join = join.filter(|join| join.timeline.address == address)?;
                    join.dependencies.last()?
                }
            };
        }
    }
}
