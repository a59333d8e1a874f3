//! The exported functions of `cuda.h`, under their versioned names.
//!
//! An error that a correct program can meet is returned. One that only a bug can cause is a
//! violation, also where the real driver would return it or let it pass.

mod application;
mod attributes;
mod capture;
mod context;
mod cublas;
mod device;
mod event;
mod exclusive;
mod flag;
mod foreign;
mod function;
mod graph;
mod graph_exec;
mod host_function;
pub(crate) mod launch;
mod memory;
mod module;
mod pitched;
mod pools;
mod stream;
mod transfer;
