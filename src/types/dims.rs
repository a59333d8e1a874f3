//! The size of a launch: as the caller states it, and as checked against a device.

use super::error::{Error, Result};

/// The block size of [`LaunchDims::for_len`]: whole warps, and full occupancy on every GPU since
/// Kepler.
const DEFAULT_BLOCK: u32 = 256;

/// The grid, block and dynamic shared memory of a launch.
///
/// Any values can be stated; [`Stream::launch`](crate::Stream::launch) checks them.
///
/// ```
/// use stream_executor::LaunchDims;
///
/// let one_thread_each = LaunchDims::for_len(1_000_000);
/// let tiles = LaunchDims::new((64, 48), (16, 16)).shared_bytes(4096);
/// let from_a_pair: LaunchDims = (128, 256).into();
/// assert_eq!(from_a_pair, LaunchDims::new(128, 256));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchDims {
    threads: Threads,
    shared_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Threads {
    AtLeast(usize),
    // `i128` holds every value of every accepted integer type, so that an error can quote it.
    Exactly { grid: [i128; 3], block: [i128; 3] },
}

impl LaunchDims {
    /// A grid of `grid` blocks, each of `block` threads.
    pub fn new(grid: impl Extent, block: impl Extent) -> Self {
        let threads = Threads::Exactly {
            grid: grid.axes(),
            block: block.axes(),
        };
        Self {
            threads,
            shared_bytes: 0,
        }
    }

    /// Asks for at least `len` threads along x, in blocks of 256. The blocks are smaller if the
    /// kernel allows fewer threads. A kernel with `.reqntid` or `reqd_work_group_size` gets the
    /// size that it requires.
    ///
    /// The last block may run past `len`, so the kernel must check its index. A `len` of 0
    /// launches nothing.
    pub fn for_len(len: usize) -> Self {
        Self {
            threads: Threads::AtLeast(len),
            shared_bytes: 0,
        }
    }

    /// Gives each block `bytes` of dynamic shared memory (`extern __shared__`). On OpenCL, each
    /// `__local` pointer parameter gets that many.
    #[must_use]
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// The shape to launch, or `None` if there is nothing to run.
    pub(crate) fn check(&self, limits: &LaunchLimits) -> Result<Option<LaunchShape>> {
        if self.shared_bytes > limits.shared_bytes as usize {
            return Err(Error::invalid(format!(
                "{} bytes of dynamic shared memory are over the limit of {}",
                self.shared_bytes, limits.shared_bytes
            )));
        }
        let (grid, block) = match self.threads {
            Threads::AtLeast(0) => return Ok(None),
            Threads::AtLeast(len) => {
                let usual = DEFAULT_BLOCK.min(limits.threads_per_block).max(1);
                let block = limits.required_block.map_or(usual, |[x, ..]| x);
                (
                    [len.div_ceil(block as usize) as i128, 1, 1],
                    [block.into(), 1, 1],
                )
            }
            Threads::Exactly { grid, block } => (grid, block),
        };
        if let Some(required) = limits.required_block
            && block != required.map(i128::from)
        {
            return Err(Error::invalid(format!(
                "the block is {block:?}, but the kernel requires {required:?}"
            )));
        }
        if block.iter().all(|&axis| axis > 0) {
            let threads = block
                .iter()
                .fold(1u128, |total, &axis| total.saturating_mul(axis as u128));
            if threads > limits.threads_per_block.into() {
                return Err(Error::invalid(format!(
                    "a block of {threads} threads is over the limit of {}",
                    limits.threads_per_block
                )));
            }
        }
        Ok(Some(LaunchShape {
            block: check_axes("block", block, limits.block)?,
            grid: check_axes("grid", grid, limits.grid)?,
            shared_bytes: self.shared_bytes as u32,
        }))
    }
}

#[inline]
fn check_axes(what: &str, axes: [i128; 3], limits: [u32; 3]) -> Result<[u32; 3]> {
    match (0..3).find(|&axis| axes[axis] < 1 || axes[axis] > limits[axis].into()) {
        None => Ok(axes.map(|axis| axis as u32)),
        Some(axis) => {
            let (name, value, limit) = (["x", "y", "z"][axis], axes[axis], limits[axis]);
            Err(Error::invalid(format!(
                "the {what}'s {name} size is {value}, but must be from 1 to {limit}"
            )))
        }
    }
}

impl<G: Extent, B: Extent> From<(G, B)> for LaunchDims {
    fn from((grid, block): (G, B)) -> Self {
        Self::new(grid, block)
    }
}

/// The size of a grid or a block: an `i32`, `u32`, `u64` or `usize`, or a tuple of up to three.
pub trait Extent: sealed::Axes {}

impl<T: sealed::Axes> Extent for T {}

mod sealed {
    pub trait Axes {
        fn axes(self) -> [i128; 3];
    }

    pub trait Axis {
        fn to_wide(self) -> i128;
    }

    macro_rules! integers {
        ($($int:ty)*) => {$(
            impl Axis for $int {
                fn to_wide(self) -> i128 {
                    self as i128
                }
            }

            impl Axes for $int {
                fn axes(self) -> [i128; 3] {
                    [self.to_wide(), 1, 1]
                }
            }
        )*};
    }
    integers!(i32 u32 u64 usize);

    impl<X: Axis> Axes for (X,) {
        fn axes(self) -> [i128; 3] {
            [self.0.to_wide(), 1, 1]
        }
    }

    impl<X: Axis, Y: Axis> Axes for (X, Y) {
        fn axes(self) -> [i128; 3] {
            [self.0.to_wide(), self.1.to_wide(), 1]
        }
    }

    impl<X: Axis, Y: Axis, Z: Axis> Axes for (X, Y, Z) {
        fn axes(self) -> [i128; 3] {
            [self.0.to_wide(), self.1.to_wide(), self.2.to_wide()]
        }
    }
}

/// The checked dimensions of a launch, as a [Rust kernel](crate::ModuleSpec::rust) receives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchShape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
}

impl LaunchShape {
    /// Blocks along x, y and z: CUDA's `gridDim`.
    pub fn grid(&self) -> [u32; 3] {
        self.grid
    }

    /// Threads in each block along x, y and z: CUDA's `blockDim`.
    pub fn block(&self) -> [u32; 3] {
        self.block
    }

    /// The dynamic shared memory of each block.
    pub fn shared_bytes(&self) -> usize {
        self.shared_bytes as usize
    }

    pub(crate) fn block_count(&self) -> u64 {
        self.grid.iter().map(|&axis| u64::from(axis)).product()
    }
}

/// The largest launch that a device, or one kernel on it, accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaunchLimits {
    pub(crate) threads_per_block: u32,
    pub(crate) block: [u32; 3],
    pub(crate) grid: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) param_bytes: usize,
    /// The only block that is accepted, for a kernel that states one.
    pub(crate) required_block: Option<[u32; 3]>,
}

impl LaunchLimits {
    /// The limits of compute capability 9.0. Host adopts them, so that it refuses what a GPU would.
    pub(crate) const SM_90: Self = Self {
        threads_per_block: 1024,
        block: [1024, 1024, 64],
        grid: [i32::MAX as u32, 65_535, 65_535],
        shared_bytes: 227 * 1024,
        param_bytes: 32_764,
        required_block: None,
    };
}
