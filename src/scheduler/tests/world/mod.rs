//! Some schedulers, with pretend threads and pretend devices that move only when a test says so.
//!
//! Work takes two moves on a device, one to start and one to end, and the world panics if work that
//! conflicts overlaps or runs out of order. Each byte of its one allocation holds the id of the
//! operation that wrote it last.

mod moves;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::Duration;

use crate::scheduler::{
    Action, Batch, Claim, Class, Dependency, Fencing, HazardMap, Header, Home, Outcome, Patrol,
    Payloads, Profile, Refusal, Report, Retired, Role, Schedulable, Scheduler, Step, StreamOptions,
    StreamTimeline, Thread,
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
        op.header.summary.queued = self.now.as_nanos() as u64;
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
            runner.device == device
                && match &runner.next {
                    // Callbacks that are given back unbegun have run no code that could be stuck.
                    Next::Report(Report::Ran(ran)) => ran.outcome.begun > 0 || ran.queue.is_some(),
                    Next::Block(..) => true,
                    Next::Report(_) | Next::Take(..) => false,
                }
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
}

fn fault() -> Error {
    Error::new(ErrorKind::DeviceLost, "lost")
}
