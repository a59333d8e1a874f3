//! The public types. They check what callers give, and pass it to the queue.

pub(crate) mod allocator;
pub(crate) mod arg;
mod bind;
pub(crate) mod buffer;
pub(crate) mod cancel_on_drop;
pub(crate) mod completion;
mod current;
pub(crate) mod device;
mod device_memory;
mod device_name;
pub(crate) mod event;
mod gpu_id;
pub(crate) mod graph;
pub(crate) mod graph_builder;
pub(crate) mod graph_scalar;
pub(crate) mod hold;
pub(crate) mod host_buffer;
mod host_data;
#[cfg(feature = "cuda")]
pub(crate) mod interop;
pub(crate) mod kernel;
pub(crate) mod mock;
pub(crate) mod mock_builder;
pub(crate) mod module;
pub(crate) mod module_spec;
mod opencl;
pub(crate) mod platform;
mod platform_peers;
pub(crate) mod pool;
pub(crate) mod registry;
pub(crate) mod rust_kernel;
pub(crate) mod stream;
mod stream_callbacks;
mod stream_transfers;
pub(crate) mod timeline;
mod timeline_json;
pub(crate) mod timer;
