//! Takes operations from the call that makes them to an entry of their stream.

use std::collections::BTreeMap;

use cuda_sim::code::Code;
use cuda_sim::nccl;

use super::communicator::Job;
use super::group;
use super::meeting::Task;
use super::operation::{Kind, Member, Operation, overlap};
use crate::call::Outcome;
use crate::state::{Handle, State};
use crate::violation::require;
use crate::work::Work;

/// An entry that is not yet in its stream.
#[derive(Debug)]
pub(super) struct Launch {
    pub(super) stream: usize,
    tasks: Vec<Task>,
}

impl State {
    /// Requires that no call in progress has yet to put its entry in `stream`.
    pub(crate) fn require_no_launch_in_progress(&self, stream: usize) {
        require!(
            !self.streams[stream].awaits_nccl,
            "an NCCL call on this stream is in progress, so its kernel is not yet in the stream"
        );
    }

    /// Issues `operation`, or adds it to this thread's group.
    pub(super) fn operate(&mut self, operation: Operation, planted: Outcome) -> Outcome {
        let communicator = self.nccl.communicator(operation.communicator);
        communicator.require_no_other_group();
        operation.check(communicator.member);
        let accepted = self.stream_for(&operation).and(planted);
        match accepted {
            _ if !group::is_open() => return accepted.and_then(|()| self.issue(&[operation])),
            Ok(()) => {
                self.nccl.communicator(operation.communicator).enter_group();
                group::add(operation);
            }
            Err(code) => group::fail(code),
        }
        accepted
    }

    /// A group that fails has ended all the same, and launches nothing.
    pub(super) fn end_group(&mut self, planted: Outcome) -> Outcome {
        let Some(group) = group::end() else {
            return planted.inspect_err(|code| group::fail(*code));
        };
        for operation in &group.operations {
            self.nccl.communicator(operation.communicator).leave_group();
        }
        group.error.map_or(planted, Err)?;
        self.issue(&group.operations)
    }

    /// The index of the stream of `operation`, or the error that stops its communicator. NCCL selects
    /// the communicator's device itself, so this thread needs no context.
    fn stream_for(&mut self, operation: &Operation) -> Result<usize, Code> {
        let communicator = self.nccl.communicator(operation.communicator);
        require!(
            communicator.pending.is_none(),
            "an earlier call on this communicator is in progress"
        );
        let (device, error) = (communicator.device, communicator.error);
        let index = self.find_stream(operation.stream);
        let owner = self.streams[index].device;
        require!(
            owner == device,
            "the stream belongs to device {owner}, but the communicator to device {device}"
        );
        require!(
            self.streams[index].capture.is_none(),
            "NCCL in a capture is not simulated"
        );
        self.require_no_launch_in_progress(index);
        error.map_or(Ok(()), Err)?;
        self.usable_by_nccl(device).map(|()| index)
    }

    /// Makes one entry for each communicator of `operations`. Either all are launched now, or each
    /// is left to the polls of its communicator.
    fn issue(&mut self, operations: &[Operation]) -> Outcome {
        let mut entries = BTreeMap::<(Handle, usize), Vec<Operation>>::new();
        for operation in operations {
            let key = (operation.communicator, self.stream_for(operation)?);
            require!(
                entries.keys().all(|k| (k.0 == key.0) == (k.1 == key.1)),
                "only a group that gives each communicator one stream of its own is simulated"
            );
            entries.entry(key).or_default().push(*operation);
        }
        let mut launches = Vec::new();
        for ((handle, stream), operations) in entries {
            check_together(&operations, self.nccl.communicator(handle).member);
            let tasks = Vec::from_iter(operations.iter().map(|one| self.nccl.take_seat(one)));
            launches.push((handle, Launch { stream, tasks }));
        }
        let must_wait = launches.iter().any(|(_, launch)| {
            launch.tasks.iter().any(Task::connects) || self.is_full(launch.stream)
        });
        let dawdles = self.config.seed != 0 && !launches.is_empty() && self.rng.below(3) == 0;
        if must_wait || dawdles {
            for (handle, launch) in launches {
                self.streams[launch.stream].awaits_nccl = true;
                self.begin_job(handle, Job::Launch(launch));
            }
            return Err(nccl::IN_PROGRESS);
        }
        for (_, launch) in launches {
            self.launch_entry(launch)?;
        }
        Ok(())
    }

    fn is_full(&self, stream: usize) -> bool {
        self.streams[stream].queue.len() >= self.config.queue_depth
    }

    /// Whether `launch` has its connections, and room in its stream. Asking helps to make that room.
    pub(super) fn can_launch(&mut self, launch: &Launch) -> bool {
        if self.is_full(launch.stream) {
            let oldest = self.streams[launch.stream].queue[0].origin.clock.clone();
            self.release(&oldest);
            self.advance();
        }
        let is_connected = |task: &Task| !task.connects() || self.nccl.is_matched(task);
        !self.is_full(launch.stream) && launch.tasks.iter().all(is_connected)
    }

    pub(super) fn launch_entry(&mut self, Launch { stream, tasks }: Launch) -> Outcome {
        self.streams[stream].awaits_nccl = false;
        self.usable_by_nccl(self.streams[stream].device)?;
        let origin = self.next_origin(stream, "an NCCL kernel");
        let mut is_awaited = false;
        for task in &tasks {
            for span in [&task.input, &task.output] {
                if !span.is_empty() {
                    self.claim_reachable(&origin, span.start, (span.end - span.start) as usize);
                }
            }
            is_awaited |= self.nccl.note_queued(task, &origin.clock);
        }
        let clock = origin.clock.clone();
        self.submit(origin, Work::Nccl(tasks));
        if is_awaited {
            self.release(&clock);
            self.advance();
        }
        Ok(())
    }
}

/// Requires that the operations of one entry can run at the same time.
fn check_together(operations: &[Operation], member: Member) {
    let count = |kind| operations.iter().filter(|one| one.kind == kind).count();
    let peer = member.rank as i32;
    require!(
        count(Kind::Send { peer }) == count(Kind::Recv { peer }),
        "a rank's send to itself and its receive must be in one group"
    );
    for (index, writer) in operations.iter().enumerate() {
        let written = writer.output(member);
        for other in operations[..index].iter().chain(&operations[index + 1..]) {
            require!(
                !overlap(&written, &other.input(member))
                    && !overlap(&written, &other.output(member)),
                "the buffers of {writer} and {other} overlap within one group"
            );
        }
    }
}
