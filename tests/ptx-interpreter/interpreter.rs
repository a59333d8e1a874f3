//! Runs small kernels through the public interface of the PTX interpreter.
//!
//! With `PTXAS` set to the path of ptxas, each kernel that is run must also assemble.

mod asynchronous;
mod atomics;
mod barriers;
mod calls;
mod control;
mod fatbins;
mod faults;
mod input;
mod launches;
mod matrices;
mod memory;
mod mutations;
mod pointers;
mod races;
mod sparse;
mod support;
mod warps;
