//! The driver's calls for a copy, and the descriptions of one that they and graphs take.

use std::ptr::null_mut;

use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::{CUDA_MEMCPY3D, CUstream};

use super::driver::{Failure, cu};
use crate::backend::Route;
use crate::types::rows::Rows;

/// The driver refuses a pitch of 2 GiB or more.
const MAX_PITCH: usize = 1 << 30;

/// Queues a copy, and gives the driver any host memory as it is.
///
/// # Safety
/// `stream` is a live stream of the current context, and the copy keeps the promises of
/// [`NativeQueue::submit`](crate::backend::NativeQueue::submit).
pub(super) unsafe fn queue(
    stream: CUstream,
    (src, dst): (Rows, Rows),
    route: Route,
) -> Result<(), Failure> {
    let (from, to, len) = (src.address(), dst.address(), dst.bytes());
    // SAFETY: the caller's promise. The driver copies each description before it returns.
    unsafe {
        if src.stride().or(dst.stride()).is_some() {
            // `cuMemcpy2DAsync` may refuse a pitch that `cuMemAllocPitch` has not chosen.
            return descriptions((src, dst), route)
                .try_for_each(|copy| cu!(cuMemcpy3DAsync_v2(&copy, stream)));
        }
        match route {
            Route::OnDevice => cu!(cuMemcpyDtoDAsync_v2(to, from, len, stream)),
            Route::Upload(_) => cu!(cuMemcpyHtoDAsync_v2(to, from as _, len, stream)),
            Route::Download(_) => cu!(cuMemcpyDtoHAsync_v2(to as _, from, len, stream)),
        }
    }
}

/// Describes a copy. That takes one description, unless a pitch is too large for the driver.
pub(super) fn descriptions(
    (src, dst): (Rows, Rows),
    route: Route,
) -> impl Iterator<Item = CUDA_MEMCPY3D> {
    let limit = match src.pitch.max(dst.pitch) <= MAX_PITCH {
        true => usize::MAX,
        false => dst.width.min(MAX_PITCH),
    };
    let side = |rows: Rows, is_on_host: bool| {
        let pitch = if rows.count > 1 {
            rows.pitch
        } else {
            rows.width
        };
        match is_on_host {
            true => (CU_MEMORYTYPE_HOST, rows.address() as *mut _, 0, pitch),
            false => (CU_MEMORYTYPE_DEVICE, null_mut(), rows.address(), pitch),
        }
    };
    let pieces = src.pieces(limit).zip(dst.pieces(limit));
    pieces.map(move |(src, dst)| {
        let from = side(src, matches!(route, Route::Upload(_)));
        let to = side(dst, matches!(route, Route::Download(_)));
        CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from.0,
            srcHost: from.1,
            srcDevice: from.2,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: from.3,
            srcHeight: src.count,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to.0,
            dstHost: to.1,
            dstDevice: to.2,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: to.3,
            dstHeight: dst.count,
            WidthInBytes: dst.width,
            Height: dst.count,
            Depth: 1,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    /// The source, destination, width, height and source pitch of each description.
    fn described(width: usize, count: usize, pitch: usize) -> Vec<[usize; 5]> {
        let at = |block| Rows {
            block,
            offset: 8,
            width,
            count,
            pitch,
        };
        let copies = descriptions((at(0), at(16 << 30)), Route::OnDevice);
        Vec::from_iter(copies.map(|it| {
            let (from, to) = (it.srcDevice as usize, it.dstDevice as usize - 16 * GIB);
            [from, to, it.WidthInBytes, it.Height, it.srcPitch]
        }))
    }

    #[test]
    fn copy_is_split_only_beyond_the_widest_pitch_and_with_no_gap() {
        assert_eq!(described(5, 3, GIB), [[8, 8, 5, 3, GIB]]);
        let far = 2 * GIB + 8;
        assert_eq!(
            described(5, 2, 2 * GIB),
            [[8, 8, 5, 1, 5], [far, far, 5, 1, 5]]
        );
        assert_eq!(
            described(2 * GIB + 5, 1, 2 * GIB + 5),
            [
                [8, 8, GIB, 1, GIB],
                [GIB + 8, GIB + 8, GIB, 1, GIB],
                [far, far, 5, 1, 5]
            ]
        );
    }
}
