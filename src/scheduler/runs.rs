//! How long work has been running on the device, and the watchdog that judges by that.
//!
//! The host sees only when it hands work over, and when a fence is reached. So a stream's oldest
//! work counts as running from the later of those two, unless it waits on the device for another
//! stream. That never makes a kernel seem to have begun before it could.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::native_queues::QueueClass;
use super::operation::{Class, Nanos, Payloads, Schedulable, Summary};
use super::protocol::Action;
use super::state::{Profile, Run, Scheduler};
use super::stream::{Checkpoint, Stream};
use super::timeline::{Address, Dependency, StreamKey};
use crate::types::title::Site;

/// While work waits on the device for another stream, the watchdog looks this often within its limit.
const LOOKS: u64 = 8;

/// Work that seems to have run for longer than the watchdog allows.
pub(crate) struct Overdue<P: Payloads> {
    pub(crate) stream: Address,
    pub(crate) culprit: Site,
    pub(crate) limit: Duration,
    /// The stream's fences, with how many operations each covers. Some may have been reached with no
    /// thread there to see it.
    pub(crate) fences: Vec<(u64, P::Fence)>,
    /// Whether it is a copy that other devices take part in, any of which may be the one that is stuck.
    pub(crate) is_peer_copy: bool,
}

impl<P: Payloads> Scheduler<P> {
    /// Notes that the stream's submitter has been handed work for the device.
    pub(super) fn begin_run(&mut self, key: StreamKey) {
        let (stream, runs) = (&mut self.streams[key], &mut self.runs);
        if stream.is_running {
            // Work with no fence yet is timed together with this batch, and so with what that waits for.
            let waits = (stream.handed.as_ref()).is_some_and(|handed| !handed.behind.is_empty());
            if waits && stream.checkpoints.is_empty() {
                let own = runs.current.iter_mut().filter(|run| run.key == key);
                own.for_each(|run| run.is_clear = false);
            }
            return;
        }
        // An import waits for the application's own work, which may take as long as it likes.
        if stream.options.class == QueueClass::Import {
            return;
        }
        stream.is_running = true;
        if runs.current.is_empty() {
            runs.busy_since = self.now;
        }
        runs.current.push(Run {
            key,
            since: self.now,
            is_clear: false,
        });
        if let Some(limit) = runs.limit.filter(|_| !runs.has_alarm) {
            self.set_alarm(limit);
        }
    }

    /// Restarts the stream's time if some of its work `has_ended`, and ends its run if all has.
    pub(super) fn continue_run(&mut self, key: StreamKey, has_ended: bool) {
        let (stream, runs) = (&mut self.streams[key], &mut self.runs);
        let is_over = stream.in_flight.is_empty() && stream.handed.is_none();
        if !stream.is_running || !has_ended && !is_over {
            return;
        }
        let index = runs.current.iter().position(|run| run.key == key);
        let index = index.expect("a stream that is running has a run");
        let run = &mut runs.current[index];
        runs.longest_ended = runs.longest_ended.max(self.now - run.since);
        (run.since, run.is_clear) = (self.now, false);
        if is_over {
            stream.is_running = false;
            runs.current.swap_remove(index);
            if runs.current.is_empty() {
                runs.busy += self.now - runs.busy_since;
            }
        }
    }

    /// How long the oldest work of run number `index` has been running, unless it is not.
    pub(super) fn running_time(&mut self, index: usize) -> Option<Nanos> {
        let run = &mut self.runs.current[index];
        let stream = &self.streams[run.key];
        let running = self.profile.running(stream);
        if running.is_empty() {
            return None;
        }
        if !run.is_clear {
            let behind = || running.clone().flat_map(|place| stream.behind(place));
            if !behind().all(Dependency::is_retired) {
                return None;
            }
            // When the other streams let it go is not known, except that it was no later than now.
            run.since = behind().next().map_or(run.since, |_| self.now);
            run.is_clear = true;
        }
        Some(self.now - run.since)
    }

    /// The longest that any work has now been running, and the longest that any has run and ended.
    pub(crate) fn longest_runs(&mut self) -> (Duration, Duration) {
        let times = (0..self.runs.current.len()).filter_map(|index| self.running_time(index));
        let current = Duration::from_nanos(times.max().unwrap_or(0));
        (current, Duration::from_nanos(self.runs.longest_ended))
    }

    pub(super) fn set_watchdog(&mut self, limit: Duration) {
        let limit = Nanos::try_from(limit.as_nanos()).ok();
        if std::mem::replace(&mut self.runs.limit, limit) != limit {
            self.runs.has_alarm = false;
            if !self.runs.current.is_empty() {
                self.set_alarm(0);
            }
        }
    }

