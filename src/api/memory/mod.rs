//! Buffers, and the calls that allocate them.

mod allocation;
pub(crate) mod allocator;
pub(crate) mod buffer;
pub(crate) mod host_buffer;
mod in_stream;
pub(crate) mod pinned;
