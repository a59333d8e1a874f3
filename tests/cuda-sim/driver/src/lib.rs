//! A strict simulated CUDA driver and NVRTC, written from `cuda.h` and `nvrtc.h`.
//!
//! It has no Rust API: tests load it as `libcuda.so` and steer it through the `cuda-sim` crate.
//!
//! The simulator runs work on its callers' threads. All state is under one lock, and every call
//! first runs the work that is due. A long kernel is a deadline on its stream; a call that has to
//! wait sleeps until the nearest deadline, with the lock released.
//!
//! - `api`, `nvrtc` and `hooks` are the exported symbols; `call` is what each of them goes through.
//! - `state` holds the resources, `schedule` decides when queued `work` runs; a `graph` is a list of it.
//! - `image` reads PTX, and `interpret` runs it, both through the PTX engine.
//! - `clock`, `history`, `memory` and `access` judge whether each access is ordered.
//! - `nccl` is a stand-in for that library, whose calls become entries of the streams.
//! - `timing` is a model of the driver's costs. If it is on, `timed!` hands a call to it instead.

mod access;
mod api;
mod call;
mod clock;
mod ffi;
mod graph;
mod history;
mod hooks;
mod image;
mod interpret;
mod kernel;
mod memory;
mod nccl;
mod nvrtc;
mod pinned;
mod schedule;
mod state;
mod timing;
mod violation;
mod work;
