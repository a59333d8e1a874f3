//! A copy that involves a device other than the stream's own.
//!
//! The submitter sees such a copy through to its end, so that a fault on either side is known before
//! anything builds on the result. It goes directly where peer access is enabled, and else through
//! the host.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use crate::backend::{Command, NativeQueue, leak_if_lost};
use crate::runtime::device::DeviceCore;
use crate::runtime::storage::Storage;
use crate::threads::lock;
use crate::types::error::Result;
use crate::types::region::Region;

/// The piece in which bytes pass through the host. An upload returns once it is staged, so one
/// piece is going to its destination while the next is coming from the source.
const PIECE: usize = 2 << 20;

type Side<'a> = (&'a Storage, Region);

/// The stream's own device and native queue.
type Home<'a> = (&'a DeviceCore, &'a mut dyn NativeQueue);

pub(crate) struct PeerCopy {
    pub(crate) src: (Arc<Storage>, Region),
    pub(crate) dst: (Arc<Storage>, Region),
}

impl PeerCopy {
    /// # Safety
    /// As for [`Work::submit`](super::Work::submit).
    pub(super) unsafe fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let (src, dst) = ((&*self.src.0, self.src.1), (&*self.dst.0, self.dst.1));
        if dst.1.len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let copied = device.making_room(|| unsafe { copy((device, &mut *queue), src, dst) });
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
/// The regions are their devices', of one length that is not 0, and stay alive and free of
/// conflicting accesses for the whole call.
unsafe fn copy(mut home: Home<'_>, src: Side<'_>, dst: Side<'_>) -> Result<()> {
    // SAFETY: the caller's promise, which lasts until both sides have been drained below.
    let sent = unsafe { send(&mut home, src, dst) };
    let drained = [&src.0.device, &dst.0.device]
        .map(|device| device.wait_for(on_queue(&mut home, device, |queue| queue.fence())));
    let copied = drained.into_iter().fold(sent, Result::and);
    copied.and(src.0.device.check())
}

/// # Safety
/// As for [`copy`], until the queues of both sides have been drained.
unsafe fn send(
    home: &mut Home<'_>,
    (source, src): Side<'_>,
    (target, dst): Side<'_>,
) -> Result<()> {
    let (from, to) = (&*source.device, &*target.device);
    from.check().and(to.check())?;
    // Either side can copy directly if it reaches the other; the stream's own queue is the better.
    let sides = if std::ptr::eq(home.0, to) {
        [(to, source), (from, target)]
    } else {
        [(from, target), (to, source)]
    };
    let direct = sides
        .into_iter()
        .find(|(one, other)| other.is_reached_by(one))
        .map(|(one, _)| one);
    let mut submit = |device, command| {
        // SAFETY: each command below goes to a device that reaches its regions, with matching lengths.
        on_queue(home, device, |queue| unsafe { queue.submit(command) })
    };
    if let Some(device) = direct {
        return submit(device, Command::Copy { src, dst });
    }
    if from.backend.is_host_memory() {
        // SAFETY: the region is host memory that nothing writes meanwhile.
        let src = unsafe { slice::from_raw_parts(src.address() as *const u8, src.len) };
        return submit(to, Command::Upload { src, dst });
    }
    if to.backend.is_host_memory() {
        // SAFETY: the region is host memory that nothing else touches meanwhile.
        let dst =
            unsafe { slice::from_raw_parts_mut(dst.address() as *mut MaybeUninit<u8>, dst.len) };
        return submit(from, Command::Download { src, dst });
    }
    let mut bounce = Box::new_uninit_slice(PIECE.min(src.len));
    let passed = (0..src.len).step_by(PIECE).try_for_each(|start| {
        let (src, dst) = (src.part(start, PIECE), dst.part(start, PIECE));
        let piece = &mut bounce[..src.len];
        // SAFETY: as for `submit` above.
        on_queue(home, from, |queue| unsafe {
            queue.submit(Command::Download { src, dst: piece })
        })?;
        // SAFETY: likewise; and the download has filled the piece.
        on_queue(home, to, |queue| unsafe {
            queue.submit(Command::Upload {
                src: piece.assume_init_ref(),
                dst,
            })
        })
    });
    passed.inspect_err(|error| leak_if_lost(error, bounce))
}

/// Runs `action` on the stream's queue if `device` is its own, and else on the device's guest queue.
fn on_queue<T>(
    home: &mut Home<'_>,
    device: &DeviceCore,
    action: impl FnOnce(&mut dyn NativeQueue) -> Result<T>,
) -> Result<T> {
    let result = match std::ptr::eq(home.0, device) {
        true => action(home.1),
        false => action(&mut **lock(&device.guest_queue)),
    };
    result.map_err(|error| device.failed("copy", error))
}
