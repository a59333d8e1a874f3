//! Buffers, and the calls that allocate them.

mod allocation;
pub(crate) mod allocator;
pub(crate) mod buffer;
pub(crate) mod host_buffer;
pub(crate) mod pinned;
