//! Typed views of device memory.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use crate::api::module::arg::Arg;
use crate::runtime::{DeviceCore, Place, Storage};
use crate::types::error::{Error, Result};
use crate::types::region::{Access, BLOCK_ALIGN, Region};

/// What a buffer can hold: every type that is [`bytemuck::Pod`], `Send` and `Sync`.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// Elements in a device's memory. A clone, a slice or a cast is the same memory.
///
/// The memory is freed once the last clone, slice and cast is dropped and the work that uses the
/// memory has ended. So a buffer may be dropped at any time.
///
/// ```
/// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
/// # let device = stream_executor::Device::open("host").await?;
/// let stream = device.stream();
/// let numbers = device.alloc::<u32>(4).await?;
/// stream.fill(&numbers.slice(2..)?, 7)?;
/// assert_eq!(stream.download(&numbers)?.await?, [0, 0, 7, 7]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "DeviceMemory")]
pub struct Buffer<T> {
    pub(crate) raw: RawBuffer,
    element: PhantomData<fn() -> T>,
}

/// A buffer without its element type.
#[derive(Clone)]
pub(crate) struct RawBuffer {
    owner: Arc<UserShare>,
    pub(crate) region: Region,
}

/// Shared by the user's handles of one allocation. Queued work holds the `Storage` itself, so the
/// drop of this value tells the pool that only queued work still needs the memory.
struct UserShare(Arc<Storage>);

impl Drop for UserShare {
    fn drop(&mut self) {
        if let Some(lease) = self.0.lease().filter(|_| Arc::strong_count(&self.0) > 1) {
            lease.leave();
        }
    }
}

impl RawBuffer {
    pub(crate) fn place(&self) -> Place<'_> {
        Place::new(&self.owner.0, self.region)
    }

    pub(crate) fn device(&self) -> &Arc<DeviceCore> {
        &self.owner.0.device
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner.0, &other.owner.0) && self.region.overlaps(other.region)
    }

    /// Whether `place` has bytes, all of which are this buffer's.
    pub(crate) fn contains(&self, place: Place<'_>) -> bool {
        let (own, other) = (self.region.range(), place.region.range());
        let is_within = own.start <= other.start && other.end <= own.end;
        Arc::ptr_eq(&self.owner.0, place.storage) && is_within && !other.is_empty()
    }

    /// If the commands of `device` cannot address the buffer, returns where it is and why, for an
    /// error message.
    #[inline]
    pub(crate) fn out_of_reach(&self, device: &DeviceCore) -> Option<String> {
        if self.owner.0.is_reached_by(device) {
            return None;
        }
        let why = match device.reaches(self.device()) {
            true => "and peer access does not cover adopted memory",
            false => "to which this device has no peer access",
        };
        Some(format!("on {}, {why}", self.device().name_beside(device)))
    }

    /// Fails unless the buffer is on `device`.
    pub(crate) fn check_on(&self, device: &Arc<DeviceCore>) -> Result<()> {
        if Arc::ptr_eq(self.device(), device) {
            return Ok(());
        }
        let other = self.device().name_beside(device);
        Err(Error::invalid(format!(
            "the buffer is on {other}; bring it over with `copy_to`"
        )))
    }
}

/// Returns `range`, if it is within `len` elements.
pub(super) fn within(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    // Wider than `usize`, so that `..=usize::MAX` can be quoted.
    let len = len as u128;
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len,
    };
    if start > end || end > len {
        return Err(Error::invalid(format!(
            "the range {start}..{end} is not within its {len} elements"
        )));
    }
    Ok(start as usize..end as usize)
}

/// The size of `len` elements.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let (name, size, align) = (type_name::<T>(), size_of::<T>(), align_of::<T>());
    if size == 0 {
        return Err(Error::invalid(format!(
            "{name} has no bytes, so it cannot be an element"
        )));
    }
    if align > BLOCK_ALIGN {
        return Err(Error::invalid(format!(
            "the alignment of {name} is {align}, over the limit of {BLOCK_ALIGN}"
        )));
    }
    len.checked_mul(size)
        .filter(|&bytes| bytes <= isize::MAX as usize)
        .ok_or_else(|| {
            Error::invalid(format!(
                "the size of {len} elements of {name} overflows the limit of {} bytes",
                isize::MAX
            ))
        })
}

impl<T: Element> Buffer<T> {
    /// A region of `storage` that is aligned for `T`, and a whole number of them long.
    pub(crate) fn new(storage: Arc<Storage>, region: Region) -> Self {
        Self {
            raw: RawBuffer {
                owner: Arc::new(UserShare(storage)),
                region,
            },
            element: PhantomData,
        }
    }

