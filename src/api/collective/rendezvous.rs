//! The settings with which a rank finds the other processes of its job.

use std::fmt;
use std::time::Duration;

use super::environment;
use crate::collective::{MAX_RANKS, Meeting};
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::{Error, Result};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A job's name is part of a handshake, which has a small limit.
const MAX_JOB_BYTES: usize = 256;

/// Where and how the ranks of a job meet, for [`Communicator::join`](crate::Communicator::join).
///
/// ```
/// use std::time::Duration;
///
/// use stream_executor::{CollectiveEngine, Rendezvous};
///
/// let rendezvous = Rendezvous::new(3, 8, "node-0.example:29500")
///     .token("the same long secret on every rank")
///     .job("training run 17")
///     .timeout(Duration::from_secs(300))
///     .engine(CollectiveEngine::Nccl);
/// assert_eq!((rendezvous.rank(), rendezvous.size(), rendezvous.local_rank()), (3, 8, None));
/// ```
#[derive(Clone)]
#[must_use = "it does nothing until it is given to `Communicator::join`"]
pub struct Rendezvous {
    meeting: Meeting,
    local_rank: Option<usize>,
}

impl Rendezvous {
    /// For the rank numbered `rank`, of `size` in all. `address` is a host and a port, on which rank 0
    /// listens until all have joined.
    pub fn new(rank: usize, size: usize, address: impl fmt::Display) -> Self {
        let meeting = Meeting {
            rank,
            size,
            address: address.to_string(),
            token: String::new(),
            job: String::new(),
            timeout: DEFAULT_TIMEOUT,
            engine: None,
        };
        let local_rank = None;
        Self {
            meeting,
            local_rank,
        }
    }

    /// Reads the variables that torchrun or Slurm sets, and `STREAM_EXECUTOR_TOKEN`.
    /// [The manual](crate::manual::collectives#joining) lists them.
    ///
    /// ```
    /// match stream_executor::Rendezvous::from_env() {
    ///     Ok(rendezvous) => println!("rank {} of {}", rendezvous.rank(), rendezvous.size()),
    ///     Err(error) => println!("not part of a job: {error}"),
    /// }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), which names a variable that is missing or
    /// malformed.
    pub fn from_env() -> Result<Self> {
        let found = environment::read(&|name| std::env::var_os(name));
        let found = found.map_err(|error| error.during("reading the job from the environment"))?;
        let rendezvous = Self {
            local_rank: found.local_rank,
            ..Self::new(found.rank, found.size, found.address)
        };
        Ok(rendezvous.job(found.job).token(found.token))
    }

    /// Sets the secret that every rank must know. An address beyond loopback needs one. It is never sent,
    /// but one who records a join can try guesses, so make it long and random.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.meeting.token = token.into();
        self
    }

    /// Names the job, in up to 256 bytes. A rank that gives another name, as one left over from an earlier
    /// job does, is turned away.
    pub fn job(mut self, name: impl Into<String>) -> Self {
        self.meeting.job = name.into();
        self
    }

    /// Sets the time that the join may take, and then
    /// [each call](crate::Communicator::with_timeout). The default is 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.meeting.timeout = timeout;
        self
    }

    /// Has the join fail rather than use any other engine.
    pub fn engine(mut self, engine: CollectiveEngine) -> Self {
        self.meeting.engine = Some(engine);
        self
    }

    /// Returns this rank's number.
    pub fn rank(&self) -> usize {
        self.meeting.rank
    }

    /// Returns the number of ranks.
    pub fn size(&self) -> usize {
        self.meeting.size
    }

    /// Returns this rank's number among those of its machine, if the environment gives that. It is the
    /// usual choice of a device's ordinal.
    pub fn local_rank(&self) -> Option<usize> {
        self.local_rank
    }

    pub(super) fn into_meeting(self) -> Result<Meeting> {
        let Meeting {
            rank, size, job, ..
        } = &self.meeting;
        check_size(*size)?;
        if rank >= size {
            return Err(Error::invalid(format!(
                "the ranks are numbered from 0 to {}",
                size - 1
            )));
        }
        if job.len() > MAX_JOB_BYTES {
            return Err(Error::invalid(format!(
                "the job's name has {} bytes, over the limit of {MAX_JOB_BYTES}",
                job.len()
            )));
        }
        Ok(self.meeting)
    }
}

pub(super) fn check_size(size: usize) -> Result<()> {
    match size {
        1..=MAX_RANKS => Ok(()),
        _ => Err(Error::invalid(format!(
            "it has {size} ranks, and needs 1 to {MAX_RANKS}"
        ))),
    }
}

/// Leaves the token out.
impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Meeting {
            rank,
            size,
            address,
            job,
            ..
        } = &self.meeting;
        write!(
            f,
            "Rendezvous(rank {rank} of {size} at {address}, job {job:?})"
        )
    }
}
