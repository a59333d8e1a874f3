//! What the pretend threads and devices do when a test lets them.

use super::*;

impl World {
    /// The moves that can be made now.
    pub(in crate::scheduler::tests) fn moves(&self) -> Vec<Move> {
        let is_held = |op: &Op| self.held.contains(&op.id);
        let can_run = |runner: &Runner| match &runner.next {
            Next::Take(step, _) => !ops_of(step).iter().any(is_held),
            Next::Report(_) => true,
            Next::Block(fence, _) => self.is_reached(*fence) || self.is_told(runner.device),
        };
        let can_advance = |queue: &Queue| match queue.entries.get(queue.done) {
            Some(Entry::Wait(fence)) if !self.is_released(*fence) => false,
            next => next.is_some() && !self.devices[queue.device].is_lost,
        };
        let actions = (0..self.actions.len()).map(Move::Action);
        let threads = (0..self.runners.len()).filter(|&index| can_run(&self.runners[index]));
        let queues = (0..self.queues.len()).filter(|&index| can_advance(&self.queues[index]));
        let moves = actions.chain(threads.map(Move::Thread));
        let tellings = (0..self.untold.len()).map(Move::Tell);
        moves
            .chain(queues.map(Move::Queue))
            .chain(tellings)
            .chain(self.collectives.front().map(|_| Move::Collective))
            .collect()
    }

    /// Makes the first of the moves that are `allowed`, until there is none.
    fn run_while(&mut self, allowed: impl Fn(&Self, Move) -> bool) {
        for _ in 0..1_000_000 {
            match self.moves().into_iter().find(|&each| allowed(self, each)) {
                Some(next) => self.make(next),
                None => return,
            }
        }
        panic!("the world never comes to rest");
    }

    /// Lets the threads do all that they can while the devices and the patrols stand still.
    pub(in crate::scheduler::tests) fn run_host(&mut self) {
        self.run_while(|world, each| match each {
            Move::Thread(_) => true,
            Move::Action(index) => !matches!(world.actions[index].1, Action::Patrol(_)),
            Move::Queue(_) | Move::Tell(_) | Move::Collective => false,
        });
    }

    /// Lets everything happen, apart from the patrols and the news of faults.
    pub(in crate::scheduler::tests) fn run_unwatched(&mut self) {
        self.run_while(|world, each| match each {
            Move::Thread(_) | Move::Queue(_) | Move::Collective => true,
            Move::Tell(_) => false,
            Move::Action(index) => !matches!(world.actions[index].1, Action::Patrol(_)),
        });
    }

    pub(in crate::scheduler::tests) fn run(&mut self) {
        self.run_while(|_, _| true);
    }

    /// Makes one round of a patrol, which must have been asked for.
    pub(in crate::scheduler::tests) fn patrol(&mut self, wanted: Patrol) {
        let is_it = |each: &(usize, Action)| matches!(each.1, Action::Patrol(it) if it == wanted);
        let index = self.actions.iter().position(is_it);
        self.make(Move::Action(index.expect("no such patrol was asked for")));
    }

    pub(in crate::scheduler::tests) fn make(&mut self, next: Move) {
        match next {
            Move::Action(index) => {
                let (device, action) = self.actions.remove(index).unwrap();
                self.act(device, action);
            }
            Move::Thread(index) => {
                let runner = self.runners.remove(index);
                let goes_on = self.advance(runner);
                self.runners.extend(goes_on);
            }
            Move::Collective => self.move_collective(),
            Move::Tell(index) => {
                let device = self.untold.remove(index);
                self.lose(device);
            }
            Move::Queue(index) => {
                let queue = &self.queues[index];
                match queue.entries[queue.done] {
                    Entry::Run(id) if self.records[id].stage == Stage::Unrun => {
                        return self.start(id);
                    }
                    Entry::Run(id) => self.end(id),
                    Entry::Wait(_) => {}
                }
                self.queues[index].done += 1;
            }
        }
    }

