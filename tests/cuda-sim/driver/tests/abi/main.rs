//! Drives the simulator through its C ABI, each case in a child process.
//!
//! Every check is provoked here, and has a legal neighbour that passes.

#[macro_use]
mod harness;

mod application;
mod capture;
mod compiler;
mod exclusive;
mod faults;
mod flags;
mod gpu;
mod graphs;
mod handles;
mod host_functions;
mod launches;
mod lifetimes;
mod modules;
mod nccl;
mod ordering;
mod peers;
mod scheduling;
mod timing;
mod transfers;
