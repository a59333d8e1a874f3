//! Some schedulers, with pretend threads and pretend devices that move only when a test says so.
//!
//! Work takes two moves on a device, one to start and one to end, and the world panics if work that
//! conflicts overlaps or runs out of order. Each byte of its one allocation holds the id of the
//! operation that wrote it last.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::scheduler::{
    Action, Batch, Calls, Claim, Class, Dependency, Fencing, HazardMap, Header, Home, Outcome,
    Patrol, Payloads, Profile, Refusal, Report, Retired, Role, Schedulable, Scheduler, Step,
    StreamOptions, StreamTimeline, Thread,
};
use crate::types::error::{Error, ErrorKind};
use crate::types::kind::PlatformKind;
use crate::types::operation::OperationKind;
use crate::types::region::Access;
use crate::types::title::{StreamName, Title};

pub(super) const BYTES: usize = 16;

/// Counts the operations and the observers of a world, in the order in which they were accepted.
pub(super) type Id = usize;

const STAND_IN: Id = Id::MAX;

pub(super) enum Pretend {}

impl Payloads for Pretend {
    type Op = Op;
    type Reply = Id;
    /// An index in [`World::queues`].
    type Queue = usize;
    /// A queue, and how many of its entries come before the fence.
    type Fence = (usize, usize);
    type PeerMemory = Id;

    fn stand_in(header: Header, reply: Option<Id>) -> Op {
        Op {
            header,
            id: STAND_IN,
            reply,
            is_awaited: true,
            peer: None,
            interruption: None,
        }
    }

    fn is_awaited(_: &Id) -> bool {
        true
    }

    fn alert(_: &Id) -> Option<Waker> {
        None
    }
}

pub(super) struct Op {
    header: Header,
    id: Id,
    reply: Option<Id>,
    is_awaited: bool,
    /// The fault of the other device, if it uses that one's memory.
    peer: Option<Arc<OnceLock<Error>>>,
    interruption: Option<Waker>,
}

impl Schedulable for Op {
    type Reply = Id;
    type PeerMemory = Id;

    fn header(&self) -> &Header {
        &self.header
    }

    fn header_mut(&mut self) -> &mut Header {
        &mut self.header
    }

    fn is_awaited(&self) -> bool {
        self.is_awaited && self.reply.is_some()
    }

    fn reply_mut(&mut self) -> &mut Option<Id> {
        &mut self.reply
    }

    fn peer_memory(&self) -> Id {
        self.id
    }

    fn reply(&self) -> Option<&Id> {
        self.reply.as_ref()
    }

    fn communicator(&self) -> Option<usize> {
        (self.header.class() == Class::Collective).then_some(0)
    }

    fn interruption(&self) -> Option<Waker> {
        self.interruption.clone()
    }

    fn peer_fault(&self) -> Option<Error> {
        self.peer.as_ref()?.get().cloned()
    }
}

/// What a test asks a stream to do.
#[derive(Clone, Debug)]
pub(super) struct Work {
    pub(super) class: Class,
    pub(super) accesses: Vec<(Range<usize>, Access)>,
    pub(super) is_awaited: bool,
    pub(super) fails: bool,
    pub(super) uses_peer: bool,
}

impl Work {
    pub(super) fn of(class: Class) -> Self {
        Self {
            class,
            accesses: Vec::new(),
            is_awaited: true,
            fails: false,
            uses_peer: false,
        }
    }

    pub(super) fn command(range: Range<usize>, access: Access) -> Self {
        let accesses = vec![(range, access)];
        Self {
            accesses,
            ..Self::of(Class::Command)
        }
    }

