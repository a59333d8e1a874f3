//! What a twin is: a Rust function that does what one test kernel does, for the whole grid.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytemuck::Pod;

use crate::code::{self, Code};

/// The stand-in for a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Twin {
    /// The name in the source (`saxpy`, `ns::scale`), or the mangled name of one instantiation.
    pub name: &'static str,
    /// Its parameters, which must agree with the `.param` list of the PTX.
    pub params: &'static [Param],
    /// Its body. It runs under the simulator's lock, so it must not sleep: see [`Launch::takes`].
    pub run: fn(&mut Launch<'_>) -> Result<(), Trap>,
}

/// The type of a kernel parameter, as far as PTX shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Param {
    /// `bool`, or a `char` of either sign.
    I8,
    /// A 16-bit integer of either sign.
    I16,
    /// A 32-bit integer of either sign.
    I32,
    /// A 64-bit integer of either sign.
    I64,
    /// `float`.
    F32,
    /// `double`.
    F64,
    /// Any pointer.
    Ptr,
    /// A struct, a vector type or `__half`, of this many bytes.
    Bytes(usize),
}

/// A kernel's failure, which becomes the sticky error of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trap(pub Code);

impl Trap {
    /// What `__trap()` gives.
    pub const TRAP: Self = Self(code::LAUNCH_FAILED);
    /// What a failed `assert` gives.
    pub const ASSERT: Self = Self(code::ASSERT);
    /// What a deliberate wild access gives.
    pub const ILLEGAL_ADDRESS: Self = Self(code::ILLEGAL_ADDRESS);
}

/// A device address of elements of `T`.
#[derive(Clone, Copy, Debug)]
pub struct Ptr<T>(u64, PhantomData<T>);

impl<T> Ptr<T> {
    /// Gives a type to an address, such as one from a struct argument.
    pub fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// The address.
    pub fn address(self) -> u64 {
        self.0
    }

    /// Whether it is null.
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// The address `elements` further on.
    pub fn at(self, elements: usize) -> Self {
        Self::new(self.0.wrapping_add((elements * size_of::<T>()) as u64))
    }
}

/// The driver's side of a launch. An access that breaks a rule aborts the process.
pub trait Device {
    /// Copies out the bytes at `address`, which must be a multiple of `align`.
    fn read(&mut self, address: u64, align: usize, into: &mut [u8]);
    /// Copies `bytes` to `address`, which must be a multiple of `align`.
    fn write(&mut self, address: u64, align: usize, bytes: &[u8]);
    /// The address of a variable of the kernel's module.
    fn global(&self, name: &str) -> u64;
    /// Adds `text` to the device's buffer for `printf`.
    fn print(&mut self, text: &str);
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

    /// The sizes of the launch.
    pub fn dims(&self) -> Dims {
        self.dims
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
        Ptr::new(self.arg(index))
    }

    /// A `__device__` or `__constant__` variable of the kernel's module, by its name in the PTX.
    pub fn global<T>(&self, name: &str) -> Ptr<T> {
        Ptr::new(self.device.global(name))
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

    /// Reads one element.
    pub fn load<T: Pod>(&mut self, from: Ptr<T>) -> T {
        let mut value = T::zeroed();
        self.device
            .read(from.0, align_of::<T>(), bytemuck::bytes_of_mut(&mut value));
        value
    }

    /// Writes one element.
    pub fn store<T: Pod>(&mut self, to: Ptr<T>, value: T) {
        self.write(to, &[value]);
    }

    /// Prints as `printf` does. The text appears when the driver next flushes its buffer.
    pub fn print(&mut self, text: &str) {
        self.device.print(text);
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
