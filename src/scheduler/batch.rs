//! Choosing the operations that a submitter runs or skips next.

use futures::future::AbortHandle;

use super::native_queues::{Loan, Turn};
use super::operation::{Class, Payloads, Schedulable};
use super::protocol::{Batch, Retired, Role, Step, Thread};
use super::state::Scheduler;
use super::stream::Activity;
use super::timeline::{Dependency, Standing, StreamKey};
use crate::types::error::Error;

/// The most skipped operations to retire in one step.
const MAX_SKIPPED: usize = 256;

/// `ready` counts the callbacks of a batch until the last has run, so a batch of them is at most
/// this part of the soft limits.
const PARTS_OF_LIMIT: usize = 16;

/// What the dependencies of an operation allow.
enum Clearance<F> {
    /// It may be submitted behind these fences. It is [unproven](super::proof) if one of them is.
    Behind {
        waits: Vec<F>,
        is_unproven: bool,
    },
    Stalled,
    Failed(Error),
}

impl<P: Payloads> Scheduler<P> {
    /// Starts the first pending operation, or skips failed ones. `None` means that there is none,
    /// that `thread` cannot do it, or that the stream has stalled and is woken when it can go on.
    pub(super) fn advance(
        &mut self,
        key: StreamKey,
        thread: Thread,
        out: &mut Retired<P>,
    ) -> Option<Step<P>> {
        let stream = &self.streams[key];
        let class = stream.pending.front()?.header().class();
        if stream.is_skipping() {
            return self.skip(key, out);
        }
        let (waits, is_unproven) = match self.clearance(key, class.is_ordered_by_device()) {
            Clearance::Behind { waits, is_unproven } => (waits, is_unproven),
            Clearance::Stalled => return None,
            Clearance::Failed(cause) => {
                self.fail(key, self.streams[key].taken, cause);
                return Some(Step::Continue(Role::Submitter));
            }
        };
        let stream = &self.streams[key];
        // Unproven work may retire only in a step of the submitter, which must not block meanwhile.
        let must_drain = match stream.last_collective() {
            Some(last) => last.communicator() != stream.pending[0].communicator(),
            None => !class.is_ordered_by_device() || class.blocks() && stream.has_unproven(),
        };
        if must_drain && !stream.is_drained() {
            return None;
        }
        if class == Class::Collective {
            return Some(self.take_collectives(key));
        }
        if !class.needs_native_queue() {
            // No reply of a flood is kept, so its thread must have no destructor to get stuck in first.
            if thread.is_in_flood() && !out.is_empty() {
                return Some(Step::Continue(Role::Submitter));
            }
            if class == Class::Callback && !self.borrow_thread(key) {
                return None;
            }
            return Some(Step::Call(self.take_callbacks(key, thread)));
        }
        // A completion waiter is about to start, and must not resolve later work ahead of this. And
        // a watchdog must not take the time of a user's destructor for the device's.
        let has_watchdog = self.runs.limit.is_some();
        if !out.is_empty() && (has_watchdog || class.blocks() && stream.is_on_device()) {
            return Some(Step::Continue(Role::Submitter));
        }
        let room = Some(self.borrow_queue(key)).filter(|&room| room > 0)?;
        let stream = &mut self.streams[key];
        let room = room.min(self.profile.max_batch - (stream.submitted() - stream.fenced) as usize);
        let may_follow = |op: &P::Op| {
            let header = op.header();
            let suits = match thread {
                Thread::Own { .. } => !header.class().blocks(),
                Thread::Borrowed { .. } => header.class().suits_borrowed_thread(),
            };
            suits && header.dependencies.iter().all(Dependency::is_spent)
        };
        let mut batch = self.spare_batches.take();
        let ops = &mut batch.ops;
        while let Some(mut op) =
            (stream.pending).pop_front_if(|op| ops.is_empty() || may_follow(op))
        {
            let header = op.header_mut();
            if header.uses_peer || is_unproven && ops.is_empty() {
                stream.unproven = stream.taken + ops.len() as u64 + 1;
            }
            // In flight, an operation keeps only the dependencies that it waits for on the device.
            if !ops.is_empty() {
                header.dependencies.clear();
            }
            // The watchdog times a kernel by the fence behind it.
            header.is_wanted |= has_watchdog && header.summary.title.runs_kernels();
            let is_last =
                stream.pending.is_empty() || op.header().class().blocks() || op.needs_fence();
            ops.push(op);
            if is_last || ops.len() >= room {
                break;
            }
        }
        if self.profile.waits_for_peers {
            out.fences
                .extend(stream.offers.drain(..).map(|offer| offer.fence));
        }
        batch.waits = waits;
        self.hand_over(key, &mut batch, false);
        self.begin_run(key);
        Some(self.submission(key, thread, batch))
    }

