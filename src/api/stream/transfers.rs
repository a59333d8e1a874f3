//! A stream's transfers and fills.

use std::convert::identity;

use smallvec::SmallVec;

use super::Stream;
use super::completion::Completion;
use super::host_data::{Lent, Transfer};
use crate::api::memory::buffer::{Buffer, Element, RawBuffer};
use crate::runtime::ops::{Download, Fill, LocalCopy, PeerCopy, Upload, Work};
use crate::runtime::{Oneshot, Place};
use crate::types::error::{Error, Result};
use crate::types::rect::Rect;
use crate::types::region::{Access, Region};
use crate::types::rows::Rows;

impl Stream {
    /// Queues a copy of `data` to `dst`, and hands `data` back for reuse when it is done.
    ///
    /// A worker reads `data` when the stream reaches the upload. If the upload fails, `data` is
    /// dropped. The GPU reads a pinned [`HostBuffer`](crate::HostBuffer) itself, with no staging
    /// copy.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, x) = (device.stream(), device.alloc::<u32>(3).await?);
    /// let mut data = stream.upload(&x, vec![1, 2, 3])?.await?;
    /// data.reverse();
    /// stream.upload(&x, data)?;
    /// assert_eq!(stream.download(&x)?.await?, [3, 2, 1]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and `dst` on this device.
    #[doc(alias = "ThenMemcpyH2D")]
    pub fn upload<T: Element, H>(&self, dst: &Buffer<T>, data: H) -> Result<Completion<H>>
    where
        H: AsRef<[T]> + Send + 'static,
    {
        self.upload_lent((dst, Lent::source(data)), None, identity)
    }

    /// Queues a copy of `src` to a new vector.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, x) = (device.stream(), device.alloc_from([1u32, 2, 3]).await?);
    /// let tail: Vec<u32> = stream.download(&x.slice(1..)?)?.await?;
    /// assert_eq!(tail, [2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). `src` must be on this device.
    #[doc(alias = "ThenMemcpyD2H")]
    pub fn download<T: Element>(&self, src: &Buffer<T>) -> Result<Completion<Vec<T>>> {
        self.download_new(src, src.len(), None)
    }

    /// Queues a copy of `src` into `data`, and hands `data` back when it is done.
    ///
    /// `data` is dropped if the download fails. A pinned [`HostBuffer`](crate::HostBuffer) is written
    /// by the GPU itself, with no staging copy. Only this future says that `data` has been written.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, x) = (device.stream(), device.alloc_from([1u32, 2, 3]).await?);
    /// let reused = vec![0; 3];
    /// assert_eq!(stream.download_into(&x, reused)?.await?, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and `src` on this device.
    pub fn download_into<T: Element, H>(&self, src: &Buffer<T>, data: H) -> Result<Completion<H>>
    where
        H: AsMut<[T]> + Send + 'static,
    {
        self.download_lent((src, Lent::destination(data)), None, identity)
    }

