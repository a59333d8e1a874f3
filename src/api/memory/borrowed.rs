//! Buffers of memory that the library has not allocated.

use std::sync::Arc;

use super::buffer::{Buffer, Element, byte_len};
use super::owner::Owner;
use crate::api::device::Device;
use crate::api::stream::host_data::Lent;
use crate::runtime::{DeviceCore, Storage};
use crate::types::error::{Error, ErrorKind, Result};
use crate::types::region::Region;

const BORROWING: &str = "borrowing memory";

impl Device {
    /// Makes a buffer of the `len` elements at `address`, which `owner` keeps alive, such as a tensor of
    /// another library. On Host and Mock, the address is that of ordinary memory.
    ///
    /// When the buffer has been dropped and its work has ended, a worker drops `owner`. If the device
    /// faults under that work, `owner` is leaked. The memory counts in no limit or statistic. On CUDA and
    /// Mock, peer access does not cover it, so another device's kernels cannot use it; `copy_to` can.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Device::open("host").await?;
    /// let mut tensor = vec![1.0f32, 2.0];
    /// let address = tensor.as_mut_ptr() as u64;
    /// // SAFETY: the vector keeps its two elements in place, and nothing else can reach them.
    /// let buffer = unsafe { device.borrow_memory::<f32>(address, 2, tensor) }.await?;
    /// assert_eq!(device.stream().download(&buffer)?.await?, [1.0, 2.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Safety
    /// - The memory is this device's. It can be read and written, is initialised, and stays so for as long
    ///   as `owner` lives.
    /// - The library orders only the work on this buffer, and on its clones, slices and casts. No other
    ///   access to the memory conflicts with that work, be it by the owner's library or through a second
    ///   borrow. To put the work behind another CUDA stream's, wait for an event from `import_cuda_stream`.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on OpenCL, whose memory need not have addresses.
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the address is null or not aligned for
    /// `T`, or if CUDA does not find all the elements in an allocation of this GPU. `owner` is dropped then,
    /// so give a clone of an `Arc` to keep it.
    #[doc(alias = "from_raw_parts", alias = "DLPack")]
    pub async unsafe fn borrow_memory<T: Element>(
        &self,
        address: u64,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        let owner = Owner::new(&self.core, owner);
        self.check_open(BORROWING)?;
        let region = match self.core.backend.has_addresses() {
            true => byte_len::<T>(len).and_then(|bytes| region_at::<T>(address, bytes)),
            false => Err(Error::new(
                ErrorKind::Unsupported,
                "the platform's memory has no addresses",
            )),
        };
        let region = region.map_err(|error| self.core.failed(BORROWING, error))?;
        if region.len > 0 {
            let check = move |device: &DeviceCore| device.backend.check_foreign(region);
            self.core.call(BORROWING, check).await?;
        }
        Ok(self.buffer_in(region, owner))
    }

    /// Makes a buffer of `data` that no operation may write, such as a model's weights.
    ///
    /// Host uses `data` in place, even if it is a mapped file, and a worker drops it when the buffer has
    /// been dropped and its work has ended. The buffer is then aligned only as `data` is, and counts in no
    /// limit or statistic. Other platforms take a copy, as [`alloc_from`](Self::alloc_from) does.
    ///
    /// A launch must take the buffer as a `const T*`, or be given it [`as_read`](Buffer::as_read).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let device = stream_executor::Device::open("host").await?;
    /// static WEIGHTS: [f32; 2] = [0.5, 2.0];
    /// let weights = device.alloc_read_only(&WEIGHTS).await?;
    /// assert_eq!(weights.device_ptr(), Some(WEIGHTS.as_ptr() as u64));
    /// assert!(device.stream().fill(&weights, 0.0).is_err());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`alloc`](Self::alloc).
    pub async fn alloc_read_only<T: Element>(
        &self,
        data: impl AsRef<[T]> + Send + 'static,
    ) -> Result<Buffer<T>> {
        let buffer = if self.core.backend.is_host_memory() {
            let data = Lent::source(data);
            let (bytes, owner) = (data.region(), Owner::new(&self.core, data));
            self.check_open("allocation")?;
            let region = byte_len::<T>(0).and_then(|_| region_at::<T>(bytes.address(), bytes.len));
            self.buffer_in(
                region.map_err(|error| self.core.failed("allocation", error))?,
                owner,
            )
        } else {
            self.alloc_from(data).await?
        };
        buffer.raw.place().storage.set_read_only();
        Ok(buffer)
    }

    fn buffer_in<T: Element>(&self, region: Region, owner: Arc<Owner>) -> Buffer<T> {
        Buffer::new(Storage::adopted(self.core.clone(), owner), region)
    }
}

/// Returns the `len` bytes at `address`, if those can be elements of type `T`.
pub(crate) fn region_at<T>(address: u64, len: usize) -> Result<Region> {
    let align = align_of::<T>();
    Err(Error::invalid(if len == 0 {
        return Ok(Region::NULL);
    } else if !address.is_multiple_of(align as u64) {
        format!("its address {address:#x} is not aligned to {align}")
    } else if address == 0 || address.checked_add(len as u64).is_none() {
        format!("there cannot be {len} bytes at {address:#x}")
    } else {
        return Ok(Region::at(address, len));
    }))
}