    /// The step that puts a fence behind the operations in flight.
    pub(super) fn fence(&mut self, key: StreamKey, thread: Thread) -> Step<P> {
        let empty = self.spare_batches.take();
        self.submission(key, thread, empty)
    }

    fn submission(&mut self, key: StreamKey, thread: Thread, mut batch: Box<Batch<P>>) -> Step<P> {
        let (stream, ops) = (&mut self.streams[key], &batch.ops);
        let blocks = ops.first().is_some_and(|op| op.header().class().blocks());
        let is_full = stream.taken - stream.fenced >= self.profile.max_batch as u64;
        let is_wanted = |last: &P::Op| match thread {
            Thread::Own { .. } => last.needs_fence(),
            // The future has not been returned yet, and may well be dropped, so its fence can wait.
            Thread::Borrowed { .. } => last.header().is_wanted,
        };
        batch.needs_fence =
            self.profile.has_free_fences || is_full || blocks || ops.last().is_none_or(is_wanted);
        // The work before must not wait to retire until this thread comes back.
        if blocks && !stream.activity.has_waiter() && !stream.checkpoints.is_empty() {
            stream.activity = Activity::SubmittingAndWaiting;
            stream.start(Role::CompletionWaiter, &mut self.actions);
        }
        if batch.needs_fence && !stream.activity.has_waiter() {
            batch.oldest = stream.oldest_fence();
        }
        let Loan::Held { queue, turn } = &mut stream.loan else {
            unreachable!("a stream keeps its native queue until it has drained")
        };
        batch.queue = queue.take();
        batch.priority = turn.is_none().then_some(stream.options.priority);
        let (began, retired) = (self.now, stream.timeline.retired());
        turn.get_or_insert(Turn { began, retired });
        Step::Submit(batch)
    }

    /// Takes the first pending operation, which is a callback, with those that may retire with it.
    ///
    /// In a flood it takes a whole batch on trust, and leaves the looking to the submitter, who does
    /// that outside the lock.
    fn take_callbacks(&mut self, key: StreamKey, thread: Thread) -> Box<Batch<P>> {
        let stream = &mut self.streams[key];
        let limit = (self.limits.stream.operations).min(self.limits.device.operations);
        let room = self.profile.max_batch.min(limit / PARTS_OF_LIMIT);
        let is_async = stream.pending[0].header().class() == Class::AsyncCallback;
        // Stand-ins for other work would lose the order that it keeps between devices.
        let are_all_callbacks = stream.pending.len() <= stream.callbacks_in_a_row.into();
        let is_trusted = are_all_callbacks && thread.is_in_flood();
        let mut batch = self.spare_batches.take();
        let ops = &mut batch.ops;
        if is_trusted {
            ops.extend(stream.pending.drain(..room.min(stream.pending.len())));
        }
        while let Some(op) =
            (stream.pending).pop_front_if(|op| ops.len() < room && op.is_unwatched_callback())
        {
            ops.push(op);
        }
        if ops.is_empty() {
            ops.extend(stream.pending.pop_front());
        }
        (stream.abort, batch.abort) = is_async.then(AbortHandle::new_pair).unzip();
        self.hand_over(key, &mut batch, is_trusted);
        self.return_queue(key);
        batch
    }

    /// Takes the first pending operation, which is a collective, with those of its communicator that
    /// follow it and wait for nothing else.
    fn take_collectives(&mut self, key: StreamKey) -> Step<P> {
        let stream = &mut self.streams[key];
        let communicator = stream.pending[0].communicator();
        // Only the last operation that a submitter has may be awaited.
        let may_follow = |(before, op): &(&P::Op, &P::Op)| {
            !before.is_awaited()
                && op.communicator() == communicator
                && op.header().dependencies.iter().all(Dependency::is_spent)
        };
        let pairs = stream.pending.iter().zip(stream.pending.iter().skip(1));
        let followers = pairs
            .take(self.profile.max_batch - 1)
            .take_while(may_follow);
        let count = 1 + followers.count();
        let mut batch = self.spare_batches.take();
        batch.ops.extend(stream.pending.drain(..count));
        self.hand_over(key, &mut batch, false);
        self.return_queue(key);
        Step::Begin(batch)
    }

