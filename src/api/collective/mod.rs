//! Communicators: making them, and going on after a failure.

mod environment;
mod operations;
pub(crate) mod reduction;
pub(crate) mod rendezvous;
pub(crate) mod transfer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::rendezvous::{DEFAULT_TIMEOUT, Rendezvous, check_size};
use crate::api::device::Device;
use crate::collective::Rank;
use crate::types::collective_engine::CollectiveEngine;
use crate::types::error::Result;

/// One rank of a group of devices that make collective calls together. A clone is the same rank.
///
/// Each call checks its arguments, queues this rank's part in a stream of its device, and returns. The
/// part is ordinary stream work, with a future, an order by bytes, and poison. Every rank must make the
/// same calls in the same order, and they run in that order whatever their streams.
/// [The manual](crate::manual::collectives) has the full rules.
///
/// ```
/// use stream_executor::{Communicator, Platform, ReduceOp};
///
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// let host = Platform::host(2)?;
/// let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
///
/// let mut sums = Vec::new();
/// for communicator in &ranks {
///     let stream = communicator.device().stream();
///     let x = stream.alloc_from([communicator.rank() as f32, 10.0]).await?;
///     communicator.all_reduce(&stream, &x, &x, ReduceOp::Sum)?;
///     sums.push(stream.download(&x)?);
/// }
/// for sum in sums {
///     assert_eq!(sum.await?, [1.0, 20.0]);
/// }
/// # Ok(()) }
/// ```
///
/// # Failure
/// Every future resolves by its [deadline](Self::with_timeout). If a rank dies, stalls, cancels, skips a
/// call or makes a different one, the communicator fails for good on every rank. The error is
/// [`RankFailed`](crate::ErrorKind::RankFailed), [`TimedOut`](crate::ErrorKind::TimedOut) or
/// [`Mismatch`](crate::ErrorKind::Mismatch), and [names the rank](crate::Error::rank). Unfinished calls
/// fail their streams, and poison their outputs. The other ranks can then [`shrink`](Self::shrink).
///
/// Dropping the last handle leaves the communicator, once the calls that have been made have ended.
///
/// # Errors
/// A call that is refused returns `Err` at once, and does not count as made:
/// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a wrong length, root or overlap, or a
///   stream or a buffer of another device;
/// - [`Unsupported`](crate::ErrorKind::Unsupported) for a reduction of `i16` or `u16` on NCCL;
/// - the first cause, if the communicator is already known to have failed;
/// - as for [any operation](crate::Stream#errors).
///
/// A collective cannot be part of a [graph](crate::Graph):
///
/// ```compile_fail,E0308
/// # fn record(communicator: &stream_executor::Communicator, graph: &stream_executor::GraphBuilder) {
/// communicator.barrier(graph);
/// # }
/// ```
#[derive(Clone)]
pub struct Communicator {
    rank: Arc<Rank>,
    device: Device,
    timeout: Duration,
}

impl Communicator {
    /// Makes a communicator within this process, and gives its ranks: rank `n` is on `devices[n]`.
    ///
    /// Different CUDA devices use NCCL if that is installed. Any other devices use the library's own
    /// copies and reductions. Those may be of different platforms, and one may carry several ranks.
    ///
    /// # Errors
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for no devices, or over 1,024.
    /// - The fault of a device that is lost, or the error of an engine that cannot start.
    ///
    /// # Cancel safety
    /// Dropping the future frees all that it has made.
    pub async fn local(devices: &[Device]) -> Result<Vec<Self>> {
        check_size(devices.len()).map_err(|error| error.during(MAKING))?;
        devices
            .iter()
            .try_for_each(|device| device.check_open(MAKING))?;
        let dispatchers = Vec::from_iter(devices.iter().map(|device| device.dispatcher.clone()));
        let ranks = Rank::local(&dispatchers, DEFAULT_TIMEOUT).await;
        let ranks = ranks
            .map_err(|error| error.during(MAKING))?
            .into_iter()
            .zip(devices);
        Ok(Vec::from_iter(ranks.map(|(rank, device)| {
            Self::new(rank, device, DEFAULT_TIMEOUT)
        })))
    }

