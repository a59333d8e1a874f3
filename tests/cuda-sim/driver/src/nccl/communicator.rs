//! The life of one rank: its creation, the calls that it has in progress, and its abort.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use cuda_sim::code::Code;
use cuda_sim::{Rng, nccl};

use super::launch::Launch;
use super::operation::{Member, Sequence};
use super::{Nccl, config, group};
use crate::call::{Outcome, Sim};
use crate::ffi::In;
use crate::state::{Handle, State};
use crate::violation::{require, violation};

/// The release that lets ranks share a device.
const SHARING_SINCE: i32 = 23000;

/// An `ncclUniqueId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(crate) struct UniqueId([u8; 128]);

/// The ranks that share an id.
#[derive(Debug)]
pub(super) struct Clique {
    id: UniqueId,
    /// The first rank to join sets it.
    size: Option<usize>,
    /// The device of each rank that has joined.
    devices: BTreeMap<usize, usize>,
}

#[derive(Debug)]
pub(super) struct Communicator {
    pub(super) clique: usize,
    pub(super) member: Member,
    pub(super) device: usize,
    pub(super) sequence: Sequence,
    pub(super) pending: Option<Pending>,
    /// The asynchronous error, which stays.
    pub(super) error: Option<Code>,
    /// The thread whose open group has an operation of this communicator.
    grouped_by: Option<libc::pthread_t>,
}

/// A call that is in progress.
#[derive(Debug)]
pub(super) struct Pending {
    job: Job,
    /// How many polls still report it in progress once nothing holds it back.
    polls: u64,
}

#[derive(Debug)]
pub(super) enum Job {
    Init,
    Launch(Launch),
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: the call has no precondition.
    unsafe { libc::pthread_self() }
}

impl Communicator {
    pub(super) fn enter_group(&mut self) {
        self.grouped_by = Some(this_thread());
    }

    pub(super) fn leave_group(&mut self) {
        self.grouped_by = None;
    }

    pub(super) fn require_no_other_group(&self) {
        require!(
            self.grouped_by.is_none_or(|owner| owner == this_thread()),
            "two threads use the communicator: it is in the open group of another"
        );
    }
}

impl Nccl {
    /// Every byte of the id counts, and no other process gives the same one.
    pub(super) fn new_id(&mut self) -> UniqueId {
        let mut rng = Rng::new(u64::from(std::process::id()) << 32 | self.cliques.len() as u64);
        let id = UniqueId(std::array::from_fn(|_| rng.below(256) as u8));
        self.cliques.push(Clique {
            id,
            size: None,
            devices: BTreeMap::new(),
        });
        id
    }

    /// Gives an asynchronous error to each communicator of `device` that has none.
    pub(crate) fn fail_communicators(&mut self, device: usize, code: Code) {
        for communicator in self.communicators.values_mut() {
            if communicator.device == device {
                communicator.error.get_or_insert(code);
                self.last_error = c"the test made this communicator fail";
            }
        }
    }

    /// Notes `reason` for `ncclGetLastError`, and gives `code`.
    fn refuse(&mut self, code: Code, reason: &'static CStr) -> Code {
        self.last_error = reason;
        code
    }

    /// Gives the index of the clique.
    fn join(&mut self, id: UniqueId, Member { rank, size }: Member, device: usize) -> usize {
        let Some(index) = self.cliques.iter().position(|clique| clique.id == id) else {
            violation!("the id is not one that ncclGetUniqueId gave this process")
        };
        let clique = &mut self.cliques[index];
        let agreed = *clique.size.get_or_insert(size);
        require!(
            size == agreed,
            "rank {rank} asks for {size} ranks, but an earlier one for {agreed}"
        );
        require!(
            clique.devices.insert(rank, device).is_none(),
            "rank {rank} has already joined with this id"
        );
        index
    }
}

impl State {
    pub(super) fn usable_by_nccl(&mut self, device: usize) -> Outcome {
        match self.devices[device].fault {
            Some(_) => Err(self
                .nccl
                .refuse(nccl::UNHANDLED_CUDA_ERROR, c"the device has failed")),
            None => Ok(()),
        }
    }