    /// Like a communicator, it runs no collective of a stream behind one that has failed.
    fn move_collective(&mut self) {
        let (id, count) = self.collectives[0];
        let (device, timeline) = self.streams[self.records[id].stream].clone();
        let is_skipped = self.devices[device].is_lost || timeline.failure_within(count).is_some();
        if self.work(id).fails && !is_skipped {
            let cause = Error::new(ErrorKind::Callback, "made to fail");
            return self.with(device, |it| {
                it.fail_collective(timeline.address, count - 1, cause)
            });
        }
        match self.records[id].stage {
            Stage::Unrun if !is_skipped => return self.start(id),
            Stage::Running if !is_skipped => self.end(id),
            Stage::Unrun | Stage::Running | Stage::Ended => {}
        }
        self.collectives.pop_front();
        if !self.devices[device].is_lost {
            self.with(device, |it| it.conclude(timeline.address, count));
        }
    }

    fn act(&mut self, device: usize, action: Action) {
        let home = |dependency: &Dependency| dependency.timeline.home.id as usize;
        match action {
            Action::Start(timeline, role) => {
                let is_same = |other: &Runner| {
                    // A thread whose last step was to leave has no role any more.
                    let role_of_other = match other.next {
                        Next::Take(Step::Leave, _) => None,
                        Next::Take(Step::Continue(next), _) => Some(next),
                        _ => Some(other.role),
                    };
                    Arc::ptr_eq(&other.timeline, &timeline) && role_of_other == Some(role)
                };
                assert!(!self.runners.iter().any(is_same), "a second {role:?}");
                self.runners.push(Runner {
                    device,
                    timeline,
                    role,
                    thread: Some(OWN),
                    next: Next::Report(Report::Nothing),
                });
            }
            Action::Patrol(patrol) => {
                if self.with(device, |scheduler| scheduler.patrol(patrol)) {
                    self.actions.push_back((device, action));
                }
            }
            Action::Want(dependency) => self.with(home(&dependency), |other| {
                other.want(&dependency);
            }),
            Action::Watch(dependency, address, wants_fence) => {
                let watcher = (self.devices[device].owner.clone() as _, address);
                let wants_fence = wants_fence && self.is_one_domain;
                let offer = self.with(home(&dependency), |other| {
                    other.watch(&dependency, watcher, wants_fence)
                });
                if let Some(offer) = offer {
                    self.with(device, |own| own.offer(address, offer));
                }
            }
            Action::Notify(owner, address) => {
                let other = *owner.downcast::<usize>().unwrap();
                self.with(other, |other| other.notify(address));
            }
            Action::Wake(waker) => waker.wake(),
            Action::Abort(handle) => handle.abort(),
            Action::Alarm(_) | Action::Free(_) | Action::TrimHeap => {}
        }
    }

    /// Makes one move of a thread, and gives it back unless it has left.
    fn advance(&mut self, mut runner: Runner) -> Option<Runner> {
        let next = std::mem::replace(&mut runner.next, Next::Report(Report::Nothing));
        runner.next = match next {
            Next::Block(fence, Report::Reached(_)) if !self.is_reached(fence) => runner.next,
            Next::Block(_, report) => Next::Report(report),
            Next::Report(mut report) => {
                let at = (runner.timeline.key(), runner.role, runner.thread);
                let (mut retired, now) = (Retired::default(), self.now);
                let step = self.with(runner.device, |scheduler| {
                    scheduler.set_time(now.as_nanos() as u64);
                    scheduler.step(at, &mut report, &mut retired)
                });
                Next::Take(step, Box::new(retired))
            }
            Next::Take(step, retired) => {
                // Settling may never end, and an eviction can answer only the reply that was kept.
                let is_at_risk = |op: &Op| op.is_awaited && op.reply.is_some();
                let holds_reply = ops_of(&step).iter().any(is_at_risk);
                assert!(retired.is_empty() || !holds_reply, "a reply is at risk");
                self.settle(&runner.timeline, *retired);
                self.take(&mut runner, step)?
            }
        };
        Some(runner)
    }

