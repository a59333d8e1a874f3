//! Decides when queued work runs.
//!
//! An entry runs once it is *released*, all before it in its stream have finished, and the event
//! that it waits for has too. Its effects come at its start; it then holds the stream until its
//! end. Times are worked out from when an entry could have started, so they do not depend on when
//! a call happens to come by and run it.

use std::sync::Arc;
use std::time::Instant;

use cuda_sim::Schedule;
use cuda_sim::code::{self, Code};

use crate::call::{Outcome, PROGRESS, Sim};
use crate::clock::{Clock, Tick};
use crate::state::State;
use crate::work::{Item, Origin, Progress, Work};

impl Sim {
    /// Blocks while `stream` is full. The lock may be released, so look up handles afterwards.
    pub(crate) fn make_room(&mut self, stream: usize) -> Outcome {
        while self.streams[stream].queue.len() >= self.config.queue_depth {
            let oldest = self.streams[stream].queue[0].origin.clock.clone();
            self.wait(self.streams[stream].device, &oldest, None)?;
        }
        Ok(())
    }
}

impl State {
    /// Takes the next place in `stream`, for an entry that [`Self::submit`] must then put there.
    pub(crate) fn next_origin(&mut self, index: usize, what: &str) -> Origin {
        self.require_no_launch_in_progress(index);
        let stream = &mut self.streams[index];
        let tick = Tick {
            stream: index,
            count: stream.submitted() + 1,
        };
        stream.clock.join(&self.seen);
        stream.clock.include(tick);
        Origin {
            tick,
            clock: stream.clock.clone(),
            device: stream.device,
            items_before: self.tally.items,
            label: Arc::from(format!("{what} (entry {} of stream {index})", tick.count)),
        }
    }

    pub(crate) fn submit(&mut self, origin: Origin, mut work: Work) {
        if !matches!(work, Work::Record(_) | Work::Wait(_)) {
            self.tally.items += 1;
            if let Some(fault) = self
                .config
                .fault
                .filter(|fault| fault.nth == self.tally.items)
            {
                work = Work::Fault(fault.code);
            }
        }
        let now = match self.config.schedule {
            Schedule::Eager => true,
            Schedule::Late => false,
            Schedule::Mixed => self.rng.below(3) == 0,
        };
        let clock = now.then(|| origin.clock.clone());
        let item = Item {
            origin,
            work,
            progress: Progress::Held,
        };
        self.streams[item.origin.tick.stream].queue.push_back(item);
        if let Some(clock) = clock {
            self.release(&clock);
            self.advance();
        }
    }

    /// Allows the work in `clock` to run.
    pub(crate) fn release(&mut self, clock: &Clock) {
        let now = Instant::now();
        for tick in clock.ticks() {
            let stream = &mut self.streams[tick.stream];
            for count in stream.released..tick.count {
                stream.queue[(count - stream.finished) as usize].progress = Progress::Released(now);
            }
            stream.released = stream.released.max(tick.count);
        }
    }

    pub(crate) fn has_finished(&self, clock: &Clock) -> bool {
        clock
            .ticks()
            .all(|tick| self.streams[tick.stream].finished >= tick.count)
    }

    /// Answers a query. Polling alone makes progress, though not always at the first poll.
    pub(crate) fn poll(&mut self, device: usize, clock: &Clock) -> Outcome {
        if !self.has_finished(clock) && self.rng.below(2) == 0 {
            self.release(clock);
            self.advance();
        }
        self.healthy(device)?;
        if !self.has_finished(clock) {
            return Err(code::NOT_READY);
        }
        self.observe(clock);
        Ok(())
    }

    /// When the first of the running entries ends.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let running =
            self.streams
                .iter()
                .filter_map(|stream| match stream.queue.front()?.progress {
                    Progress::Running { end, .. } => Some(end),
                    _ => None,
                });
        running.min()
    }

    /// Runs everything that is due, with the streams interleaved by seed.
    pub(crate) fn advance(&mut self) {
        let mut moved = false;
        loop {
            let due: Vec<usize> = (0..self.streams.len())
                .filter(|s| self.is_due(*s))
                .collect();
            if due.is_empty() {
                break;
            }
            let stream = self.rng.pick(&due);
            self.step(stream);
            moved = true;
        }
        if moved && !self.sleepers.is_empty() {
            PROGRESS.notify_all();
        }
    }

    fn is_due(&self, stream: usize) -> bool {
        self.streams[stream]
            .queue
            .front()
            .is_some_and(|item| match (item.progress, &item.work) {
                (Progress::Held, _) => false,
                // The whole clock: a fault may have discarded the record ahead of what it waited for.
                (Progress::Released(_), Work::Wait(record)) => self.has_finished(&record.clock),
                (Progress::Released(_), _) => true,
                (Progress::Meeting, Work::Nccl(tasks)) => self.nccl.have_ended(tasks),
                (Progress::Meeting, _) => unreachable!("only an entry of NCCL meets others"),
                (Progress::Running { end, .. }, _) => end <= Instant::now(),
            })
    }

    /// Starts or finishes the oldest entry of a stream that is due.
    fn step(&mut self, index: usize) {
        let stream = &mut self.streams[index];
        let mut item = stream
            .queue
            .pop_front()
            .expect("a stream that is due has an entry");
        match item.progress {
            Progress::Held => unreachable!("a held entry is never due"),
            Progress::Released(released) => {
                let start = released.max(stream.free_at);
                item.progress = self.run(&item, start);
                self.streams[index].queue.push_front(item);
                self.release_peers(index);
            }
            Progress::Meeting => {
                let Work::Nccl(tasks) = &item.work else {
                    unreachable!("only an entry of NCCL meets others")
                };
                item.progress = self.leave(&item.origin, tasks);
                self.streams[index].queue.push_front(item);
            }
            Progress::Running { end, fault } => {
                stream.finished += 1;
                stream.free_at = end;
                if let Some(code) = fault {
                    self.fail_device(item.origin.device, code);
                }
            }
        }
    }

    /// Gives `device` a sticky error, unless it has one, and discards its work.
    pub(crate) fn fail_device(&mut self, device: usize, code: Code) {
        self.devices[device].fault.get_or_insert(code);
        for stream in self
            .streams
            .iter_mut()
            .filter(|stream| stream.device == device)
        {
            stream.finished = stream.submitted();
            stream.released = stream.finished;
            stream.queue.clear();
        }
        PROGRESS.notify_all();
    }
}
