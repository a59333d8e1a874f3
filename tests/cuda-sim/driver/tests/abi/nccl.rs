//! The stand-in for NCCL.

mod abort;
mod progress;
mod ranks;
mod timing;
mod values;
mod violations;
