//! The values of `ncclResult_t`.

use crate::code::Code;

/// The call worked.
pub const SUCCESS: Code = 0;
/// A CUDA call within NCCL failed.
pub const UNHANDLED_CUDA_ERROR: Code = 1;
/// A call to the operating system failed.
pub const SYSTEM_ERROR: Code = 2;
/// NCCL has a bug.
pub const INTERNAL_ERROR: Code = 3;
/// An argument is out of range.
pub const INVALID_ARGUMENT: Code = 4;
/// The calls do not fit together.
pub const INVALID_USAGE: Code = 5;
/// A peer or the network failed.
pub const REMOTE_ERROR: Code = 6;
/// The call goes on in the background.
pub const IN_PROGRESS: Code = 7;
/// The call ran out of time.
pub const TIMEOUT: Code = 8;
