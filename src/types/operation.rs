//! The record of an operation that has run.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::error::ErrorKind;
use super::kind::PlatformKind;

/// What an [`Operation`] did. It prints in lower case, which is also the name of its span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// Ran a kernel.
    Launch,
    /// Copied from the host to a buffer.
    Upload,
    /// Copied from a buffer to the host.
    Download,
    /// Copied from one buffer to another.
    Copy,
    /// Filled a buffer.
    Fill,
    /// Ran a host callback or an async callback.
    Callback,
    /// Replayed a graph.
    Replay,
    /// Lent the native stream to a closure, or had it wait for an application's own work.
    Native,
    /// Took part in a call of a [`Communicator`](crate::Communicator).
    Collective,
}

impl fmt::Display for OperationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Launch => "launch",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Callback => "callback",
            Self::Replay => "replay",
            Self::Native => "native",
            Self::Collective => "collective",
        })
    }
}

/// One entry of a [`Timeline`](crate::Timeline), or of a [Mock's log](crate::Mock::log).
///
/// Times count from when the Mock was built, or on other platforms from an instant that is fixed
/// for the process. So the times of different devices can be compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    pub(crate) kind: OperationKind,
    pub(crate) kernel: Option<Box<str>>,
    pub(crate) bytes: usize,
    pub(crate) device: (PlatformKind, usize),
    pub(crate) stream: u64,
    pub(crate) stream_label: Option<Arc<str>>,
    pub(crate) queued: Duration,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
    pub(crate) failure: Option<ErrorKind>,
    pub(crate) nodes: Vec<Self>,
}

impl Operation {
    /// The kind of operation.
    pub fn kind(&self) -> OperationKind {
        self.kind
    }

    /// The kernel's name for a launch, the graph's [label](crate::GraphBuilder::label) for a replay, a name
    /// such as `all-reduce` for a collective, and else empty.
    pub fn label(&self) -> &str {
        self.kernel.as_deref().unwrap_or_default()
    }

    /// The size of a transfer or a fill, or of a collective's input or output, whichever is larger.
    /// For other operations it is 0.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The platform of its stream's device.
    pub fn platform(&self) -> PlatformKind {
        self.device.0
    }

    /// The ordinal of its stream's device.
    pub fn device(&self) -> usize {
        self.device.1
    }

    /// The [id](crate::Stream::id) of its stream. The fills and uploads that give new buffers their
    /// contents have 0, and the label `allocation`.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// The [label](crate::Stream::label) of its stream.
    pub fn stream_label(&self) -> Option<&str> {
        self.stream_label.as_deref()
    }

    /// When it was queued.
    pub fn queued(&self) -> Duration {
        self.queued
    }

    /// When the device began it, by the device's own clock.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// When the device finished it.
    pub fn end(&self) -> Duration {
        self.end
    }

    /// For a replay that has succeeded, a record of each command that it ran. There are none for a CUDA
    /// graph, whose nodes the driver runs by itself. A timeline keeps the newest 100,000.
    ///
    /// [`GraphBuilder::label`](crate::GraphBuilder::label) has an example.
    pub fn nodes(&self) -> &[Self] {
        &self.nodes
    }

    /// The kind of its error, if it failed.
    pub fn failure(&self) -> Option<ErrorKind> {
        self.failure
    }
}
