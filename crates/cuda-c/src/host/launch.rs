//! What the caller says of a launch.

/// The most threads that a block may have.
pub const MAX_BLOCK_THREADS: u32 = 1024;
/// The most dynamic shared memory that a block may have, as on compute capability 9.0.
pub const MAX_SHARED_BYTES: u32 = 227 << 10;

/// The dimensions and the arguments of one launch.
#[derive(Clone, Copy, Debug)]
pub struct LaunchParams<'a> {
    /// Blocks along x, y and z.
    pub grid: [u32; 3],
    /// Threads in each block along x, y and z: at least 1, and [`MAX_BLOCK_THREADS`] at most in all.
    pub block: [u32; 3],
    /// The dynamic shared memory of each block, up to [`MAX_SHARED_BYTES`].
    pub shared_bytes: u32,
    /// A pointer to the value of each argument, as `cuLaunchKernel` takes them.
    pub args: &'a [*const u8],
    /// The global memory that a checked kernel may touch. Other kernels ignore it.
    pub buffers: &'a [Buffer],
}

impl LaunchParams<'_> {
    pub(super) fn block_threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }
}

/// Memory that a launch may touch.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// The number of the argument that leads to it, from 1.
    pub number: usize,
    /// The address of its first byte.
    pub address: usize,
    /// Its length in bytes.
    pub len: usize,
    /// Whether the kernel may write it.
    pub is_written: bool,
    /// Whether it is a fault if the launch leaves any of its bytes unwritten.
    pub must_be_written: bool,
    /// Whether the argument is a value that holds its address, and not the address itself.
    pub is_declared: bool,
}