    fn set_alarm(&mut self, delay: Nanos) {
        self.runs.has_alarm = true;
        self.actions
            .push(Action::Alarm(Duration::from_nanos(delay)));
    }

    /// Returns the work that is most overdue. The caller must then abandon the device, or
    /// else call [`resume_watch`](Self::resume_watch). With none, it sets the next alarm if anything is running.
    pub(crate) fn watchdog(&mut self) -> Option<Overdue<P>> {
        self.runs.has_alarm = false;
        let limit = self.runs.limit?;
        let (mut next, mut worst) = (None::<Nanos>, None);
        for index in 0..self.runs.current.len() {
            let time = self.running_time(index);
            let stream = &self.streams[self.runs.current[index].key];
            // Kernels share a fence if they were submitted before there was a watchdog.
            let running = self.profile.running(stream);
            let kernels = running.filter(|&place| stream.summary(place).title.runs_kernels());
            let allowed = limit.saturating_mul(kernels.count().max(1) as u64);
            let left = time.map_or(limit.div_ceil(LOOKS), |time| allowed.saturating_sub(time));
            match left {
                _ if stream.evicted.is_some() => {}
                0 => worst = worst.max(Some((time, index))),
                _ => next = Some(next.map_or(left, |next| next.min(left))),
            }
        }
        let Some((_, index)) = worst else {
            next.into_iter().for_each(|left| self.set_alarm(left));
            return None;
        };
        self.runs.has_alarm = true;
        let stream = &self.streams[self.runs.current[index].key];
        let running = self
            .profile
            .running(stream)
            .map(|place| stream.summary(place));
        let culprit = running.min_by_key(|summary| !summary.title.runs_kernels())?;
        let fences = stream
            .unseen()
            .filter_map(|it| Some((it.count, it.fence.clone()?)));
        Some(Overdue {
            stream: stream.timeline.address,
            culprit: stream.timeline.site(culprit.title)?,
            limit: Duration::from_nanos(limit),
            fences: fences.collect(),
            is_peer_copy: culprit.class == Class::Unordered,
        })
    }

    /// Has the watchdog go on after it found work of the stream at `address` overdue. The first `ended`
    /// operations of that stream have turned out to have ended, so its time starts anew.
    pub(crate) fn resume_watch(&mut self, address: Address, ended: u64) {
        if let Some(key) = self.find(address) {
            self.streams[key].ended = ended;
            let own = self.runs.current.iter_mut().filter(|run| run.key == key);
            own.for_each(|run| (run.since, run.is_clear) = (self.now, false));
        }
        self.set_alarm(0);
    }
}

impl Profile {
    /// The places, among the unfinished operations of `stream`, of those that the device may be at
    /// work on, unless they wait for another stream.
    pub(super) fn running<P: Payloads>(&self, stream: &Stream<P>) -> Range<usize> {
        let submitted = stream.in_flight.len();
        let handed = stream.handed.as_ref().filter(|_| !stream.is_in_callback());
        let handed = handed.map_or(0, |handed| handed.summaries.len());
        let place_of = |count: u64| count.saturating_sub(stream.timeline.retired()) as usize;
        match stream.unseen().next() {
            Some(oldest) if oldest.is_reached => 0..0,
            Some(oldest) => place_of(stream.ended)..place_of(oldest.count),
            None if self.has_free_fences && handed > 1 => {
                let place = submitted + stream.timeline.begun.load(Relaxed).min(handed - 1);
                place..place + 1
            }
            None => place_of(stream.ended)..submitted + handed,
        }
    }
}

impl<P: Payloads> Stream<P> {
    /// Its checkpoints, apart from those that the watchdog has seen reached.
    fn unseen(&self) -> impl Iterator<Item = &Checkpoint<P::Fence>> {
        (self.checkpoints.iter()).skip_while(|each| each.count <= self.ended)
    }

    /// The operation at `place`, counted from its oldest that has not retired.
    pub(super) fn summary(&self, place: usize) -> Summary {
        self.unfinished(place).0
    }

    /// What that operation still depends on in other streams.
    pub(super) fn behind(&self, place: usize) -> &[Dependency] {
        self.unfinished(place).1
    }

    fn unfinished(&self, place: usize) -> (Summary, &[Dependency]) {
        let handed = self.handed.as_deref();
        let first_pending = self.in_flight.len() + handed.map_or(0, |it| it.summaries.len());
        let op = match (place.checked_sub(self.in_flight.len()), handed) {
            (None, _) => &self.in_flight[place],
            (Some(index), Some(handed)) if place < first_pending => {
                let behind = if index == 0 { &handed.behind[..] } else { &[] };
                return (handed.summaries[index], behind);
            }
            (Some(_), _) => &self.pending[place - first_pending],
        };
        (op.header().summary, &op.header().dependencies)
    }
}
