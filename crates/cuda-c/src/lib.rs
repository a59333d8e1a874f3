//! Compiles CUDA C for the CPU and for NVIDIA GPUs, and runs what it has made for the CPU.
//!
//! This crate is a part of [stream-executor](https://docs.rs/stream-executor), and knows nothing of
//! streams or devices. Its interface may change in any release: depend on that crate instead.
//!
//! A [`CudaSource`](source::CudaSource) and its headers are first gathered into one snapshot.
//! [`host`] turns that into a shared library with the system's C++ compiler, and [`nvrtc`] into a
//! cubin. Both read signatures from mangled names ([`mangling`]), so they agree, and both keep their
//! results in a cache on disk. Loads that overlap share a compile. The C++ that both put in front of
//! the user's code is in `include/`.
//!
//! Every function here may block, and may be called from several threads at once. One function runs
//! before `main`: see [`exit`].

mod cache;
pub mod cubin;
mod declarations;
mod encoding;
mod error;
pub mod exit;
pub mod gpu_options;
mod headers;
pub mod host;
mod lexer;
pub mod library;
pub mod mangling;
pub mod nvrtc;
pub mod outline;
#[cfg(test)]
mod properties;
pub mod ptx;
mod shortage;
pub mod signature;
mod single_flight;
pub mod source;
pub mod stdout;
mod unit;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::error::{Error, ErrorKind, Result};
pub use self::shortage::error_or_shortage;
pub use self::single_flight::IsWanted;
pub use self::unit::macro_option;

/// Locks `mutex`. No code of the user's runs under our locks, so poisoning carries no information.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What `dlerror` said: libloading keeps it in the error's source.
fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
