//! Brings the matching operations of the ranks together on their devices.
//!
//! An entry reads its inputs when it reaches the front of its stream, and writes its outputs once
//! all its meetings have ended. Each rank touches only its own buffers, under its own clock, so a
//! meeting orders nothing between the ranks.

use std::mem;
use std::ops::Range;
use std::time::Instant;

use super::Nccl;
use super::operation::{Channel, Kind, Member, Operation, Place};
use crate::clock::Clock;
use crate::memory::repeat_into;
use crate::state::{Handle, State};
use crate::violation::require;
use crate::work::{Origin, Progress, Work};

/// The clique, the channel, and the meeting's number on that channel.
pub(super) type Key = (usize, Channel, u64);

/// One operation within an entry of a stream.
#[derive(Debug)]
pub(crate) struct Task {
    key: Key,
    seat: usize,
    pub(super) input: Range<u64>,
    pub(super) output: Range<u64>,
    /// Where the output starts within the meeting's result.
    offset: usize,
}

impl Task {
    /// Whether it is the first on its channel, and so has to connect to its peers.
    pub(super) fn connects(&self) -> bool {
        self.key.2 == 0
    }
}

#[derive(Debug)]
pub(super) struct Meeting {
    /// The first call, and its rank. The others must agree with it.
    first: (Operation, usize),
    /// A seat is empty until its rank has made the call.
    seats: Vec<Option<Seat>>,
    ending: Option<Ending>,
    /// When the latest rank arrived or aborted.
    latest: Instant,
}

#[derive(Debug)]
struct Seat {
    communicator: Handle,
    device: usize,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    /// The call is in progress.
    Called,
    /// The entry is in its stream, and has this clock.
    Queued(Clock),
    /// The entry is at the front of its stream, and has read this input.
    Arrived(Vec<u8>),
    Left,
}

#[derive(Debug)]
enum Ending {
    Result(Vec<u8>),
    Garbage,
}

impl Meeting {
    fn seat(&mut self, task: &Task) -> &mut Seat {
        let seat = self.seats[task.seat].as_mut();
        seat.expect("a task has taken its seat")
    }

    fn count(&self, wanted: impl Fn(&Seat) -> bool) -> usize {
        self.seats.iter().flatten().filter(|s| wanted(s)).count()
    }

    /// Works out the result, once every rank has arrived.
    fn conclude(&mut self) {
        let seats = self.seats.iter_mut().flatten();
        let inputs = Vec::from_iter(seats.map(|seat| match &mut seat.stage {
            Stage::Arrived(input) => mem::take(input),
            _ => unreachable!("every rank has arrived"),
        }));
        let Operation { kind, element, .. } = self.first.0;
        self.ending = Some(Ending::Result(match kind {
            Kind::AllReduce(reduction)
            | Kind::Reduce { reduction, .. }
            | Kind::ReduceScatter(reduction) => element.reduce(reduction, &inputs),
            // A rank that only receives has an empty input.
            _ => inputs.concat(),
        }));
    }
}

impl Nccl {
    fn meeting(&mut self, task: &Task) -> &mut Meeting {
        let meeting = self.meetings.get_mut(&task.key);
        meeting.expect("a meeting lasts until every rank has left it")
    }

    /// Matches `operation` with the calls of the other ranks.
    pub(super) fn take_seat(&mut self, operation: &Operation) -> Task {
        let communicator = self.communicator(operation.communicator);
        let (member, device) = (communicator.member, communicator.device);
        let Member { rank, .. } = member;
        let Place {
            channel,
            number,
            seat,
            seats,
        } = communicator.sequence.next(operation.kind, member);
        let key = (communicator.clique, channel, number);
        // NCCL launches nothing for an empty collective, so it is no barrier.
        let is_dropped = operation.count == 0 && channel == Channel::Collectives;
        let meeting = self.meetings.entry(key).or_insert_with(|| Meeting {
            first: (*operation, rank),
            seats: Vec::from_iter((0..seats).map(|_| None)),
            ending: is_dropped.then(|| Ending::Result(Vec::new())),
            latest: Instant::now(),
        });
        let (first, first_rank) = &meeting.first;
        require!(
            operation.agrees_with(first),
            "matching calls differ: rank {rank} has {operation}, but rank {first_rank} has {first}"
        );
        meeting.seats[seat] = Some(Seat {
            communicator: operation.communicator,
            device,
            stage: Stage::Called,
        });
        Task {
            key,
            seat,
            input: operation.input(member),
            output: operation.output(member),
            offset: match operation.kind {
                Kind::ReduceScatter(_) => rank * operation.len(),
                _ => 0,
            },
        }
    }