    fn take(&mut self, runner: &mut Runner, step: Step<Pretend>) -> Option<Next> {
        let is_borrowed = matches!(runner.thread, Some(Thread::Borrowed { .. }));
        let mut spun = |has_paid_off: bool, is_in_flood| {
            runner.thread = match is_borrowed {
                true => runner.thread.filter(|_| has_paid_off),
                false => Some(Thread::Own {
                    may_spin: has_paid_off,
                    is_in_flood,
                }),
            };
        };
        let report = match step {
            Step::Submit(batch) => {
                let suits = |op: &Op| op.header.class() == Class::Command;
                assert!(!is_borrowed || batch.ops.iter().all(suits));
                spun(true, false);
                return Some(self.submit(runner.device, &runner.timeline, batch));
            }
            Step::Begin(mut batch) => {
                assert!(!is_borrowed);
                spun(true, false);
                self.collectives
                    .extend(batch.ops.iter().map(|op| op.id).zip(batch.first + 1..));
                batch.outcome = Outcome::reported(batch.ops.len());
                Report::Ran(batch)
            }
            Step::Call(mut batch) => {
                let ops = &batch.ops;
                assert!(!is_borrowed);
                let may_go = ops.len() == 1 || ops.iter().all(Op::is_unwatched_callback);
                spun(true, may_go && !ops[0].needs_fence());
                let count = if may_go { ops.len() } else { 0 };
                let (begun, error) = self.begin(&runner.timeline, &ops[..count], None);
                (batch.abort, batch.outcome) = (None, Outcome::finished(begun, error));
                Report::Ran(batch)
            }
            Step::Poll(count, fence) => {
                spun(self.is_reached(fence), false);
                match self.is_reached(fence) {
                    true => Report::Reached(count),
                    false => Report::Nothing,
                }
            }
            Step::Wait(count, fence) => {
                assert!(!is_borrowed);
                spun(true, false);
                return Some(Next::Block(fence, Report::Reached(count)));
            }
            Step::Linger(_) => {
                assert!(!is_borrowed);
                spun(false, false);
                Report::Nothing
            }
            Step::Fail(replies, cause) => {
                for id in replies {
                    self.resolve(id, Some(cause.clone()));
                }
                Report::Nothing
            }
            Step::Continue(role) => {
                runner.role = role;
                Report::Nothing
            }
            Step::Leave => return None,
        };
        Some(Next::Report(report))
    }

    fn submit(
        &mut self,
        device: usize,
        timeline: &StreamTimeline,
        mut batch: Box<Batch<Pretend>>,
    ) -> Next {
        let queue = batch.queue.unwrap_or_else(|| {
            self.queues.push(Queue {
                device,
                entries: Vec::new(),
                done: 0,
            });
            self.queues.len() - 1
        });
        let Queue { entries, done, .. } = &mut self.queues[queue];
        let is_idle = *done == entries.len() || self.devices[device].is_lost;
        assert!(batch.priority.is_none() || is_idle, "a busy queue was lent");
        entries.extend(batch.waits.drain(..).map(Entry::Wait));
        let is_unordered =
            (batch.ops.first()).is_some_and(|op| op.header.class() == Class::Unordered);
        let is_synchronous = self.devices[device].is_synchronous;
        let target = (!is_synchronous && !is_unordered).then_some(queue);
        let (begun, error) = self.begin(timeline, &batch.ops, target);
        let fence = (queue, self.queues[queue].entries.len());
        let needs_fence = batch.needs_fence || error.is_some() || begun == 0;
        self.fences += usize::from(needs_fence);
        let blocks = (batch.ops.first()).is_some_and(|op| op.header.class() == Class::Blocking);
        let oldest = batch
            .oldest
            .take()
            .filter(|oldest| self.is_reached(oldest.1));
        batch.queue = Some(queue);
        batch.outcome = Outcome {
            fencing: match needs_fence && !self.is_told(device) {
                false => Fencing::Unfenced,
                true if is_synchronous => Fencing::Finished,
                true => Fencing::Fenced(fence),
            },
            reached: oldest.map(|oldest| oldest.0),
            ..Outcome::finished(begun, error)
        };
        let report = Report::Ran(batch);
        match blocks {
            true => Next::Block(fence, report),
            false => Next::Report(report),
        }
    }