    /// Makes a communicator on this thread's device. Its initialisation is then in progress.
    pub(super) fn init_rank(
        &mut self,
        id: UniqueId,
        rank: i32,
        size: i32,
        config: In<u8>,
    ) -> Result<Handle, Code> {
        let version = self.config.nccl_version;
        require!(
            version >= config::NON_BLOCKING_SINCE,
            "it needs NCCL 2.14, but this one reports {version}"
        );
        require!(!group::is_open(), "an init within a group is not simulated");
        require!(
            (0..size).contains(&rank),
            "the rank {rank} is not one of {size} ranks"
        );
        let device = self.current();
        config::check(config).map_err(|why| self.nccl.refuse(nccl::INVALID_ARGUMENT, why))?;
        self.usable_by_nccl(device)?;
        let member = Member {
            rank: rank as usize,
            size: size as usize,
        };
        let communicator = Communicator {
            clique: self.nccl.join(id, member, device),
            member,
            device,
            sequence: Sequence::default(),
            pending: None,
            error: None,
            grouped_by: None,
        };
        let handle = self.new_handle();
        self.nccl.communicators.insert(handle, communicator);
        self.begin_job(handle, Job::Init);
        Ok(handle)
    }

    pub(super) fn begin_job(&mut self, handle: Handle, job: Job) {
        let polls = match self.config.seed {
            0 => 0,
            _ => self.rng.below(4),
        };
        self.nccl.communicator(handle).pending = Some(Pending { job, polls });
    }

    /// Answers `ncclCommGetAsyncError`. Only this finishes a call that is in progress.
    pub(super) fn poll_communicator(&mut self, handle: Handle) -> Outcome {
        let communicator = self.nccl.communicator(handle);
        let (clique, pending) = (communicator.clique, communicator.pending.take());
        if let Some(code) = communicator.error {
            self.cancel(pending);
            return Err(code);
        }
        let Some(mut pending) = pending else {
            return Ok(());
        };
        let is_ready = match &pending.job {
            Job::Init => {
                let clique = &self.nccl.cliques[clique];
                clique.size == Some(clique.devices.len())
            }
            Job::Launch(launch) => self.can_launch(launch),
        };
        if !is_ready || pending.polls > 0 {
            pending.polls -= u64::from(is_ready);
            self.nccl.communicator(handle).pending = Some(pending);
            return Err(nccl::IN_PROGRESS);
        }
        let outcome = match pending.job {
            Job::Init => self.check_devices(clique),
            Job::Launch(launch) => self.launch_entry(launch),
        };
        self.nccl.communicator(handle).error = outcome.err();
        outcome
    }

    fn check_devices(&mut self, clique: usize) -> Outcome {
        let devices = &self.nccl.cliques[clique].devices;
        let may_share = self.config.nccl_version >= SHARING_SINCE
            && std::env::var_os("NCCL_MULTI_RANK_GPU_ENABLE").is_some_and(|value| value == "1");
        if may_share || BTreeSet::from_iter(devices.values()).len() == devices.len() {
            return Ok(());
        }
        Err(self
            .nccl
            .refuse(nccl::INVALID_USAGE, c"two ranks are on one device"))
    }

    fn cancel(&mut self, pending: Option<Pending>) {
        if let Some(Job::Launch(launch)) = pending.map(|pending| pending.job) {
            self.streams[launch.stream].awaits_nccl = false;
        }
    }
}

pub(super) fn abort(mut sim: Sim, handle: Handle, planted: Outcome) -> Outcome {
    require!(!group::is_open(), "an abort is not allowed inside a group");
    sim.nccl.communicator(handle).require_no_other_group();
    planted?;
    if sim.nccl.aborts_hang {
        drop(sim);
        loop {
            std::thread::park();
        }
    }
    let removed = sim.nccl.communicators.remove(&handle);
    let Communicator {
        device, pending, ..
    } = removed.expect("it was just found");
    sim.cancel(pending);
    // The kernels of a failed device are gone, so none of them sees the flag and lets a peer go.
    if sim.devices[device].fault.is_none() {
        sim.nccl.spoil_meetings_of(handle);
    }
    sim.advance();
    sim.maybe_drain(device);
    Ok(())
}