    /// The number of elements.
    #[doc(alias = "ElementCount")]
    pub fn len(&self) -> usize {
        self.raw.region.len / size_of::<T>()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.raw.region.len == 0
    }

    /// Returns a buffer of the elements in `range`, with no copy. Work on slices that do not
    /// overlap may run at the same time.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let x = device.alloc_from([1u32, 2, 3, 4]).await?;
    /// assert_eq!(device.stream().download(&x.slice(1..3)?)?.await?, [2, 3]);
    /// assert!(x.slice(3..5).is_err());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the range is backwards or ends
    /// beyond the buffer.
    #[doc(alias = "GetSlice", alias = "GetSubBuffer")]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.len());
        let range = range.map_err(|error| self.raw.device().failed("slice of a buffer", error))?;
        let size = size_of::<T>();
        Ok(self.view(self.raw.region.part(range.start * size, range.len() * size)))
    }

    /// Returns a buffer of the same bytes, as elements of type `U`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let bits = device.alloc_from([1.0f32]).await?.cast::<u32>()?;
    /// assert_eq!(device.stream().download(&bits)?.await?, [1.0f32.to_bits()]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the bytes are not a whole number of
    /// `U`, or are not aligned for it.
    pub fn cast<U: Element>(&self) -> Result<Buffer<U>> {
        let Region { offset, len, .. } = self.raw.region;
        let (name, align) = (type_name::<U>(), align_of::<U>());
        let error = match byte_len::<U>(1) {
            Err(error) => error,
            Ok(size) if !len.is_multiple_of(size) => Error::invalid(format!(
                "{len} bytes are not a whole number of {name}, which has {size}"
            )),
            Ok(_) if !offset.is_multiple_of(align) => Error::invalid(format!(
                "it starts at byte {offset}, but {name} is aligned to {align}"
            )),
            Ok(_) => return Ok(self.view(self.raw.region)),
        };
        Err(self.raw.device().failed("cast of a buffer", error))
    }

    /// The buffer as an argument that the kernel only reads, whatever its signature says.
    ///
    /// Launches that only read may run at the same time. A `const T*` parameter does not need this.
    pub fn as_read(&self) -> Arg {
        Arg::buffer(self.clone(), Some(Access::Read))
    }

    /// The buffer as an argument whose every element the kernel writes before it reads it.
    ///
    /// Like a fill, such a launch does not depend on the old contents, so it runs even if they are
    /// [poisoned](crate::Stream#failure).
    pub fn as_write(&self) -> Arg {
        Arg::buffer(self.clone(), Some(Access::Overwrite))
    }

    /// The buffer as an argument that the kernel uses as working space: it may write any part of
    /// it, and its results do not depend on what was there.
    ///
    /// Such a launch runs even if the buffer is [poisoned](crate::Stream#failure), so one request's
    /// timeout does not fail the next that reuses the buffer. Afterwards the whole buffer may be
    /// read. An element that the kernel did not write has an unspecified value.
    ///
    /// ```
    /// use stream_executor::{LaunchShape, ModuleSpec};
    ///
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let spec = ModuleSpec::rust("first", |_: LaunchShape, work: &mut [u32]| work[0] = 7);
    /// let first = device.load(spec).await?.kernel("first").await?;
    /// let work = device.alloc::<u32>(64).await?;
    ///
    /// let timed_out = device.stream();
    /// timed_out.then_do_async_callback(std::future::pending::<()>)?;
    /// timed_out.fill(&work, 1)?;
    /// timed_out.cancel();
    /// assert!(device.stream().download(&work)?.await.unwrap_err().is_poison());
    ///
    /// let next = device.stream();
    /// // SAFETY: the kernel is safe Rust.
    /// unsafe { next.launch(&first, (1, 1), (work.as_scratch(),))? };
    /// assert_eq!(next.download(&work)?.await?[0], 7);
    /// # Ok(()) }
    /// ```
    pub fn as_scratch(&self) -> Arg {
        Arg::buffer(self.clone(), Some(Access::Scratch))
    }

    /// Returns the device address of the first element, for a struct that holds pointers. Declare
    /// the buffer with [`Arg::reads`] or [`Arg::writes`] in each launch that uses the address.
    ///
    /// It is `None` on OpenCL, whose memory need not have addresses.
    #[doc(alias = "opaque")]
    pub fn device_ptr(&self) -> Option<u64> {
        let backend = &self.raw.device().backend;
        backend.has_addresses().then(|| self.raw.region.address())
    }

    fn view<U>(&self, region: Region) -> Buffer<U> {
        Buffer {
            raw: RawBuffer {
                owner: self.raw.owner.clone(),
                region,
            },
            element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.raw.region.len / size_of::<T>();
        write!(
            f,
            "Buffer([{}; {len}] on {})",
            type_name::<T>(),
            self.raw.device()
        )
    }
}
