//! What a launch is given, and what it gives back.

use crate::error::Fault;

/// What to launch a kernel with.
#[derive(Clone, Debug, Default)]
pub struct LaunchConfig {
    /// The number of blocks along each axis.
    pub grid: [u32; 3],
    /// The number of threads of a block along each axis.
    pub block: [u32; 3],
    /// The size of the `.extern .shared` memory of each block.
    pub dynamic_shared_bytes: usize,
    /// The bytes of all the arguments, each at its [`Parameter::offset`](crate::Parameter::offset).
    pub arguments: Vec<u8>,
    /// The memory that the kernel may touch, beside its module's variables. Buffers may overlap.
    pub buffers: Vec<Buffer>,
    /// Whether a race in shared memory is a fault. Looking for them is slow.
    pub find_races: bool,
    /// Whether cooperative groups find no workspace for the grid's barrier, as on a GPU in a launch
    /// that is not cooperative.
    pub lacks_grid_workspace: bool,
}

/// A range of this process's memory that a kernel may touch. A kernel's pointers to global memory
/// are addresses in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The address of the first byte.
    pub address: usize,
    /// The size in bytes.
    pub size: usize,
    /// What a fault calls the buffer.
    pub origin: Origin,
    /// Whether the kernel may write to it.
    pub is_writable: bool,
    /// Whether to fill in [`BufferUse::first_unwritten`], which costs a bit for each byte.
    pub record_writes: bool,
}

/// How a kernel comes by a [`Buffer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is the argument with this number. Faults print the number as it is given.
    Argument(usize),
    /// The argument with this number points to it.
    Declared(usize),
    /// It is an allocation that no argument is known to name.
    Allocation,
}

/// What a launch did to a [`Buffer`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BufferUse {
    /// Whether any of it was read. Of buffers that overlap, an access counts for only one.
    pub was_read: bool,
    /// Whether any of it was written. Of buffers that overlap, an access counts for only one.
    pub was_written: bool,
    /// With [`Buffer::record_writes`], the offset of the first byte that was not written.
    pub first_unwritten: Option<usize>,
}

/// How a launch ended.
#[derive(Clone, Debug)]
pub struct Report {
    /// The fault, if there was one. Of blocks that fault at about the same time, it is the
    /// lowest's.
    pub result: Result<(), Fault>,
    /// What the kernel printed and nobody has taken with
    /// [`take_output`](crate::Launch::take_output).
    pub output: Vec<u8>,
    /// What became of each of [`LaunchConfig::buffers`], in their order.
    pub buffers: Vec<BufferUse>,
}
