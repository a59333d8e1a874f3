//! CUDA C for each target.
//!
//! [`mod@unit`] gathers a source and its headers into one snapshot. [`host`] turns that into a shared
//! library with the system's C++ compiler, and [`nvrtc`] into a cubin. Both read signatures from
//! mangled names ([`mangling`]), so they agree, and both keep their results in [`cache`]. The C++
//! that they put in front of the user's code is in `include/`.
//!
//! Every function here blocks, and may be called from several threads at once.

mod cache;
mod declarations;
mod encoding;
pub(crate) mod exit;
mod headers;
pub(crate) mod host;
mod lexer;
pub(crate) mod library;
pub(crate) mod mangling;
#[cfg(feature = "cuda")]
pub(crate) mod nvrtc;
#[cfg(test)]
mod properties;
pub(crate) mod ptx;
pub(crate) mod unit;