    /// The bytes whose old contents matter to it.
    pub(super) fn reads(&self) -> impl Iterator<Item = usize> {
        self.bytes(Access::Overwrite)
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = usize> {
        self.bytes(Access::Read)
    }

    fn bytes(&self, unless: Access) -> impl Iterator<Item = usize> {
        let chosen = self.accesses.iter().filter(move |each| each.1 != unless);
        chosen.flat_map(|each| each.0.clone())
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let touches = |work: &Self, byte| work.accesses.iter().any(|each| each.0.contains(&byte));
        self.writes().any(|byte| touches(other, byte))
            || other.writes().any(|byte| touches(self, byte))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Unrun,
    Running,
    Ended,
}

/// What has become of an operation or an observer.
pub(super) struct Record {
    pub(super) stream: usize,
    /// `None` for an observer.
    pub(super) work: Option<Work>,
    /// The operations of the event that it waits for.
    pub(super) after: Vec<Id>,
    pub(super) stage: Stage,
    /// What it found in the bytes that it read.
    pub(super) seen: Vec<Option<Id>>,
    pub(super) answer: Option<Result<(), ErrorKind>>,
    pub(super) is_retired: bool,
    pub(super) is_leaked: bool,
}

#[derive(Clone)]
pub(super) struct Event {
    dependency: Dependency,
    pub(super) stream: usize,
    ops: Vec<Id>,
}

pub(super) struct Device {
    pub(super) scheduler: Scheduler<Pretend>,
    /// Its index, which is all that the other schedulers get of it.
    owner: Arc<usize>,
    is_synchronous: bool,
    /// Whether it has stopped. Its scheduler may not know yet.
    pub(super) is_lost: bool,
    known_fault: Arc<OnceLock<Error>>,
}

enum Entry {
    Run(Id),
    Wait((usize, usize)),
}

/// A native queue. The first `done` entries have finished.
pub(super) struct Queue {
    device: usize,
    entries: Vec<Entry>,
    done: usize,
}

/// A thread with a role.
struct Runner {
    device: usize,
    timeline: Arc<StreamTimeline>,
    role: Role,
    thread: Option<Thread>,
    next: Next,
}

enum Next {
    Report(Report<Pretend>),
    Take(Step<Pretend>, Box<Retired<Pretend>>),
    /// It reports once the fence is reached.
    Block((usize, usize), Report<Pretend>),
}

/// Something that may happen next.
#[derive(Clone, Copy, Debug)]
pub(super) enum Move {
    Thread(usize),
    Action(usize),
    Queue(usize),
    Tell(usize),
    /// The oldest collective starts or ends.
    Collective,
}

const OWN: Thread = Thread::Own {
    may_spin: true,
    is_in_flood: false,
};

#[derive(Default)]
pub(super) struct World {
    pub(super) devices: Vec<Device>,
    /// Each with its device.
    pub(super) streams: Vec<(usize, Arc<StreamTimeline>)>,
    pub(super) records: Vec<Record>,
    pub(super) queues: Vec<Queue>,
    /// The operations in the order in which they started.
    pub(super) started: Vec<Id>,
    /// How many fences have been recorded.
    pub(super) fences: usize,
    /// A thread that comes to one of these operations blocks.
    pub(super) held: Vec<Id>,
    /// The collectives that have been begun and not concluded, each with its count in its stream.
    pub(super) collectives: VecDeque<(Id, u64)>,
    pub(super) on_interruption: Option<Waker>,
    /// Whether its two devices wait for each other, and are lost together.
    pub(super) is_one_domain: bool,
    /// How long each operation takes. Time passes for nothing else.
    pub(super) duration: Duration,
    now: Duration,
    /// The devices that have yet to be told that they are lost.
    untold: Vec<usize>,
    runners: Vec<Runner>,
    stuck: Vec<Runner>,
    actions: VecDeque<(usize, Action)>,
    hazards: HazardMap,
    memory: [Option<Id>; BYTES],
}

impl World {
    /// A world of devices, each of which either `is_synchronous` like Host or else is like a GPU.
    pub(super) fn new(is_synchronous: &[bool]) -> Self {
        let device = |(index, &is_synchronous): (usize, &bool)| {
            let owner = Arc::new(index);
            let weak: Weak<usize> = Arc::downgrade(&owner);
            let home = Home::new(index as u64, weak, drop);
            let profile = Profile {
                max_batch: 4,
                has_free_fences: is_synchronous,
                waits_for_peers: !is_synchronous,
                submits_ahead: 0,
            };
            Device {
                scheduler: Scheduler::new(home, profile),
                owner,
                is_synchronous,
                is_lost: false,
                known_fault: Arc::default(),
            }
        };
        Self {
            devices: is_synchronous.iter().enumerate().map(device).collect(),
            ..Self::default()
        }
    }

    /// Calls a scheduler. Its actions become moves.
    pub(super) fn with<T>(
        &mut self,
        device: usize,
        change: impl FnOnce(&mut Scheduler<Pretend>) -> T,
    ) -> T {
        let scheduler = &mut self.devices[device].scheduler;
        let result = change(scheduler);
        let actions = scheduler.actions.drain(..).map(|action| (device, action));
        self.actions.extend(actions);
        result
    }

    /// As [`with`](Self::with), for the scheduler of `stream`, and with its key.
    pub(super) fn on<T>(
        &mut self,
        stream: usize,
        change: impl FnOnce(&mut Scheduler<Pretend>, usize) -> T,
    ) -> T {
        let (device, key) = (self.streams[stream].0, self.streams[stream].1.key());
        self.with(device, |scheduler| change(scheduler, key))
    }

    pub(super) fn stream(&mut self, device: usize, options: StreamOptions) -> usize {
        let name = StreamName {
            device: (PlatformKind::Mock, device),
            id: self.streams.len() as u64 + 1,
            label: None,
        };
        let timeline = self.devices[device].scheduler.add_stream(name, options);
        self.streams.push((device, timeline.unwrap()));
        self.streams.len() - 1
    }

    pub(super) fn enqueue(
        &mut self,
        stream: usize,
        work: Work,
        after: Option<&Event>,
    ) -> Result<Id, ErrorKind> {
        let id = self.records.len();
        let title = Title {
            kind: Some(match work.class.needs_native_queue() {
                true => OperationKind::Launch,
                false => OperationKind::Callback,
            }),
            ..Title::default()
        };
        let peer = || self.devices[1 - self.streams[stream].0].known_fault.clone();
        let mut op = Op {
            peer: work.uses_peer.then(peer),
            interruption: self.on_interruption.clone(),
            header: Header::new(work.class, title, 0),
            id,
            reply: Some(id),
            is_awaited: work.is_awaited,
        };
        op.header.uses_peer = work.uses_peer;
        op.header.may_begin_at_once = work.class == Class::Collective && !id.is_multiple_of(3);
        (op.header.dependencies).extend(after.map(|event| event.dependency.clone()));
        let claim = |(range, access)| Claim {
            map: 0,
            range,
            stride: None,
            access,
            argument: 0,
            phase: 0,
        };
        let claims = Vec::from_iter(work.accesses.iter().cloned().map(claim));
        let mut hazards = std::mem::take(&mut self.hazards);
        let (device, timeline) = self.streams[stream].clone();
        let admitted = self.with(device, |scheduler| {
            let admitted = scheduler.admit(&timeline, op, (&mut [&mut hazards], &claims));
            admitted.map_err(|(Refusal::Failed(why) | Refusal::Closed(why), _)| why.kind())
        });
        self.hazards = hazards;
        let admission = admitted?;
        self.add_record(stream, Some(work), after);
        (self.collectives).extend(admission.is_begun.then_some((id, admission.count)));
        if admission.is_submitter {
            self.borrow_thread(stream, false);
        }
        Ok(id)
    }

    fn add_record(&mut self, stream: usize, work: Option<Work>, after: Option<&Event>) {
        self.records.push(Record {
            stream,
            work,
            after: after.map_or(Vec::new(), |event| event.ops.clone()),
            stage: Stage::Unrun,
            seen: Vec::new(),
            answer: None,
            is_retired: false,
            is_leaked: false,
        });
    }

    fn borrow_thread(&mut self, stream: usize, awaits: bool) {
        let (device, timeline) = self.streams[stream].clone();
        self.runners.push(Runner {
            device,
            timeline,
            role: Role::Submitter,
            thread: Some(Thread::Borrowed { awaits }),
            next: Next::Report(Report::Nothing),
        });
    }

    /// Does what the future of an inline stream does when it is polled.
    pub(super) fn poll_inline(&mut self, stream: usize) {
        let address = self.streams[stream].1.address;
        if self.on(stream, |scheduler, _| scheduler.claim(address)) {
            self.borrow_thread(stream, true);
        }
    }

    pub(super) fn record(&mut self, stream: usize) -> Event {
        let is_own =
            |&id: &Id| self.records[id].stream == stream && self.records[id].work.is_some();
        let ops = (0..self.records.len()).filter(is_own).collect();
        Event {
            dependency: self.on(stream, |scheduler, key| scheduler.record(key)),
            stream,
            ops,
        }
    }

    pub(super) fn observe(&mut self, event: &Event) -> Id {
        let id = self.records.len();
        self.add_record(event.stream, None, Some(event));
        let observed = self.on(event.stream, |scheduler, _| {
            scheduler.observe(&event.dependency, id)
        });
        if observed.is_err() {
            self.resolve(id, event.dependency.failure());
        }
        id
    }

    pub(super) fn cancel(&mut self, stream: usize) {
        let cause = Error::new(ErrorKind::Cancelled, "cancelled");
        self.on(stream, |scheduler, key| scheduler.cancel(key, cause));
    }

    /// Stops a device, which releases the other's waits for it. Its domain learns of that later.
    pub(super) fn fault(&mut self, device: usize) {
        self.devices[device].is_lost = true;
        self.untold.extend(self.is_one_domain.then_some(1 - device));
        self.untold.push(device);
    }

    /// Stops a device for good, in the midst of whatever it runs, and tells its scheduler.
    pub(super) fn lose(&mut self, device: usize) {
        self.devices[device].is_lost = true;
        let _ = self.devices[device].known_fault.set(fault());
        self.with(device, |scheduler| scheduler.lose(&fault()));
    }

    /// Gives up on a device. Each thread that has work of it, or sleeps on it, is stuck from now on.
    pub(super) fn abandon(&mut self, device: usize) {
        self.devices[device].is_lost = true;
        let _ = self.devices[device].known_fault.set(fault());
        let is_stuck = |runner: &mut Runner| {
            let waits = matches!(runner.next, Next::Block(..));
            runner.device == device
                && (waits || matches!(runner.next, Next::Report(Report::Ran(_))))
        };
        let stuck = Vec::from_iter(self.runners.extract_if(.., is_stuck));
        self.stuck.extend(stuck);
        self.with(device, |scheduler| scheduler.abandon(&fault()));
    }

    /// Lets the threads that were stuck go on.
    pub(super) fn unstick(&mut self) {
        self.runners.append(&mut self.stuck);
    }

    /// Lets `time` pass, and has the device's watchdog look. Gives the stream that it finds overdue,
    /// and how many fences that has to poll.
    pub(super) fn watchdog_after(&mut self, device: usize, time: Duration) -> Option<(u64, usize)> {
        self.now += time;
        let now = self.now.as_nanos() as u64;
        self.with(device, |scheduler| {
            scheduler.set_time(now);
            scheduler
                .watchdog()
                .map(|overdue| (overdue.culprit.1.id - 1, overdue.fences.len()))
        })
    }

    pub(super) fn wreck(&mut self, device: usize) {
        self.devices[device].is_lost = true;
        let wreckage = self.with(device, |scheduler| scheduler.wreck(&fault()));
        for (timeline, retired) in wreckage {
            self.settle(&timeline, retired);
        }
    }

    pub(super) fn answer(&self, id: Id) -> Option<Result<(), ErrorKind>> {
        self.records[id].answer
    }

    pub(super) fn threads(&self) -> usize {
        self.runners.len()
    }

    /// The moves that can be made now.
    pub(super) fn moves(&self) -> Vec<Move> {
        let is_held = |op: &Op| self.held.contains(&op.id);
        let can_run = |runner: &Runner| match &runner.next {
            Next::Take(Step::Submit(Batch { ops, .. }) | Step::Call(Calls { ops, .. }), _) => {
                !ops.iter().any(is_held)
            }
            Next::Report(_) | Next::Take(..) => true,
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
    pub(super) fn run_host(&mut self) {
        self.run_while(|world, each| match each {
            Move::Thread(_) => true,
            Move::Action(index) => !matches!(world.actions[index].1, Action::Patrol(_)),
            Move::Queue(_) | Move::Tell(_) | Move::Collective => false,
        });
    }

    /// Lets everything happen, apart from the patrols and the news of faults.
    pub(super) fn run_unwatched(&mut self) {
        self.run_while(|world, each| match each {
            Move::Thread(_) | Move::Queue(_) | Move::Collective => true,
            Move::Tell(_) => false,
            Move::Action(index) => !matches!(world.actions[index].1, Action::Patrol(_)),
        });
    }

    pub(super) fn run(&mut self) {
        self.run_while(|_, _| true);
    }

    /// Makes one round of a patrol, which must have been asked for.
    pub(super) fn patrol(&mut self, wanted: Patrol) {
        let is_it = |each: &(usize, Action)| matches!(each.1, Action::Patrol(it) if it == wanted);
        let index = self.actions.iter().position(is_it);
        self.make(Move::Action(index.expect("no such patrol was asked for")));
    }

    pub(super) fn make(&mut self, next: Move) {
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
            Next::Report(report) => {
                let at = (runner.timeline.key(), runner.role, runner.thread);
                let (mut retired, now) = (Retired::default(), self.now);
                let step = self.with(runner.device, |scheduler| {
                    scheduler.set_time(now.as_nanos() as u64);
                    scheduler.step(at, report, &mut retired)
                });
                Next::Take(step, Box::new(retired))
            }
            Next::Take(step, retired) => {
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
            Step::Call(Calls { ops, first, .. }) if ops[0].communicator().is_some() => {
                assert!(!is_borrowed);
                spun(true, false);
                self.collectives
                    .extend(ops.iter().map(|op| op.id).zip(first + 1..));
                Report::Ran(Outcome::reported(ops))
            }
            Step::Call(Calls { ops, .. }) => {
                assert!(!is_borrowed);
                let may_go = ops.len() == 1 || ops.iter().all(Op::is_unwatched_callback);
                spun(true, may_go && !ops[0].needs_fence());
                let count = if may_go { ops.len() } else { 0 };
                let (begun, error) = self.begin(&runner.timeline, &ops[..count], None);
                Report::Ran(Outcome::finished(ops, begun, error))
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

    fn submit(&mut self, device: usize, timeline: &StreamTimeline, batch: Batch<Pretend>) -> Next {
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
        entries.extend(batch.waits.into_iter().map(Entry::Wait));
        let is_unordered =
            (batch.ops.first()).is_some_and(|op| op.header.class() == Class::Unordered);
        let is_synchronous = self.devices[device].is_synchronous;
        let target = (!is_synchronous && !is_unordered).then_some(queue);
        let (begun, error) = self.begin(timeline, &batch.ops, target);
        let fence = (queue, self.queues[queue].entries.len());
        let needs_fence = batch.needs_fence || error.is_some() || begun == 0;
        self.fences += usize::from(needs_fence);
        let blocks = (batch.ops.first()).is_some_and(|op| op.header.class() == Class::Blocking);
        let oldest = batch.oldest.filter(|oldest| self.is_reached(oldest.1));
        let report = Report::Ran(Outcome {
            queue: Some(queue),
            fencing: match needs_fence && !self.is_told(device) {
                false => Fencing::Unfenced,
                true if is_synchronous => Fencing::Finished,
                true => Fencing::Fenced(fence),
            },
            reached: oldest.map(|oldest| oldest.0),
            ..Outcome::finished(batch.ops, begun, error)
        });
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

    fn settle(&mut self, timeline: &StreamTimeline, retired: Retired<Pretend>) {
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

    fn resolve(&mut self, id: Id, failure: Option<Error>) {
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

fn fault() -> Error {
    Error::new(ErrorKind::DeviceLost, "lost")
}