    /// Queues a copy from `src` to `dst`, which may be on any two devices of any platforms.
    ///
    /// If this stream's device reaches both buffers, as its own or by
    /// [peer access](crate::Platform::enable_peer_access), the copy is queued on it like a launch. Any
    /// other copy begins once the stream's earlier work has ended. It is then made by a device that
    /// reaches both, or else through the host.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// let platform = stream_executor::Platform::host(2)?;
    /// let (first, second) = (platform.device(0).await?, platform.device(1).await?);
    /// let (src, dst) = (first.alloc_from([1u32, 2]).await?, second.alloc::<u32>(2).await?);
    ///
    /// first.stream().copy_to(&src, &dst)?;
    /// // The download reads what the copy writes, so it waits, even on another device.
    /// assert_eq!(second.stream().download(&dst)?.await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and the two must not overlap.
    #[doc(alias = "ThenMemcpyD2D")]
    pub fn copy_to<T: Element>(&self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<Completion<()>> {
        self.copy_rects((src, dst), None)
    }

    /// Queues the writing of `value` to every element of `dst`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, x) = (device.stream(), device.alloc::<f32>(3).await?);
    /// stream.fill(&x, 0.5)?;
    /// assert_eq!(stream.download(&x)?.await?, [0.5; 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). `dst` must be on this device.
    #[doc(alias = "ThenMemset32", alias = "ThenMemZero")]
    pub fn fill<T: Element>(&self, dst: &Buffer<T>, value: T) -> Result<Completion<()>> {
        dst.raw
            .check_on(self.0.device())
            .map_err(|error| self.refuse("fill", error))?;
        let work = Work::Fill(Fill {
            pattern: fill_pattern(bytemuck::bytes_of(&value)),
            dst: dst.raw.region,
        });
        self.enqueue(
            "fill",
            || work,
            &[(dst.raw.place(), Access::Overwrite)],
            Oneshot::unit(),
        )
    }

    pub(super) fn copy_rects<T: Element>(
        &self,
        (src, dst): (&Buffer<T>, &Buffer<T>),
        rects: Rects,
    ) -> Result<Completion<()>> {
        let (from, to) = (&src.raw, &dst.raw);
        let checked = check_copy((from, to), rects, size_of::<T>());
        let (src, dst) = checked.map_err(|error| self.refuse("copy", error))?;
        from.device().check().and(to.device().check())?;
        let (from, to) = (from.place().storage, to.place().storage);
        let work = if from.is_reached_by(self.0.device()) && to.is_reached_by(self.0.device()) {
            Work::Copy(LocalCopy { src, dst })
        } else {
            Work::PeerCopy(PeerCopy {
                src: (from.clone(), src),
                dst: (to.clone(), dst),
            })
        };
        let accesses = [
            (Place::of_rows(from, src), Access::Read),
            (Place::of_rows(to, dst), Access::Overwrite),
        ];
        self.enqueue("copy", || work, &accesses, Oneshot::unit())
    }

    /// Enqueues an upload. Its future gives the result of calling `finish` on the data's owner.
    pub(crate) fn upload_lent<T: Element, H: Send + 'static, R: Send + 'static>(
        &self,
        (dst, lent): (&Buffer<T>, Lent<H>),
        rects: Rects,
        finish: impl FnOnce(H) -> R + Send + 'static,
    ) -> Result<Completion<R>> {
        let (device, oneshot) = (self.0.device(), Oneshot::empty());
        let checked = sides((lent.region(), dst.raw.region), rects, size_of::<T>());
        let checked = checked.and_then(|sides| dst.raw.check_on(device).map(|()| sides));
        let (from, to) = checked.map_err(|error| self.refuse("upload", error))?;
        let transfer = Transfer {
            lent,
            oneshot: oneshot.clone(),
            finish,
        };
        let work = Work::Upload(Upload {
            src: transfer.on(from, device),
            dst: to,
        });
        let written = Place::of_rows(dst.raw.place().storage, to);
        self.enqueue("upload", || work, &[(written, Access::Overwrite)], oneshot)
    }

    /// Enqueues a download to a new vector of `len` elements. Any rectangle of that is all of it.
    pub(super) fn download_new<T: Element>(
        &self,
        src: &Buffer<T>,
        len: usize,
        rects: Rects,
    ) -> Result<Completion<Vec<T>>> {
        let lent = Lent::spare(len).map_err(|error| self.refuse("download", error))?;
        self.download_lent((src, lent), rects, move |mut vector: Vec<T>| {
            // SAFETY: this runs only once the download has filled the room for `len` elements.
            unsafe { vector.set_len(len) };
            vector
        })
    }

    pub(super) fn download_lent<T: Element, H: Send + 'static>(
        &self,
        (src, lent): (&Buffer<T>, Lent<H>),
        rects: Rects,
        finish: impl FnOnce(H) -> H + Send + 'static,
    ) -> Result<Completion<H>> {
        let (device, oneshot) = (self.0.device(), Oneshot::empty());
        let checked = sides((src.raw.region, lent.region()), rects, size_of::<T>());
        let checked = checked.and_then(|sides| src.raw.check_on(device).map(|()| sides));
        let (from, to) = checked.map_err(|error| self.refuse("download", error))?;
        let transfer = Transfer {
            lent,
            oneshot: oneshot.clone(),
            finish,
        };
        let work = Work::Download(Download {
            src: from,
            dst: transfer.on(to, device),
        });
        let read = Place::of_rows(src.raw.place().storage, from);
        self.enqueue("download", || work, &[(read, Access::Read)], oneshot)
    }
}

/// The rectangles of a copy's source and destination, or `None` if it is of all of both.
pub(crate) type Rects = Option<(Rect, Rect)>;

/// Returns the bytes that a copy reads and writes, if there are equally many. An element has `size` bytes.
#[inline]
fn sides((src, dst): (Region, Region), rects: Rects, size: usize) -> Result<(Rows, Rows)> {
    match rects {
        Some((from, to)) => Rect::sides((src, from), (dst, to), size),
        None if src.len == dst.len => Ok((src.into(), dst.into())),
        None => Err(Error::invalid(format!(
            "the source has {} elements, but the destination has {}",
            src.len / size,
            dst.len / size
        ))),
    }
}

/// Like [`sides`], for two buffers. It also fails if the sides overlap.
pub(crate) fn check_copy(
    (src, dst): (&RawBuffer, &RawBuffer),
    rects: Rects,
    size: usize,
) -> Result<(Rows, Rows)> {
    let (from, to) = sides((src.region, dst.region), rects, size)?;
    if !src.overlaps(dst) || !from.overlaps(to) {
        return Ok((from, to));
    }
    let (src, dst) = (from.span().range(), to.span().range());
    Err(Error::invalid(format!(
        "the source (bytes {src:?}) and the destination (bytes {dst:?}) overlap"
    )))
}

/// Returns the pattern to repeat in order to fill with an element of these `bytes`.
pub(crate) fn fill_pattern(bytes: &[u8]) -> SmallVec<[u8; 16]> {
    // Devices fill fastest with patterns of 1, 2 or 4 bytes, of which many values are repeats.
    let repeats = |&period: &usize| {
        bytes.len().is_multiple_of(period) && bytes[period..] == bytes[..bytes.len() - period]
    };
    let period = [1, 2, 4].into_iter().find(repeats).unwrap_or(bytes.len());
    SmallVec::from_slice(&bytes[..period])
}
