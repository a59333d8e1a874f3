//! Await GPU kernels from Tokio, and run the same CUDA C on the CPU.

mod compile;
mod types;

pub use types::dims::{Extent, LaunchDims, LaunchShape};
pub use types::error::{Error, ErrorKind, Result};
