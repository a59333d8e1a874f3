//! A stream's 2-D copies, uploads and downloads.

use std::convert::identity;

use super::Stream;
use super::completion::Completion;
use super::host_data::Lent;
use crate::api::memory::buffer::{Buffer, Element};
use crate::types::error::Result;
use crate::types::rect::Rect;

impl Stream {
    /// Queues a copy from the rectangle `from` of `src` to the rectangle `to` of `dst`. It is one
    /// operation, and takes the routes of [`copy_to`](Self::copy_to).
    ///
    /// It [writes and poisons](crate::manual::memory#2-d-copies) only the elements of `to`, so streams can
    /// fill different columns of one matrix side by side.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # use stream_executor::Rect;
    /// # let device = stream_executor::Device::open("host").await?;
    /// let stream = device.stream();
    /// let (column, matrix) = (device.alloc_from([7, 8]).await?, device.alloc::<i32>(6).await?);
    /// let middle = Rect::new(0..2, 1..2, 3);
    /// stream.copy_2d(&column, middle.packed(), &matrix, middle)?;
    /// assert_eq!(stream.download(&matrix)?.await?, [0, 7, 0, 0, 8, 0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [any operation](Self#errors). Each rectangle must be within its buffer. The two must have
    /// the same numbers of rows and of columns, and must not share an element.
    #[doc(alias = "cudaMemcpy2DAsync")]
    pub fn copy_2d<T: Element>(
        &self,
        src: &Buffer<T>,
        from: Rect,
        dst: &Buffer<T>,
        to: Rect,
    ) -> Result<Completion<()>> {
        self.copy_rects((src, dst), Some((from, to)))
    }

    /// Like [`upload`](Self::upload), from the rectangle `from` of `data` to the rectangle `to` of `dst`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # use stream_executor::Rect;
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (stream, shard) = (device.stream(), device.alloc::<i32>(4).await?);
    /// let (weights, right) = ([1, 2, 3, 4, 5, 6, 7, 8], Rect::new(0..2, 2..4, 4));
    /// stream.upload_2d(&shard, right.packed(), weights, right)?;
    /// assert_eq!(stream.download(&shard)?.await?, [3, 4, 7, 8]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`copy_2d`](Self::copy_2d). `dst` must be on this device.
    pub fn upload_2d<T: Element, H>(
        &self,
        dst: &Buffer<T>,
        to: Rect,
        data: H,
        from: Rect,
    ) -> Result<Completion<H>>
    where
        H: AsRef<[T]> + Send + 'static,
    {
        self.upload_lent((dst, Lent::source(data)), Some((from, to)), identity)
    }

    /// Queues a copy of the rectangle `from` of `src` to a new vector, in which its rows have no gaps.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # use stream_executor::Rect;
    /// # let device = stream_executor::Device::open("host").await?;
    /// let matrix = device.alloc_from([1, 2, 3, 4, 5, 6]).await?;
    /// let last = device.stream().download_2d(&matrix, Rect::new(0..2, 2..3, 3))?;
    /// assert_eq!(last.await?, [3, 6]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`copy_2d`](Self::copy_2d). `src` must be on this device.
    pub fn download_2d<T: Element>(
        &self,
        src: &Buffer<T>,
        from: Rect,
    ) -> Result<Completion<Vec<T>>> {
        let rows = from.within(src.raw.region, size_of::<T>(), "source");
        let bytes = rows
            .map_err(|error| self.refuse("download", error))?
            .bytes();
        self.download_new(src, bytes / size_of::<T>(), Some((from, from.packed())))
    }

    /// Like [`download_into`](Self::download_into), from the rectangle `from` of `src` to the rectangle
    /// `to` of `data`. The rest of `data` is left as it is.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> stream_executor::Result<()> {
    /// # use stream_executor::Rect;
    /// # let device = stream_executor::Device::open("host").await?;
    /// let (shard, left) = (device.alloc_from([1, 2]).await?, Rect::new(0..2, 0..1, 2));
    /// let whole = device.stream().download_2d_into(&shard, left.packed(), [9; 4], left)?;
    /// assert_eq!(whole.await?, [1, 9, 2, 9]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`copy_2d`](Self::copy_2d). `src` must be on this device.
    pub fn download_2d_into<T: Element, H>(
        &self,
        src: &Buffer<T>,
        from: Rect,
        data: H,
        to: Rect,
    ) -> Result<Completion<H>>
    where
        H: AsMut<[T]> + Send + 'static,
    {
        self.download_lent((src, Lent::destination(data)), Some((from, to)), identity)
    }
}
