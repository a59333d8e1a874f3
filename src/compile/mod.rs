//! CUDA C for each target.
//!
//! [`mod@unit`] gathers a source and its headers into one snapshot. [`host`] turns that into a shared
//! library with the system's C++ compiler, and [`nvrtc`] into a cubin. Both read signatures from
//! mangled names ([`mangling`]), so they agree, and both keep their results in [`cache`]. Loads
//! that overlap share a compile ([`flight`]). The C++ that both put in front of the user's code is
//! in `include/`.
//!
//! Every function here blocks, and may be called from several threads at once.

mod cache;
#[cfg(feature = "cuda")]
pub(crate) mod cubin;
mod declarations;
mod encoding;
pub(crate) mod exit;
mod flight;
pub(crate) mod gpu_options;
mod headers;
pub(crate) mod host;
mod lexer;
#[cfg(feature = "cuda")]
pub(crate) mod library;
pub(crate) mod mangling;
#[cfg(feature = "cuda")]
pub(crate) mod nvrtc;
pub(crate) mod outline;
#[cfg(test)]
mod properties;
pub(crate) mod ptx;
pub(crate) mod shortage;
pub(crate) mod stdout;
pub(crate) mod unit;

/// What `dlerror` said: libloading keeps it in the error's source.
fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