    /// Joins the ranks of other processes, and resolves once all have come and their engines have
    /// connected.
    ///
    /// The engine is NCCL if every rank is on a CUDA device and has it. Otherwise it is Gloo, which needs
    /// the `gloo` feature. A rank that is alone needs neither.
    ///
    /// ```
    /// use stream_executor::{Communicator, Device, Rendezvous};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let rendezvous = match std::env::var_os("RANK") {
    ///     Some(_) => Rendezvous::from_env()?,
    ///     None => Rendezvous::new(0, 1, "localhost:29500"),
    /// };
    /// let communicator = Communicator::join(&Device::open("auto").await?, rendezvous).await?;
    /// communicator.barrier(&communicator.device().stream())?.await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a bad setting, or if the job turns
    ///   this rank away.
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) if there is no engine. It says what to install.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut), which names the ranks that have not come.
    /// - [`RankFailed`](crate::ErrorKind::RankFailed) if another rank fails on the way.
    ///
    /// # Cancel safety
    /// Dropping the future gives up this rank's place. Until all have come, it may be taken again.
    pub async fn join(device: &Device, rendezvous: Rendezvous) -> Result<Self> {
        device.check_open(MAKING)?;
        let (rank, size) = (rendezvous.rank(), rendezvous.size());
        let joining = async {
            let meeting = rendezvous.into_meeting()?;
            let timeout = meeting.timeout;
            let rank = device
                .core
                .unless_lost(Rank::join(&device.core, meeting))
                .await?;
            Ok(Self::new(rank, device, timeout))
        };
        let joined: Result<Self> = joining.await;
        joined
            .map_err(|error| error.during(format!("joining as rank {rank} of {size} on {device}")))
    }

    fn new(rank: Rank, device: &Device, timeout: Duration) -> Self {
        let (rank, device) = (Arc::new(rank), device.clone());
        Self {
            rank,
            device,
            timeout,
        }
    }

    /// Makes a new communicator of the ranks that are left, each of which must call this. They keep their
    /// order, and are numbered from 0 again. This communicator fails, if it has not.
    ///
    /// The rank that was [to blame](crate::Error::rank) is left out, and so is any that has died, has
    /// failed by itself before it knew of the failure, has lost its device, has dropped its communicator,
    /// or does not call this within the timeout.
    ///
    /// Ranks may differ on whether the last calls before a failure succeeded. So begin by agreeing on
    /// where to go on from, as with a [`broadcast`](Self::broadcast).
    ///
    /// ```
    /// use stream_executor::{Communicator, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let host = Platform::host(3)?;
    /// let devices = [host.device(0).await?, host.device(1).await?, host.device(2).await?];
    /// let ranks = Communicator::local(&devices).await?;
    /// devices[0].abandon("it is stuck");
    ///
    /// let (first, second) = tokio::try_join!(ranks[1].shrink(), ranks[2].shrink())?;
    /// assert_eq!((first.rank(), second.rank(), second.size()), (0, 1, 2));
    /// assert_eq!(second.original_ranks(), [1, 2]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// - [`RankFailed`](crate::ErrorKind::RankFailed) if this rank is left out, or its device's fault.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it has succeeded on this rank before.
    /// - The error of an engine that cannot start.
    ///
    /// # Cancel safety
    /// If the future is dropped, the other ranks may go on without this one.
    pub async fn shrink(&self) -> Result<Self> {
        match self.rank.shrink(self.timeout).await {
            Ok(rank) => Ok(Self::new(rank, &self.device, self.timeout)),
            Err(error) => {
                Err(error.during(format!("shrink on rank {} of {}", self.rank(), self.size())))
            }
        }
    }

    /// Returns a handle to the same rank, whose calls have `timeout` in place of 60 s or the
    /// [rendezvous'](Rendezvous::timeout).
    ///
    /// A call's time runs from when it is made, or from the end of the rank's previous call if that is
    /// later. It includes the work that is ahead of the call in its stream.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use stream_executor::{Communicator, ErrorKind, Platform};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let host = Platform::host(2)?;
    /// let ranks = Communicator::local(&[host.device(0).await?, host.device(1).await?]).await?;
    /// let hasty = ranks[0].with_timeout(Duration::from_millis(10));
    /// let error = hasty.barrier(&hasty.device().stream())?.await.unwrap_err();
    /// assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)));
    /// # Ok(()) }
    /// ```
    #[must_use = "it changes only the handle that it returns"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// Returns this rank's number, which counts from 0.
    pub fn rank(&self) -> usize {
        self.rank.number()
    }

    /// Returns the number of ranks.
    #[doc(alias = "world_size")]
    pub fn size(&self) -> usize {
        self.rank.members().len()
    }

    /// Returns, for each rank, the number that it had before any [`shrink`](Self::shrink).
    pub fn original_ranks(&self) -> &[usize] {
        self.rank.members()
    }

    /// Returns the device that this rank is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns what carries the data.
    ///
    /// ```
    /// use stream_executor::{CollectiveEngine, Communicator, Device};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let ranks = Communicator::local(&[Device::open("host").await?]).await?;
    /// assert_eq!(ranks[0].engine(), CollectiveEngine::Local);
    /// # Ok(()) }
    /// ```
    pub fn engine(&self) -> CollectiveEngine {
        self.rank.engine()
    }
}

const MAKING: &str = "making a communicator";

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, size, engine) = (self.rank(), self.size(), self.engine());
        write!(
            f,
            "Communicator(rank {rank} of {size} on {}, by {engine})",
            self.device
        )
    }
}
