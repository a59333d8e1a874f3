//! Runs PTX on the CPU, a warp at a time, and checks every access.
//!
//! Open a [`Module`], prepare one of its [`Kernel`]s, make a [`Launch`], and lend it threads.
#![allow(dead_code, unused, reason = "the interpreter is not connected yet")]

mod alu;
mod error;
mod form;
mod lanes;
mod launch;
mod module;

pub use error::{Error, ErrorKind, Fault, FaultKind};
pub use launch::{Buffer, BufferUse, Launch, LaunchConfig, Origin, Report};
pub use module::{Kernel, MAX_MODULE_BYTES, Module, Parameter, Signature, Variable, ptx_in_fatbin};

/// False if this crate was built with `opt-level = 0`, which makes it about 50 times slower.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
