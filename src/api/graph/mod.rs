//! Recorded work, and a stream's replays of it.

mod build;
pub(crate) mod builder;
mod call;
pub(crate) mod commands;
mod footprint;
mod recording;
pub(crate) mod variables;

use std::fmt;
use std::sync::Arc;

use self::recording::Recording;
use self::variables::GraphValue;
use crate::api::stream::Stream;
use crate::api::stream::completion::Completion;
use crate::runtime::Oneshot;
use crate::runtime::ops::{Plan, Replay, Work};
use crate::types::error::{Error, ErrorKind, Result};

/// Launches, copies, fills and CUDA closures that any stream of one device can run again as one operation.
///
/// Record it with [`Device::graph`](crate::Device::graph). On CUDA it is a CUDA graph, so a replay
/// is one call to the driver; elsewhere it is a list. It keeps its buffers and modules alive. A
/// clone is the same graph, and any number of tasks may replay it.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let (inbox, outbox) = (device.alloc::<u32>(2).await?, device.alloc::<u32>(2).await?);
/// let mut builder = device.graph();
/// builder.copy_to(&inbox, &outbox)?;
/// builder.fill(&inbox, 0)?;
/// let deliver = builder.build().await?;
///
/// let stream = device.stream();
/// stream.upload(&inbox, [1, 2])?;
/// stream.replay(&deliver)?;
/// assert_eq!(stream.download(&outbox)?.await?, [1, 2]);
/// # Ok(()) }
/// ```
///
/// # Order and failure
/// A replay is [ordered](Stream#order-between-streams) as one operation that makes all the accesses
/// of its commands. The replays of one graph run in call order, whatever their streams.
///
/// A replay fails on poison only in bytes that the graph reads before it has overwritten them. One
/// that fails or is skipped poisons all that the graph writes.
#[derive(Clone)]
#[doc(alias = "CommandBuffer")]
pub struct Graph {
    pub(crate) recording: Arc<Recording>,
    /// `None` if it has nothing to do.
    pub(crate) plan: Option<Arc<Plan>>,
}

impl Stream {
    /// Queues a run of `graph`, with the scalars, buffers and launch sizes that it was recorded with.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, x) = (device.stream(), device.alloc_from([1u32, 2]).await?);
    /// let mut builder = device.graph();
    /// builder.fill(&x, 0)?;
    /// let clear = builder.build().await?;
    ///
    /// // Recording runs nothing.
    /// assert_eq!(stream.download(&x)?.await?, [1, 2]);
    /// stream.replay(&clear)?;
    /// assert_eq!(stream.download(&x)?.await?, [0, 0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). `graph` must be of this device.
    #[doc(alias = "cuGraphLaunch")]
    pub fn replay(&self, graph: &Graph) -> Result<Completion<()>> {
        // SAFETY: whoever recorded a launch has vouched for it with the defaults.
        unsafe { self.replay_with(graph, []) }
    }

    /// Queues a run of `graph` with some other scalars, buffers or launch sizes. The rest have their
    /// defaults, whatever other replays were given.
    ///
    /// The builder's [`scalar`](crate::GraphBuilder::scalar), [`buffer`](crate::GraphBuilder::buffer) and
    /// [`dims`](crate::GraphBuilder::dims) have examples.
    ///
    /// # Safety
    /// With these values, each launch of the graph keeps the promises of [`launch`](Self::launch).
    /// In particular it still touches only its buffers, within their bounds, and still writes all of
    /// each that was given `as_write`.
    ///
    /// # Errors
    /// As for [`replay`](Self::replay). Each value must be for `graph`, and no two for the same thing.
    /// Each command that a buffer or a launch size changes is checked as it was when it was recorded.
    pub unsafe fn replay_with(
        &self,
        graph: &Graph,
        values: impl IntoIterator<Item = GraphValue>,
    ) -> Result<Completion<()>> {
        let refuse = |error| self.refuse("replay", error);
        let recording = &*graph.recording;
        if !Arc::ptr_eq(&recording.device, self.0.device()) {
            let other = recording.device.name_beside(self.0.device());
            let message = format!("the graph was recorded on {other}");
            return Err(refuse(Error::invalid(message)));
        }
        let bound = recording.bind(values).map_err(refuse)?;
        let changes = recording
            .changes(&bound)
            .map_err(|error| match error.kind() {
                ErrorKind::DeviceLost => error,
                _ => refuse(error),
            })?;
        let work = match &graph.plan {
            Some(plan) => {
                plan.check_peers()?;
                Work::Replay(Replay::new(plan.clone(), bound.scalars.clone(), changes))
            }
            None => Work::Marker,
        };
        let accesses = recording.accesses(&bound);
        self.enqueue("replay", || work, &accesses, Oneshot::unit())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph(on {})", self.recording.device)
    }
}
