//! Buffers, and the calls that allocate them.

mod allocation;
pub(crate) mod allocator;
pub(crate) mod borrowed;
pub(crate) mod buffer;
pub(crate) mod host_buffer;
mod in_stream;
mod owner;
pub(crate) mod pinned;
pub(crate) mod registered;
