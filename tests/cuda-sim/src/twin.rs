//! What a twin is: a Rust function that runs in place of a kernel's PTX, for the whole grid. It
//! can take time with no thread, or fault with any code.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytemuck::Pod;

use crate::code::Code;

/// The stand-in for a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Twin {
    /// The name in the source (`slow_copy`, `ns::scale`).
    pub name: &'static str,
    /// Its body. It runs under the simulator's lock, so it must not sleep: see [`Launch::takes`].
    pub run: fn(&mut Launch<'_>) -> Result<(), Trap>,
}

/// A kernel's failure, which becomes the sticky error of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap(pub Code);

/// A device address of elements of `T`.
#[derive(Clone, Copy, Debug)]
pub struct Ptr<T>(u64, PhantomData<T>);

impl<T> Ptr<T> {
    /// The address `elements` further on.
    pub fn at(self, elements: usize) -> Self {
        Self(
            self.0.wrapping_add((elements * size_of::<T>()) as u64),
            PhantomData,
        )
    }
}

/// The driver's side of a launch. An access that breaks a rule aborts the process.
pub trait Device {
    /// Copies out the bytes at `address`, which must be a multiple of `align`.
    fn read(&mut self, address: u64, align: usize, into: &mut [u8]);
    /// Copies `bytes` to `address`, which must be a multiple of `align`.
    fn write(&mut self, address: u64, align: usize, bytes: &[u8]);
}

/// The sizes of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Dims {
    /// Blocks in x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block in x, y and z.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
}

/// One launch, as its twin sees it.
///
/// The ordering checks see exactly the bytes that the twin reads and writes, so it should touch
/// what the kernel touches and no more. Each access costs a lookup: prefer whole ranges.
pub struct Launch<'a> {
    dims: Dims,
    args: &'a [Vec<u8>],
    device: &'a mut dyn Device,
    duration: Duration,
}

impl<'a> Launch<'a> {
    /// A launch with the bytes of each argument in `args`.
    pub fn new(dims: Dims, args: &'a [Vec<u8>], device: &'a mut dyn Device) -> Self {
        Self {
            dims,
            args,
            device,
            duration: Duration::ZERO,
        }
    }

    /// The threads of the whole grid in x, y and z: `gridDim * blockDim`.
    pub fn threads(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.dims.grid[axis] as usize * self.dims.block[axis] as usize)
    }

    /// Argument `index`, by value.
    ///
    /// # Panics
    /// If `T` has another size than the parameter.
    pub fn arg<T: Pod>(&self, index: usize) -> T {
        let bytes = &self.args[index];
        assert_eq!(
            bytes.len(),
            size_of::<T>(),
            "the twin misreads argument {index}"
        );
        bytemuck::pod_read_unaligned(bytes)
    }

    /// Argument `index`, which is a pointer.
    pub fn ptr<T>(&self, index: usize) -> Ptr<T> {
        Ptr(self.arg(index), PhantomData)
    }

    /// Reads `len` elements.
    pub fn read<T: Pod>(&mut self, from: Ptr<T>, len: usize) -> Vec<T> {
        let mut values = vec![T::zeroed(); len];
        self.device.read(
            from.0,
            align_of::<T>(),
            bytemuck::cast_slice_mut(&mut values),
        );
        values
    }

    /// Writes `values`.
    pub fn write<T: Pod>(&mut self, to: Ptr<T>, values: &[T]) {
        self.device
            .write(to.0, align_of::<T>(), bytemuck::cast_slice(values));
    }

    /// Makes the kernel occupy its stream for `duration` more of wall time.
    ///
    /// It returns at once, and no thread or lock is held meanwhile. A trap comes at the end.
    pub fn takes(&mut self, duration: Duration) {
        self.duration += duration;
    }

    /// The wall time that the twin has asked for.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("dims", &self.dims)
            .field("args", &self.args)
            .finish_non_exhaustive()
    }
}
