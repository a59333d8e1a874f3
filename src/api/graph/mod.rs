//! Recorded work, and a stream's replays of it.

pub(crate) mod builder;
pub(crate) mod commands;
mod footprint;
pub(crate) mod scalar;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use self::footprint::Footprint;
use self::scalar::GraphValue;
use crate::api::memory::buffer::RawBuffer;
use crate::api::stream::Stream;
use crate::api::stream::completion::Completion;
use crate::runtime::ops::{Plan, Replay, Values, Work};
use crate::runtime::{DeviceCore, Oneshot};
use crate::types::error::{Error, Result};

/// Launches, copies and fills that any stream of one device can run again as one operation.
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

/// The part of a graph that its handles hold, and its queued replays do not.
pub(crate) struct Recording {
    /// No other graph of the process has this number.
    pub(crate) id: u64,
    pub(crate) device: Arc<DeviceCore>,
    /// Where each scalar is in `defaults`.
    pub(crate) scalars: Vec<Range<usize>>,
    pub(crate) defaults: Values,
    pub(crate) footprint: Footprint,
    /// `footprint` keeps the same memory alive. These handles tell the pool that a user holds it,
    /// so that no allocation waits for it to be freed.
    pub(crate) buffers: Vec<RawBuffer>,
}

impl Recording {
    /// Returns the values for one replay: those that are `given`, and the defaults for the rest.
    fn values(&self, given: impl IntoIterator<Item = GraphValue>) -> Result<Values> {
        let mut values = self.defaults.clone();
        let mut is_given: SmallVec<[bool; 16]> = smallvec![false; self.scalars.len()];
        for (number, GraphValue { id, bytes }) in (1..).zip(given) {
            let fault = if id.graph != self.id {
                "of another graph"
            } else if std::mem::replace(&mut is_given[id.index], true) {
                "that already has one"
            } else {
                values[self.scalars[id.index].clone()].copy_from_slice(&bytes);
                continue;
            };
            let message = format!("value {number} is for a scalar {fault}");
            return Err(Error::invalid(message));
        }
        Ok(values)
    }
}

impl Stream {
    /// Queues a run of `graph`, in which each scalar has its default.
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

    /// Queues a run of `graph` in which some scalars have other values. The rest have their
    /// defaults, whatever other replays were given.
    ///
    /// [`GraphBuilder::scalar`](crate::GraphBuilder::scalar) has an example.
    ///
    /// # Safety
    /// With these values, each launch of the graph keeps the promises of [`launch`](Self::launch).
    /// In particular it still touches only the buffers that it was recorded with, within their
    /// bounds, and still writes all of each that was given `as_write`.
    ///
    /// # Errors
    /// As for [`replay`](Self::replay). Each value must be for a scalar of `graph`, and no two for
    /// the same.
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
        let values = recording.values(values).map_err(refuse)?;
        let work = match &graph.plan {
            Some(plan) => {
                plan.check_peers()?;
                Work::Replay(Replay::new(plan.clone(), values))
            }
            None => Work::Marker,
        };
        let accesses: SmallVec<[_; 8]> = recording.footprint.accesses().collect();
        self.enqueue("replay", work, &accesses, Oneshot::unit())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph(on {})", self.recording.device)
    }
}
