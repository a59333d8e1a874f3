//! A copy that the stream's own device cannot make, because it does not reach one of the buffers.
//!
//! Another device makes it if one reaches both, and else it goes through the host. The submitter
//! sees it through to its end, so that a fault on either side is known before anything builds on
//! the result.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::bounce::Bounce;
use crate::backend::HostMemory::Pageable;
use crate::backend::{Command, Fence, NativeQueue, Route};
use crate::runtime::device::DeviceCore;
use crate::runtime::storage::Storage;
use crate::threads::{foreign, lock};
use crate::types::error::Result;
use crate::types::rows::Rows;

/// The piece in which bytes pass through the host. One is going to its destination while the next is
/// coming from the source.
const PIECE: usize = 2 << 20;

type Side<'a> = (&'a Storage, Rows);

/// The stream's own device and native queue, if the copy is an operation of a stream.
type Home<'a> = Option<(&'a DeviceCore, &'a mut dyn NativeQueue)>;

pub(crate) struct PeerCopy {
    pub(crate) src: (Arc<Storage>, Rows),
    pub(crate) dst: (Arc<Storage>, Rows),
}

impl PeerCopy {
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        device.making_room(|| unsafe { self.run_at(Some((device, &mut *queue))) })
    }

    /// Makes the copy outside any stream. Blocks until neither device touches the bytes any more.
    ///
    /// # Safety
    /// The two sides have one size, and are free of conflicting accesses for the whole call.
    pub(crate) unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_at(None) }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn run_at(&self, home: Home<'_>) -> Result<()> {
        let (src, dst) = ((&*self.src.0, self.src.1), (&*self.dst.0, self.dst.1));
        if dst.1.bytes() == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise; and `self` keeps the memory alive.
        let copied = unsafe { copy(home, src, dst) };
        if src.0.device.is_lost() || dst.0.device.is_lost() {
            self.abandon();
        }
        copied
    }

    pub(super) fn abandon(&self) {
        self.src.0.abandon();
        self.dst.0.abandon();
    }
}

/// Copies `src` to `dst`, and returns when neither device touches them any more.
///
/// # Safety
/// The rows are their devices', of one size that is not 0, and stay alive and free of
/// conflicting accesses for the whole call.
unsafe fn copy(mut home: Home<'_>, src: Side<'_>, dst: Side<'_>) -> Result<()> {
    // It is leaked unless both sides are known to be done with it.
    let mut bounce = ManuallyDrop::new(None);
    // SAFETY: the caller's promise, which lasts until both sides have been drained below.
    let sent = unsafe { send(&mut home, (src, dst), &mut bounce) };
    let drained =
        [&src.0.device, &dst.0.device].map(|device| device.wait_for(fence(&mut home, device)));
    if drained.iter().all(Result::is_ok) {
        *bounce = None;
    }
    let copied = drained.into_iter().fold(sent, Result::and);
    copied.and(src.0.device.check())
}

/// # Safety
/// As for [`copy`], until the queues of both sides have been drained. `bounce` must last as long.
unsafe fn send(
    home: &mut Home<'_>,
    ((source, src), (target, dst)): (Side<'_>, Side<'_>),
    bounce: &mut Option<Bounce>,
) -> Result<()> {
    let (from, to) = (&*source.device, &*target.device);
    from.check().and(to.check())?;
    let direct = [(from, target), (to, source)]
        .into_iter()
        .find(|(one, other)| other.is_reached_by(one))
        .map(|(one, _)| one);
    let in_one_step = (direct.map(|device| (device, Route::OnDevice)))
        .or((from.backend.is_host_memory()).then_some((to, Route::Upload(Pageable))))
        .or((to.backend.is_host_memory()).then_some((from, Route::Download(Pageable))));
    if let Some((device, route)) = in_one_step {
        let command = Command::copy(src, dst, route);
        // SAFETY: the caller's promise; and the device reaches both sides by that route.
        return on_queue(home, device, |queue| unsafe { queue.submit(command) });
    }
    suggest_peer_access(from, &target.device);
    let bounce = bounce.insert(Bounce::new(src.bytes().min(2 * PIECE), [from, to])?);
    // SAFETY: the caller's promise.
    unsafe { relay(home, (from, src), (to, dst), bounce) }
}

/// Passes the bytes through the two halves of `bounce` in turn.
///
/// # Safety
/// As for [`send`]. `bounce` has room for two pieces, or for all the bytes.
unsafe fn relay(
    home: &mut Home<'_>,
    (from, src): (&DeviceCore, Rows),
    (to, dst): (&DeviceCore, Rows),
    bounce: &mut Bounce,
) -> Result<()> {
    // The fence behind the last upload from each half.
    let mut uploads = [None, None];
    // No piece is larger than the first, so the second half has room for any that follows.
    let second_half = src.pieces(PIECE).next().map_or(0, Rows::bytes);
    for (index, (src, dst)) in src.pieces(PIECE).zip(dst.pieces(PIECE)).enumerate() {
        to.wait_for(Ok(uploads[index % 2].take()))?;
        // SAFETY: the half is within `bounce`. No device uses it now, and the download has filled it
        // before the upload is given it.
        unsafe {
            let half = index % 2 * second_half;
            on_queue(home, from, |queue| {
                queue.submit(bounce.download(from, src, half))
            })?;
            from.wait_for(fence(home, from))?;
            on_queue(home, to, |queue| queue.submit(bounce.upload(to, half, dst)))?;
        }
        uploads[index % 2] = fence(home, to).map_err(|error| to.lose(error))?;
    }
    Ok(())
}

/// Says, once for each pair, that a copy goes through the host and that no link has been tried.
fn suggest_peer_access(from: &DeviceCore, to: &Arc<DeviceCore>) {
    let is_untried = from.links.with(to, |link| {
        let is_first = !std::mem::replace(&mut link.has_detoured, true);
        is_first
            && link
                .verdict
                .try_lock()
                .is_ok_and(|verdict| verdict.is_none())
    });
    let is_alike = from.backend.description().kind == to.backend.description().kind;
    if is_untried && is_alike {
        let message =
            "a copy goes through the host; try `Platform::enable_peer_access`, which is faster";
        let _ = foreign(|| tracing::info!(%from, %to, "{message}"));
    }
}

fn fence(home: &mut Home<'_>, device: &DeviceCore) -> Result<Option<Arc<dyn Fence>>> {
    on_queue(home, device, |queue| queue.fence())
}

/// Runs `action` on the stream's queue if `device` is its own, and else on the device's guest queue.
fn on_queue<T>(
    home: &mut Home<'_>,
    device: &DeviceCore,
    action: impl FnOnce(&mut dyn NativeQueue) -> Result<T>,
) -> Result<T> {
    let result = match home {
        Some((own, queue)) if std::ptr::eq(*own, device) => action(*queue),
        _ => action(&mut **lock(&device.guest_queue)),
    };
    result.map_err(|error| device.failed("copy", error))
}
