//! The work that a device has not finished.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::Error;
use super::kind::PlatformKind;
use super::operation::OperationKind;
use super::title::{StreamName, Title};

/// The dump shows this many of a stream's operations that only wait for the one before.
const MAX_SHOWN_IN_LINE: usize = 3;

/// The dump shows this many streams.
const MAX_SHOWN_STREAMS: usize = 100;

/// A device's unfinished operations at one instant, from [`Device::backlog`](crate::Device::backlog).
///
/// It prints as a report that explains a stall:
///
/// ```text
/// cuda:0 has 4 unfinished operations
/// stream 7 "decode" of cuda:0
///   launch of `attend`, 12.4s old: running for 12.4s
///   download, 12.4s old: submitted
/// stream 9 of cuda:0
///   copy, 3.1s old: waits for stream 7 "decode" of cuda:0
///   callback, 3.1s old: waits for earlier work
/// ```
#[derive(Clone, Debug)]
pub struct Backlog {
    pub(crate) device: String,
    pub(crate) fault: Option<Error>,
    pub(crate) operations: Vec<UnfinishedOperation>,
    pub(crate) total: usize,
}

impl Backlog {
    /// The operations, each stream's together and in their order. Streams that are running come first,
    /// and otherwise those with older work do.
    ///
    /// There are 10,000 at most. Beyond that, each stream's later operations are left out first.
    /// [`Counters`](crate::Counters) counts them all.
    pub fn operations(&self) -> &[UnfinishedOperation] {
        &self.operations
    }
}

/// One operation of a [`Backlog`]. It prints as one line of that.
#[derive(Clone, Debug)]
pub struct UnfinishedOperation {
    pub(crate) title: Title,
    pub(crate) kernel: Option<Arc<str>>,
    pub(crate) stream: StreamName,
    pub(crate) age: Duration,
    pub(crate) state: OperationState,
    pub(crate) running_time: Duration,
    pub(crate) producer: Option<StreamName>,
    pub(crate) has_failed: bool,
}

/// What an [`UnfinishedOperation`] is doing, or waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationState {
    /// The device is at work on it. A GPU reports the end of several operations at once, and all of
    /// those count as running, unless a [watchdog](crate::DeviceConfig::watchdog) keeps kernels apart.
    Running,
    /// The device has been given it, but is not known to be at work on it.
    Submitted,
    /// It is a callback that has begun.
    InCallback,
    /// It waits for earlier work of its own stream.
    WaitsForEarlierWork,
    /// It waits for an event, or for conflicting work, of
    /// [another stream](UnfinishedOperation::awaited_stream).
    WaitsForStream,
    /// It waits for one of the [native queues](crate::DeviceConfig::lanes), which other streams have.
    WaitsForNativeQueue,
    /// It waits for a worker, or for one of the [threads for callbacks](crate::DeviceConfig::callback_threads).
    WaitsForThread,
    /// It is a collective that its [communicator](crate::Communicator) has, and may wait for other ranks.
    InCommunicator,
}

impl UnfinishedOperation {
    /// The kind of operation, or `None` for a wait for an event and for a timer.
    pub fn kind(&self) -> Option<OperationKind> {
        self.title.kind
    }

    /// The kernel's name for a launch, those of the first kernels for a replay, a name such as
    /// `all-reduce` for a collective, and else empty.
    pub fn label(&self) -> &str {
        self.kernel.as_deref().unwrap_or_default()
    }

    /// The [id](crate::Stream::id) of its stream, or 0 if it gives a new buffer its contents.
    pub fn stream(&self) -> u64 {
        self.stream.id
    }

    /// The [label](crate::Stream::label) of its stream.
    pub fn stream_label(&self) -> Option<&str> {
        self.stream.label.as_deref()
    }

    /// The time since it was queued.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// What it is doing, or waits for.
    pub fn state(&self) -> OperationState {
        self.state
    }

    /// The platform, the device's ordinal and the id of a stream that it waits for. This is `None`
    /// if it waits for none, and may be if it waits for a great many.
    pub fn awaited_stream(&self) -> Option<(PlatformKind, usize, u64)> {
        let producer = self.producer.as_ref()?;
        Some((producer.device.0, producer.device.1, producer.id))
    }
}

impl fmt::Display for UnfinishedOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {:.1?} old: ", self.title, self.age)?;
        match (self.state, &self.producer) {
            (OperationState::Running, _) => write!(f, "running for {:.1?}", self.running_time),
            (OperationState::Submitted, None) => write!(f, "submitted"),
            (OperationState::Submitted, Some(producer)) => write!(f, "submitted behind {producer}"),
            (OperationState::InCallback, _) => write!(f, "called {:.1?} ago", self.running_time),
            (OperationState::WaitsForEarlierWork, _) => write!(f, "waits for earlier work"),
            (OperationState::WaitsForStream, None) => write!(f, "waits for many streams"),
            (OperationState::WaitsForStream, Some(producer)) => write!(f, "waits for {producer}"),
            (OperationState::WaitsForNativeQueue, _) => write!(f, "waits for a native queue"),
            (OperationState::WaitsForThread, _) => write!(f, "waits for a thread"),
            (OperationState::InCommunicator, _) => write!(f, "in its communicator"),
        }?;
        f.write_str(if self.has_failed {
            ", and has failed"
        } else {
            ""
        })
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.total == 1 { "" } else { "s" };
        write!(
            f,
            "{} has {} unfinished operation{plural}",
            self.device, self.total
        )?;
        if let Some(fault) = &self.fault {
            write!(f, "\n{fault}")?;
        }
        let mut shown = 0;
        let streams = self.operations.chunk_by(|a, b| a.stream == b.stream);
        for operations in streams.take(MAX_SHOWN_STREAMS) {
            write!(f, "\n{}", operations[0].stream)?;
            let mut in_line = 0;
            for operation in operations {
                use OperationState::{InCommunicator, Submitted, WaitsForEarlierWork};
                let is_in_line = matches!(
                    operation.state,
                    Submitted | WaitsForEarlierWork | InCommunicator
                ) && operation.producer.is_none();
                in_line += usize::from(is_in_line);
                if !is_in_line || in_line <= MAX_SHOWN_IN_LINE {
                    write!(f, "\n  {operation}")?;
                    shown += 1;
                }
            }
        }
        match self.total - shown {
            0 => Ok(()),
            rest => write!(f, "\nnot shown: {rest}"),
        }
    }
}