    /// Gives `ops` to a `queue`, or else runs them, as far as the first failure.
    fn begin(
        &mut self,
        timeline: &StreamTimeline,
        ops: &[Op],
        queue: Option<usize>,
    ) -> (usize, Option<Error>) {
        for (index, op) in ops.iter().enumerate() {
            if timeline.has_failed() {
                return (index, None);
            }
            if self.work(op.id).fails {
                return (
                    index + 1,
                    Some(Error::new(ErrorKind::Callback, "made to fail")),
                );
            }
            match queue {
                Some(queue) => self.queues[queue].entries.push(Entry::Run(op.id)),
                None => {
                    self.start(op.id);
                    self.end(op.id);
                }
            }
        }
        (ops.len(), None)
    }

    fn work(&self, id: Id) -> &Work {
        self.records[id].work.as_ref().unwrap()
    }

    fn is_reached(&self, (queue, entries): (usize, usize)) -> bool {
        self.queues[queue].done >= entries
    }

    /// Whether a queue that waits for `fence` may go on.
    fn is_released(&self, fence: (usize, usize)) -> bool {
        self.is_reached(fence) || self.devices[self.queues[fence.0].device].is_lost
    }

    fn is_told(&self, device: usize) -> bool {
        self.devices[device].scheduler.is_lost()
    }

    fn start(&mut self, id: Id) {
        let own = &self.records[id];
        assert!(
            own.stage == Stage::Unrun && !own.is_retired,
            "{id} starts out of turn"
        );
        for (other, record) in self.records.iter().enumerate() {
            let Some(work) = record.work.as_ref().filter(|_| other != id) else {
                continue;
            };
            let is_ordered = record.stream == own.stream
                || work.conflicts_with(self.work(id))
                || own.after.contains(&other)
                || record.after.contains(&id);
            let is_stopped = self.devices[self.streams[record.stream].0].is_lost;
            let is_in_the_way = match record.stage {
                Stage::Unrun => false,
                Stage::Running => other > id || !is_stopped,
                Stage::Ended => other > id,
            };
            assert!(!(is_ordered && is_in_the_way), "{id} races with {other}");
        }
        self.records[id].seen = self
            .work(id)
            .reads()
            .map(|byte| self.memory[byte])
            .collect();
        self.records[id].stage = Stage::Running;
        self.started.push(id);
    }

    fn end(&mut self, id: Id) {
        for byte in Vec::from_iter(self.work(id).writes()) {
            self.memory[byte] = Some(id);
        }
        self.records[id].stage = Stage::Ended;
        self.now += self.duration;
    }

    pub(super) fn settle(&mut self, timeline: &StreamTimeline, retired: Retired<Pretend>) {
        for (count, op) in (retired.first + 1..).zip(retired.ops) {
            if let Some(record) = self.records.get_mut(op.id) {
                (record.is_retired, record.is_leaked) = (true, op.header.may_be_running);
                let is_safe = record.stage != Stage::Running || record.is_leaked;
                assert!(is_safe, "{} is freed", op.id);
            }
            if let Some(id) = op.reply {
                self.resolve(id, timeline.failure_within(count));
            }
        }
        for (inherits, id) in retired.observers {
            self.resolve(id, timeline.failure_within(inherits));
        }
    }

    pub(super) fn resolve(&mut self, id: Id, failure: Option<Error>) {
        let answer = failure.map_or(Ok(()), |error| Err(error.kind()));
        let has_ended = |&op: &Id| self.records[op].stage == Stage::Ended;
        let record = &self.records[id];
        let is_true =
            record.after.iter().all(has_ended) && (record.work.is_none() || has_ended(&id));
        assert!(answer.is_err() || is_true, "{id} has a false Ok");
        let is_overtaken = |before: &Record| {
            before.stream == record.stream && before.work.is_some() && before.answer.is_none()
        };
        let overtakes = record.work.is_some() && self.records[..id].iter().any(is_overtaken);
        assert!(
            answer.is_err() || !overtakes,
            "{id} is resolved out of order"
        );
        let earlier = self.records[id].answer.replace(answer);
        assert!(earlier.is_none(), "{id} is resolved twice");
    }
}

fn ops_of(step: &Step<Pretend>) -> &[Op] {
    match step {
        Step::Submit(batch) | Step::Call(batch) | Step::Begin(batch) => &batch.ops,
        _ => &[],
    }
}
