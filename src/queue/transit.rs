//! Copies that involve a device other than the stream's own.
//!
//! The worker sees such a copy through to its end, so that a fault on either side is known before
//! anything builds on the result. It goes directly where peer access is enabled, and else through
//! the host.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use super::device::DeviceCore;
use super::storage::Storage;
use crate::backend::{Command, Lane, Mark, leak_if_lost};
use crate::threads::lock;
use crate::types::error::Result;
use crate::types::region::Region;

/// The piece in which bytes pass through the host. An upload returns once it is staged, so one
/// piece is going to its destination while the next is coming from the source.
const PIECE: usize = 2 << 20;

type Side<'a> = (&'a Storage, Region);

/// The stream's own device and lane.
type Home<'a> = (&'a DeviceCore, &'a mut dyn Lane);

/// Copies `src` to `dst`, and returns when neither device touches them any more.
///
/// # Safety
/// The regions are their devices', of one length that is not 0, and stay alive and free of
/// conflicting accesses for the whole call.
pub(super) unsafe fn copy(mut home: Home<'_>, src: Side<'_>, dst: Side<'_>) -> Result<()> {
    // SAFETY: the caller's promise, which lasts until both sides have been drained below.
    let sent = unsafe { send(&mut home, src, dst) };
    let drained = [&src.0.device, &dst.0.device].map(|device| {
        let mark = on_lane(&mut home, device, |lane| lane.mark());
        finish(device, mark)
    });
    drained
        .into_iter()
        .fold(sent, Result::and)
        .and(src.0.device.check())
}

/// Waits for a lane's new mark, and checks that its device is not lost.
pub(super) fn finish(device: &DeviceCore, mark: Result<Option<Arc<dyn Mark>>>) -> Result<()> {
    let waited = mark.and_then(|mark| mark.map_or(Ok(()), |mark| mark.wait()));
    waited
        .map_err(|error| device.lose(error))
        .and(device.check())
}

/// # Safety
/// As for [`copy`], until the lanes of both sides have been drained.
unsafe fn send(
    home: &mut Home<'_>,
    (source, src): Side<'_>,
    (target, dst): Side<'_>,
) -> Result<()> {
    let (from, to) = (&*source.device, &*target.device);
    from.check().and(to.check())?;
    // Either side can copy directly if it reaches the other; the stream's own lane is the better.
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
        on_lane(home, device, |lane| unsafe { lane.submit(command) })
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
        on_lane(home, from, |lane| unsafe {
            lane.submit(Command::Download { src, dst: piece })
        })?;
        // SAFETY: likewise; and the download has filled the piece.
        on_lane(home, to, |lane| unsafe {
            lane.submit(Command::Upload {
                src: piece.assume_init_ref(),
                dst,
            })
        })
    });
    passed.inspect_err(|error| leak_if_lost(error, bounce))
}

/// Runs `action` on the stream's lane if `device` is its own, and else on the device's guest lane.
fn on_lane<T>(
    home: &mut Home<'_>,
    device: &DeviceCore,
    action: impl FnOnce(&mut dyn Lane) -> Result<T>,
) -> Result<T> {
    let result = match std::ptr::eq(home.0, device) {
        true => action(home.1),
        false => action(&mut **lock(&device.guest_lane)),
    };
    result.map_err(|error| device.failed("copy", error))
}
