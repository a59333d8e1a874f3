//! The size of a launch: as the caller states it, and as checked against a device.

use super::error::{Error, Result};
use super::variable::VariableId;

/// The block size of [`LaunchDims::for_len`]: whole warps, and full occupancy on every GPU since
/// Kepler.
const DEFAULT_BLOCK: u32 = 256;

/// The largest cluster that every GPU with clusters can run.
const MAX_CLUSTER_BLOCKS: u32 = 8;

/// The grid, block and dynamic shared memory of a launch, and how its blocks are scheduled.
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
    cluster: Option<[i128; 3]>,
    is_cooperative: bool,
    is_programmatic: bool,
    /// The launch size of a graph that this stands for, if any. The rest is then its default.
    pub(crate) varies: Option<VariableId>,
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
        Self::of(Threads::Exactly {
            grid: grid.axes(),
            block: block.axes(),
        })
    }

    fn of(threads: Threads) -> Self {
        Self {
            threads,
            shared_bytes: 0,
            cluster: None,
            is_cooperative: false,
            is_programmatic: false,
            varies: None,
        }
    }

    /// Asks for at least `len` threads along x, in blocks of 256. The blocks are smaller if the
    /// kernel allows fewer threads. A kernel with `.reqntid` or `reqd_work_group_size` gets the
    /// size that it requires.
    ///
    /// The last block may run past `len`, so the kernel must check its index. A `len` of 0
    /// launches nothing.
    pub fn for_len(len: usize) -> Self {
        Self::of(Threads::AtLeast(len))
    }

    /// Gives each block `bytes` of dynamic shared memory (`extern __shared__`). On OpenCL, each
    /// `__local` pointer parameter gets that many.
    #[must_use]
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Has all the blocks run at the same time, so that they can wait for each other, as
    /// `cooperative_groups::this_grid().sync()` does. The grid may have at most
    /// [`Kernel::max_resident_blocks`](crate::Kernel::max_resident_blocks).
    ///
    /// [The manual](crate::manual::kernels#cooperative-launches-clusters-and-overlap) has an example,
    /// and says what each platform does.
    #[must_use]
    #[doc(alias = "cuLaunchCooperativeKernel")]
    pub fn cooperative(mut self) -> Self {
        self.is_cooperative = true;
        self
    }

    /// Groups the blocks into clusters of this size, which is 8 blocks at most. Each axis must divide
    /// the grid's. A GPU needs compute capability 9.0.
    ///
    /// ```
    /// use stream_executor::{Device, ErrorKind, LaunchDims, LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = Device::open("host").await?;
    /// # let spec = ModuleSpec::rust("nothing", |_: LaunchShape| ());
    /// # let (stream, kernel) = (device.stream(), device.load(spec).await?.kernel("nothing").await?);
    /// let dims = LaunchDims::new((4, 3), 128);
    /// // SAFETY: the kernel does nothing.
    /// unsafe {
    ///     stream.launch(&kernel, dims.cluster(2), ())?.await?;
    ///     let refused = stream.launch(&kernel, dims.cluster((2, 2)), ());
    ///     assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidArgument);
    /// }
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn cluster(mut self, blocks: impl Extent) -> Self {
        self.cluster = Some(blocks.axes());
        self
    }

    /// Allows the kernel to start before the one ahead of it in its stream has ended, which CUDA calls
    /// programmatic dependent launch. The kernel must then wait for that one itself, as
    /// [`Stream::launch`](crate::Stream::launch) requires.
    ///
    /// It applies only on a GPU, to a kernel that is compiled for sm_90 or later, and outside graphs.
    /// Elsewhere the kernel starts as any other does.
    ///
    /// ```
    /// use stream_executor::{Device, LaunchDims, ModuleSpec};
    ///
    /// const SOURCE: &str = r#"__global__ void twice(int* x) {
    /// #if __CUDA_ARCH__ >= 900 && !defined(__STREAM_EXECUTOR_HOST__)
    ///     asm volatile("griddepcontrol.wait;" ::: "memory");
    /// #endif
    ///     *x *= 2;
    /// }"#;
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = Device::open("auto").await?;
    /// let twice = device.load(ModuleSpec::cuda(SOURCE)).await?.kernel("twice").await?;
    /// let (stream, x) = (device.stream(), device.alloc_from([1]).await?);
    /// for _ in 0..3 {
    ///     // SAFETY: the one thread waits for the kernel ahead, and then touches the element of `x`.
    ///     unsafe { stream.launch(&twice, LaunchDims::new(1, 1).programmatic(), (&x,))? };
    /// }
    /// assert_eq!(stream.download(&x)?.await?, [8]);
    /// # Ok(()) }
    /// ```
    #[must_use]
    #[doc(alias = "PDL", alias = "programmaticStreamSerializationAllowed")]
    pub fn programmatic(mut self) -> Self {
        self.is_programmatic = true;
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
        let block = check_block(block, limits)?;
        let grid = check_axes("grid", grid, limits.grid)?;
        let cluster = self.cluster.as_ref().map(|axes| check_cluster(*axes, grid));
        Ok(Some(LaunchShape {
            grid,
            block,
            shared_bytes: self.shared_bytes as u32,
            scheduling: Scheduling {
                cluster: cluster.transpose()?.unwrap_or_default(),
                flags: (u8::from(self.is_cooperative) * Scheduling::COOPERATIVE)
                    | (u8::from(self.is_programmatic) * Scheduling::PROGRAMMATIC),
            },
        }))
    }
}