    /// Whether every rank that `task` involves has made its matching call.
    pub(super) fn is_matched(&self, task: &Task) -> bool {
        self.meetings[&task.key].seats.iter().all(Option::is_some)
    }

    /// Notes that `task` is in a stream, and says whether a peer's entry already waits for it.
    pub(super) fn note_queued(&mut self, task: &Task, clock: &Clock) -> bool {
        let meeting = self.meeting(task);
        meeting.seat(task).stage = Stage::Queued(clock.clone());
        meeting.ending.is_none() && meeting.count(|s| matches!(s.stage, Stage::Arrived(_))) > 0
    }

    pub(crate) fn have_ended(&self, tasks: &[Task]) -> bool {
        let has_ended = |task: &Task| self.meetings[&task.key].ending.is_some();
        tasks.iter().all(has_ended)
    }

    /// Ends in garbage, for every rank, the meetings for which `communicator` has an entry in a stream.
    pub(super) fn spoil_meetings_of(&mut self, communicator: Handle) {
        let has_entry = |seat: &Seat| {
            seat.communicator == communicator
                && matches!(seat.stage, Stage::Queued(_) | Stage::Arrived(_))
        };
        for meeting in self.meetings.values_mut() {
            if meeting.count(has_entry) > 0 {
                meeting.ending = Some(Ending::Garbage);
                meeting.latest = Instant::now();
            }
        }
    }
}

impl State {
    /// Starts an entry, which then waits for its peers.
    pub(crate) fn arrive(&mut self, origin: &Origin, tasks: &[Task], start: Instant) -> Progress {
        for task in tasks {
            let input = match (task.input.end - task.input.start) as usize {
                0 => Vec::new(),
                len => self.read(origin, task.input.start, len).to_vec(),
            };
            let meeting = self.nccl.meeting(task);
            meeting.seat(task).stage = Stage::Arrived(input);
            meeting.latest = meeting.latest.max(start);
            let present = meeting.count(|seat| {
                matches!(seat.stage, Stage::Arrived(_)) && self.devices[seat.device].fault.is_none()
            });
            if meeting.ending.is_none() && present == meeting.seats.len() {
                meeting.conclude();
            }
        }
        Progress::Meeting
    }

    /// Releases the peers' entries that the oldest entry of `stream` waits for.
    pub(crate) fn release_peers(&mut self, stream: usize) {
        let Work::Nccl(tasks) = &self.streams[stream].queue[0].work else {
            return;
        };
        let mut wanted = Clock::default();
        let meetings = tasks.iter().map(|task| &self.nccl.meetings[&task.key]);
        for meeting in meetings.filter(|meeting| meeting.ending.is_none()) {
            for seat in meeting.seats.iter().flatten() {
                if let Stage::Queued(clock) = &seat.stage {
                    wanted.join(clock);
                }
            }
        }
        self.release(&wanted);
    }

    /// Writes the outputs of an entry whose meetings have all ended.
    pub(crate) fn leave(&mut self, origin: &Origin, tasks: &[Task]) -> Progress {
        let mut end = self.streams[origin.tick.stream].free_at;
        for task in tasks {
            let mut bytes = vec![0; (task.output.end - task.output.start) as usize];
            let meeting = self.nccl.meeting(task);
            if let Some(Ending::Result(result)) = &meeting.ending {
                let range = task.offset..task.offset + bytes.len();
                bytes.copy_from_slice(&result[range]);
            } else {
                let garbage: [u8; 61] = std::array::from_fn(|_| 1 + self.rng.below(255) as u8);
                repeat_into(&mut bytes, &garbage);
            }
            end = end.max(meeting.latest);
            meeting.seat(task).stage = Stage::Left;
            if meeting.count(|seat| matches!(seat.stage, Stage::Left)) == meeting.seats.len() {
                self.nccl.meetings.remove(&task.key);
            }
            if !bytes.is_empty() {
                self.write(origin, task.output.start, &bytes, origin.device);
            }
        }
        Progress::Running { end, fault: None }
    }
}