    /// Keeps what it takes to go on without `batch`, which the submitter is about to get. It does not
    /// look at a flood's callbacks, of which none is begun if one is awaited.
    fn hand_over(&mut self, key: StreamKey, batch: &mut Batch<P>, is_flood: bool) {
        batch.first = self.streams[key].taken;
        let (ops, mut handed) = (&mut batch.ops, self.spare_handed.take());
        self.note_taken(key, ops.len());
        handed.since = self.now;
        let first = ops[0].header();
        if is_flood && ops.len() > 1 {
            handed.summaries.resize(ops.len(), first.summary);
        } else {
            (first.dependencies.iter()).for_each(|each| handed.behind.push(each.clone()));
            for op in &*ops {
                handed.summaries.push(op.header().summary);
                if op.header().uses_peer {
                    handed.peer_memory.push(op.peer_memory());
                }
            }
            if let Some(last) = ops.last_mut().filter(|last| last.is_awaited()) {
                last.header_mut().is_reply_kept = true;
                handed.reply = last.reply_mut().take();
            }
        }
        self.streams[key].handed = Some(handed);
    }

    /// Counts `count` operations as no longer pending.
    fn note_taken(&mut self, key: StreamKey, count: usize) {
        let stream = &mut self.streams[key];
        stream.taken += count as u64;
        self.counters.in_flight += count as u64;
        if stream.pending.is_empty() {
            // This moves the list back to the start of its memory.
            stream.pending.clear();
        }
    }

    /// Looks at the dependencies of the first pending operation, and drops those that are met. It
    /// stalls the stream on one that is not, unless the operation `may_wait_on_device` for it.
    fn clearance(&mut self, key: StreamKey, may_wait_on_device: bool) -> Clearance<P::Fence> {
        let stream = &mut self.streams[key];
        let (mut waits, mut is_unproven) = (Vec::new(), false);
        if stream.pending[0].header().dependencies.is_empty() {
            return Clearance::Behind { waits, is_unproven };
        }
        let (address, is_skipping) = (stream.timeline.address, stream.is_skipping());
        let mut dependencies = std::mem::take(&mut stream.pending[0].header_mut().dependencies);
        let mut unseen = dependencies.len();
        let clearance = loop {
            let Some(index) = unseen.checked_sub(1) else {
                break Clearance::Behind { waits, is_unproven };
            };
            unseen = index;
            let dependency = &mut dependencies[index];
            if is_skipping {
                dependency.inherits = 0;
            }
            match dependency.standing() {
                Standing::Failed(cause) => {
                    let stream = &self.streams[key];
                    let site = stream
                        .timeline
                        .site(stream.pending[0].header().summary.title);
                    break Clearance::Failed(dependency.explain(cause, site));
                }
                Standing::Retired => drop(dependencies.swap_remove(index)),
                // The dependency stays, in case the operation is skipped after all.
                Standing::Open => {
                    let (own, stream) = (self.fence_for(dependency), &self.streams[key]);
                    let offer = stream.offer_for(dependency);
                    let found = own.or(offer.map(|offer| (&offer.fence, false)));
                    let Some((fence, is_proven)) = found.filter(|_| may_wait_on_device) else {
                        self.stall(address, dependency, may_wait_on_device);
                        break Clearance::Stalled;
                    };
                    waits.push(fence.clone());
                    is_unproven |= !is_proven;
                    for further in offer.iter().flat_map(|offer| &offer.behind) {
                        let is_known = dependencies.iter().any(|it| it.covers(further));
                        if !is_known && !further.is_on(&stream.timeline) {
                            dependencies.insert(unseen, further.clone());
                            unseen += 1;
                        }
                    }
                }
            }
        };
        self.streams[key].pending[0].header_mut().dependencies = dependencies;
        clearance
    }

    /// Retires failed operations, unrun, as soon as all that they come after has retired.
    fn skip(&mut self, key: StreamKey, out: &mut Retired<P>) -> Option<Step<P>> {
        self.return_thread(key);
        if !self.streams[key].is_drained() {
            self.request_sweep(key);
            return None;
        }
        let before = self.streams[key].taken;
        while out.ops.len() < MAX_SKIPPED
            && !self.streams[key].pending.is_empty()
            && matches!(self.clearance(key, false), Clearance::Behind { .. })
        {
            out.ops.extend(self.streams[key].pending.pop_front());
            self.note_taken(key, 1);
        }
        let stream = &mut self.streams[key];
        let count = stream.taken;
        stream.fenced = count;
        self.publish(key, count, out);
        self.return_queue(key);
        if count > before || out.ops.len() >= MAX_SKIPPED {
            return Some(Step::Continue(Role::Submitter));
        }
        // The rest waits for other streams, but its futures need not.
        self.request_sweep(key);
        self.release_observers(key, u64::MAX, out);
        None
    }
}
