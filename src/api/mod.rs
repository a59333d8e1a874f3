//! The public types. They check what callers give, and pass it to the queue.

pub(crate) mod arg;
mod bind;
pub(crate) mod buffer;
pub(crate) mod completion;
pub(crate) mod device;
mod device_name;
pub(crate) mod event;
mod host_data;
pub(crate) mod kernel;
pub(crate) mod module;
pub(crate) mod module_spec;
pub(crate) mod platform;
pub(crate) mod rust_kernel;
pub(crate) mod stream;
mod stream_callbacks;
mod stream_transfers;
pub(crate) mod timer;