fn check_cluster(axes: [i128; 3], grid: [u32; 3]) -> Result<[u8; 3]> {
    let cluster = check_axes("cluster", axes, [MAX_CLUSTER_BLOCKS; 3])?;
    let blocks = cluster.iter().product::<u32>();
    if blocks > MAX_CLUSTER_BLOCKS {
        return Err(Error::invalid(format!(
            "a cluster of {blocks} blocks is over the limit of {MAX_CLUSTER_BLOCKS}"
        )));
    }
    if (0..3).any(|axis| !grid[axis].is_multiple_of(cluster[axis])) {
        return Err(Error::invalid(format!(
            "a grid of {grid:?} blocks cannot be divided into clusters of {cluster:?}"
        )));
    }
    Ok(cluster.map(|axis| axis as u8))
}

#[inline]
fn check_axes(what: &str, axes: [i128; 3], limits: [u32; 3]) -> Result<[u32; 3]> {
    let mut sizes = [0; 3];
    for axis in 0..3 {
        sizes[axis] = u32::try_from(axes[axis]).unwrap_or(0);
        if sizes[axis] == 0 || sizes[axis] > limits[axis] {
            return Err(refuse_axis(what, axis, axes[axis], limits[axis]));
        }
    }
    Ok(sizes)
}

#[cold]
fn refuse_axis(what: &str, axis: usize, value: i128, limit: u32) -> Error {
    let name = ["x", "y", "z"][axis];
    Error::invalid(format!(
        "the {what}'s {name} size is {value}, but must be from 1 to {limit}"
    ))
}

#[inline]
fn check_block(block: [i128; 3], limits: &LaunchLimits) -> Result<[u32; 3]> {
    if let Some(required) = limits.required_block
        && block != required.map(i128::from)
    {
        return Err(Error::invalid(format!(
            "the block is {block:?}, but the kernel requires {required:?}"
        )));
    }
    let limit = limits.threads_per_block;
    match check_axes("block", block, limits.block) {
        Ok([x, y, z]) if x.saturating_mul(y).saturating_mul(z) <= limit => Ok([x, y, z]),
        checked => {
            // Too many threads are the likelier mistake, even if one axis is too long as well.
            let times = |total: u128, axis: i128| total.saturating_mul(axis.max(0) as u128);
            match block.into_iter().fold(1, times) {
                threads if threads > limit.into() => Err(Error::invalid(format!(
                    "a block of {threads} threads is over the limit of {limit}"
                ))),
                _ => checked,
            }
        }
    }
}

impl<G: Extent, B: Extent> From<(G, B)> for LaunchDims {
    fn from((grid, block): (G, B)) -> Self {
        Self::new(grid, block)
    }
}

/// The size of a grid, a block or a cluster: an `i32`, `u32`, `u64` or `usize`, or a tuple of up to three.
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
    pub(crate) scheduling: Scheduling,
}

/// How a launch's blocks are scheduled. It is packed, because every queued launch holds one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scheduling {
    /// All are 0 if the launch has no clusters.
    cluster: [u8; 3],
    flags: u8,
}

impl Scheduling {
    const COOPERATIVE: u8 = 1;
    const PROGRAMMATIC: u8 = 2;

    pub(crate) fn cluster(self) -> Option<[u32; 3]> {
        (self.cluster[0] > 0).then(|| self.cluster.map(u32::from))
    }

    pub(crate) fn is_cooperative(self) -> bool {
        self.flags & Self::COOPERATIVE != 0
    }

    pub(crate) fn is_programmatic(self) -> bool {
        self.flags & Self::PROGRAMMATIC != 0
    }

    /// Whether some blocks are promised to run at the same time.
    pub(crate) fn needs_resident_blocks(self) -> bool {
        self.is_cooperative() || self.cluster().is_some()
    }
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

    pub(crate) fn block_threads(&self) -> u32 {
        self.block.iter().product()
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
