//! NCCL. Matching calls start when the last of their entries can, and end together.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, OnceLock};

use cuda_sim::code::Code;
use cuda_sim::nccl;

use super::costs::{self, Cost};
use super::lock::SpinLock;
use super::{Call, Nanos};
use crate::ffi::Out;
use crate::nccl::operation::{Channel, Kind, Member, Operation, Sequence};
use crate::nccl::{UniqueId, group};
use crate::state::Handle;

pub(super) type Cliques = BTreeMap<UniqueId, Arc<Clique>>;

/// The ranks that share an id.
#[derive(Default)]
pub(super) struct Clique {
    joined: AtomicUsize,
    /// The meetings that some rank has yet to call, by channel and number.
    unmatched: SpinLock<BTreeMap<(Channel, u64), Unmatched>>,
}

struct Unmatched {
    meeting: Arc<Meeting>,
    callers: usize,
}

struct Meeting {
    duration: Nanos,
    /// How many entries have yet to reach the front of their streams, and when the latest one did.
    arrivals: SpinLock<(usize, Nanos)>,
    end: OnceLock<Nanos>,
}

impl Meeting {
    fn arrive(&self, time: Nanos) {
        let (missing, latest) = &mut *self.arrivals.lock();
        *missing -= 1;
        *latest = time.max(*latest);
        if *missing == 0 {
            self.end.get_or_init(|| *latest + self.duration);
        }
    }
}

/// A communicator's handle is the pointer of a `Box` of this.
struct Communicator {
    clique: Arc<Clique>,
    member: Member,
    sequence: SpinLock<Sequence>,
    /// Its meetings, from the oldest that may have no end yet.
    meetings: SpinLock<VecDeque<Arc<Meeting>>>,
}

/// The device's time for `operation` on a ring of `ranks`.
fn device_cost(operation: &Operation, ranks: usize) -> Cost {
    let (len, hops) = (operation.len(), ranks - 1);
    match operation.kind {
        Kind::AllReduce(_) => costs::communicating(2 * hops, 2 * hops * len / ranks),
        Kind::AllGather | Kind::ReduceScatter(_) => costs::communicating(hops, hops * len),
        Kind::Reduce { .. } | Kind::Broadcast { .. } => costs::communicating(hops, len),
        Kind::Send { .. } | Kind::Recv { .. } => costs::communicating(1, len),
    }
}

impl Call {
    fn communicator(&self, handle: Handle) -> &Communicator {
        // SAFETY: by the C caller's promise the handle is from `init_rank`, and is not aborted during
        // this call.
        unsafe { &*(handle as *const Communicator) }
    }

    pub(crate) fn init_rank(self, out: Out<Handle>, id: UniqueId, rank: i32, size: i32) -> Code {
        let clique = self.model.cliques.lock().entry(id).or_default().clone();
        clique.joined.fetch_add(1, AcqRel);
        let communicator = Communicator {
            clique,
            member: Member {
                rank: rank as usize,
                size: size as usize,
            },
            sequence: SpinLock::default(),
            meetings: SpinLock::default(),
        };
        out.set(Box::into_raw(Box::new(communicator)) as Handle);
        nccl::IN_PROGRESS
    }

    /// Only an init is ever in progress.
    pub(crate) fn poll_communicator(self, handle: Handle, out: Out<Code>) -> Code {
        let Communicator { clique, member, .. } = self.communicator(handle);
        out.set(if clique.joined.load(Acquire) < member.size {
            nccl::IN_PROGRESS
        } else {
            nccl::SUCCESS
        });
        self.charge(costs::THREAD_STATE)
    }

    /// Each of its meetings that has no end yet ends now, for the peers too.
    pub(crate) fn abort_communicator(self, handle: Handle) -> Code {
        // SAFETY: by the C caller's promise the handle is from `init_rank`, and this is its last use.
        let communicator = unsafe { Box::from_raw(handle as *mut Communicator) };
        for meeting in communicator.meetings.lock().iter() {
            meeting.end.get_or_init(|| self.model.now());
        }
        self.replay(&mut self.model.backlog.lock());
        nccl::SUCCESS
    }

    pub(crate) fn start_group(self) -> Code {
        group::start();
        self.charge(costs::THREAD_STATE)
    }

    pub(crate) fn end_group(self) -> Code {
        match group::end() {
            Some(group) if !group.operations.is_empty() => self.issue(&group.operations),
            _ => self.charge(costs::THREAD_STATE),
        }
    }

    pub(crate) fn operate(self, operation: Operation) -> Code {
        if !group::is_open() {
            return self.issue(&[operation]);
        }
        group::add(operation);
        self.charge(costs::THREAD_STATE)
    }

    /// Queues one entry in each stream of `operations`, for the cost of one call.
    fn issue(self, operations: &[Operation]) -> Code {
        let mut entries = BTreeMap::<Handle, Vec<Arc<Meeting>>>::new();
        for operation in operations {
            let meeting = self.meeting_of(operation);
            entries.entry(operation.stream).or_default().push(meeting);
        }
        for (stream, meetings) in entries {
            let (stream, arriving) = (self.stream(stream), meetings.clone());
            // The arrival is a step of its own, since it may let a peer go on while this stream waits.
            self.in_order(&stream, move |stream| {
                let time = self.occupy(stream, stream.finish().max(self.arrival(costs::NCCL_CALL)));
                arriving.iter().for_each(|meeting| meeting.arrive(time));
            });
            self.hold(&stream, move |stream| {
                let later = |end: Nanos, meeting: &Arc<Meeting>| Some(end.max(*meeting.end.get()?));
                let end = meetings.iter().try_fold(0, later);
                end.map(|end| self.occupy(stream, end)).is_some()
            });
        }
        self.charge(costs::NCCL_CALL)
    }

    fn meeting_of(self, operation: &Operation) -> Arc<Meeting> {
        let communicator = self.communicator(operation.communicator);
        let member = communicator.member;
        let place = communicator.sequence.lock().next(operation.kind, member);
        let key = (place.channel, place.number);
        let mut unmatched = communicator.clique.unmatched.lock();
        let entry = unmatched.entry(key).or_insert_with(|| Unmatched {
            meeting: Arc::new(Meeting {
                duration: self.scaled(device_cost(operation, member.size)),
                arrivals: SpinLock::new((place.seats, 0)),
                end: OnceLock::new(),
            }),
            callers: 0,
        });
        entry.callers += 1;
        let meeting = entry.meeting.clone();
        if entry.callers == place.seats {
            unmatched.remove(&key);
        }
        drop(unmatched);
        let mut meetings = communicator.meetings.lock();
        while meetings
            .pop_front_if(|old| old.end.get().is_some())
            .is_some()
        {}
        meetings.push_back(meeting.clone());
        meeting
    }
}
