//! What carries a communicator's data.

use std::fmt;

/// What carries the data of a [`Communicator`](crate::Communicator).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CollectiveEngine {
    /// NVIDIA's library, for CUDA devices. It is loaded at run time.
    Nccl,
    /// Gloo over TCP, for any device by way of host memory. It needs the `gloo` feature.
    Gloo,
    /// The library's own copies and reductions, for ranks in one process.
    Local,
}

impl fmt::Display for CollectiveEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nccl => "NCCL",
            Self::Gloo => "Gloo",
            Self::Local => "the local engine",
        })
    }
}
