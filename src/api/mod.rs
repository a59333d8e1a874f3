//! The public types, by topic. They check what callers give, and pass it to the runtime.

pub(crate) mod collective;
pub(crate) mod device;
pub(crate) mod graph;
#[cfg(feature = "cuda")]
pub(crate) mod interop;
pub(crate) mod memory;
pub(crate) mod mock;
pub(crate) mod module;
pub(crate) mod platform;
pub(crate) mod stream;
pub(crate) mod timeline;
