//! A stream's transfers and fills.

use std::convert::identity;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Stream;
use super::completion::Completion;
use super::host_data::{Lent, Transfer};
use crate::api::memory::buffer::{Buffer, Element};
use crate::runtime::Oneshot;
use crate::runtime::ops::{Download, Fill, LocalCopy, PeerCopy, Upload, Work};
use crate::types::error::{Error, Result};
use crate::types::region::Access;

impl Stream {
    /// Queues a copy of `data` to `dst`, and hands `data` back for reuse when it is done.
    ///
    /// `data` is read on a worker when the stream gets to it, and dropped if the upload fails.
    /// A pinned [`HostBuffer`](crate::HostBuffer) is read by the GPU itself, with no staging copy.
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and `dst` on this device.
    #[doc(alias = "ThenMemcpyH2D")]
    pub fn upload<T: Element, H>(&self, dst: &Buffer<T>, data: H) -> Result<Completion<H>>
    where
        H: AsRef<[T]> + Send + 'static,
    {
        self.upload_lent(dst, Lent::source(data), identity)
    }

    /// Queues a copy of `src` to a new vector.
    ///
    /// # Errors
    /// As for [any operation](Self#errors). `src` must be on this device.
    #[doc(alias = "ThenMemcpyD2H")]
    pub fn download<T: Element>(&self, src: &Buffer<T>) -> Result<Completion<Vec<T>>> {
        let len = src.len();
        let lent = Lent::spare(len).map_err(|error| self.refuse("download", error))?;
        self.download_lent(src, lent, move |mut vector: Vec<T>| {
            // SAFETY: this runs only once the download has filled the room for `len` elements.
            unsafe { vector.set_len(len) };
            vector
        })
    }

    /// Queues a copy of `src` into `data`, and hands `data` back when it is done.
    ///
    /// `data` is dropped if the download fails. A pinned [`HostBuffer`](crate::HostBuffer) is written
    /// by the GPU itself, with no staging copy.
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and `src` on this device.
    pub fn download_into<T: Element, H>(&self, src: &Buffer<T>, data: H) -> Result<Completion<H>>
    where
        H: AsMut<[T]> + Send + 'static,
    {
        self.download_lent(src, Lent::destination(data), identity)
    }

    /// Queues a copy from `src` to `dst`, which may be on any two devices of any platforms.
    ///
    /// It goes directly where [peer access](crate::Platform::enable_peer_access) is enabled, and else
    /// through the host.
    ///
    /// # Errors
    /// As for [any operation](Self#errors). The lengths must be equal, and the two must not overlap.
    #[doc(alias = "ThenMemcpyD2D")]
    pub fn copy_to<T: Element>(&self, src: &Buffer<T>, dst: &Buffer<T>) -> Result<Completion<()>> {
        check_copy(src, dst).map_err(|error| self.refuse("copy", error))?;
        let (from, to) = (&src.raw, &dst.raw);
        from.device().check().and(to.device().check())?;
        let (src, dst) = (from.region, to.region);
        let is_local = [from, to]
            .iter()
            .all(|side| Arc::ptr_eq(side.device(), self.0.device()));
        let work = if is_local {
            Work::Copy(LocalCopy { src, dst })
        } else {
            Work::PeerCopy(PeerCopy {
                src: (from.place().storage.clone(), src),
                dst: (to.place().storage.clone(), dst),
            })
        };
        let accesses = [
            (from.place(), Access::Read),
            (to.place(), Access::Overwrite),
        ];
        self.enqueue("copy", work, &accesses, Oneshot::unit())
    }

    /// Queues the writing of `value` to every element of `dst`.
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
            work,
            &[(dst.raw.place(), Access::Overwrite)],
            Oneshot::unit(),
        )
    }

    /// An upload whose future gives `finish` of the data's owner.
    pub(crate) fn upload_lent<T: Element, H: Send + 'static, R: Send + 'static>(
        &self,
        dst: &Buffer<T>,
        lent: Lent<H>,
        finish: impl FnOnce(H) -> R + Send + 'static,
    ) -> Result<Completion<R>> {
        let checked = same_len(lent.len::<T>(), dst.len()).and(dst.raw.check_on(self.0.device()));
        checked.map_err(|error| self.refuse("upload", error))?;
        let oneshot = Oneshot::empty();
        let transfer = Transfer {
            lent,
            oneshot: oneshot.clone(),
            finish,
        };
        let work = Work::Upload(Upload {
            src: transfer.on(self.0.device()),
            dst: dst.raw.region,
        });
        self.enqueue(
            "upload",
            work,
            &[(dst.raw.place(), Access::Overwrite)],
            oneshot,
        )
    }

    fn download_lent<T: Element, H: Send + 'static>(
        &self,
        src: &Buffer<T>,
        lent: Lent<H>,
        finish: impl FnOnce(H) -> H + Send + 'static,
    ) -> Result<Completion<H>> {
        let checked = same_len(src.len(), lent.len::<T>()).and(src.raw.check_on(self.0.device()));
        checked.map_err(|error| self.refuse("download", error))?;
        let oneshot = Oneshot::empty();
        let transfer = Transfer {
            lent,
            oneshot: oneshot.clone(),
            finish,
        };
        let work = Work::Download(Download {
            src: src.raw.region,
            dst: transfer.on(self.0.device()),
        });
        self.enqueue(
            "download",
            work,
            &[(src.raw.place(), Access::Read)],
            oneshot,
        )
    }
}

/// Fails unless the two are equally long and do not overlap.
pub(crate) fn check_copy<T: Element>(src: &Buffer<T>, dst: &Buffer<T>) -> Result<()> {
    same_len(src.len(), dst.len())?;
    if !src.raw.overlaps(&dst.raw) {
        return Ok(());
    }
    let (src, dst) = (src.raw.region.range(), dst.raw.region.range());
    Err(Error::invalid(format!(
        "the source (bytes {src:?}) and the destination (bytes {dst:?}) overlap"
    )))
}

/// What to repeat in order to fill with an element of these `bytes`.
pub(crate) fn fill_pattern(bytes: &[u8]) -> SmallVec<[u8; 16]> {
    // Devices fill fastest with patterns of 1, 2 or 4 bytes, of which many values are repeats.
    let repeats = |&period: &usize| {
        bytes.len().is_multiple_of(period) && bytes[period..] == bytes[..bytes.len() - period]
    };
    let period = [1, 2, 4].into_iter().find(repeats).unwrap_or(bytes.len());
    SmallVec::from_slice(&bytes[..period])
}

fn same_len(src: usize, dst: usize) -> Result<()> {
    if src == dst {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the source has {src} elements, but the destination has {dst}"
    )))
}
