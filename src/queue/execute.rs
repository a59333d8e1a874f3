//! A worker's part outside the lock: handing operations to a lane, and settling retired ones.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::device::DeviceCore;
use super::machine::{Batch, Handover, Retired};
use super::op::{Body, Op, Work};
use super::progress::Progress;
use super::slot::Reply;
use super::transit;
use crate::backend::{Command, Lane};
use crate::threads::{caught, foreign};
use crate::types::error::{Error, ErrorKind, Result};

/// A slot is as large as its value, and a spare box counts against no limit.
const LARGEST_KEPT_SLOT: usize = 128;

/// Hands `ops` to the batch's lane, as far as the first failure or until the stream `is_stopped`.
/// Also gives the number of operations that an older mark was seen to cover.
pub(super) fn submit(
    batch: Batch,
    ops: &mut [Op],
    device: &DeviceCore,
    is_stopped: impl Fn() -> bool,
) -> (Handover, Option<u64>) {
    let Batch {
        mut lane,
        waits,
        needs_mark,
        oldest,
        ..
    } = batch;
    let mut handover = Handover::default();
    // The errors of waits and marks are fatal, so they reach every stream through the device.
    let fatal = |error| drop(device.lose(error));
    let _ = waits
        .iter()
        .try_for_each(|mark| lane.wait(&**mark))
        .map_err(fatal);
    for op in ops {
        if is_stopped() || handover.error.is_some() {
            break;
        }
        handover.begun += 1;
        let mut trace = op.trace.take();
        let mut submit = |lane: &mut dyn Lane| match op.work {
            // It makes room by itself, where that can help.
            Work::Native(_) => begin(op, lane, device),
            _ => device.making_room(|| begin(op, lane, device)),
        };
        let submitted = match &mut trace {
            None => submit(&mut *lane),
            Some(trace) => trace.around((device, &mut *lane), submit),
        };
        (op.trace, handover.error) = (trace, submitted.err());
    }
    let mut reached = None;
    // A lane with waits in it is busy, even if no operation follows them.
    if needs_mark || handover.error.is_some() || handover.begun == 0 {
        handover.mark = lane.mark().map_err(fatal).ok();
        reached = oldest.filter(|(_, mark)| mark.poll().map_err(fatal) == Ok(true));
    }
    handover.lane = Some(lane);
    (handover, reached.map(|(count, _)| count))
}

fn begin(op: &mut Body, lane: &mut dyn Lane, device: &DeviceCore) -> Result<()> {
    let timer = |error| device.failed("timer", error);
    let (action, command) = match &mut op.work {
        Work::Nothing | Work::Callback(_) | Work::AsyncCallback { .. } => return Ok(()),
        Work::Upload { dst, .. }
        | Work::Copy { dst, .. }
        | Work::Transit { dst, .. }
        | Work::Fill { dst, .. }
            if dst.len == 0 =>
        {
            return Ok(());
        }
        Work::Download { src, .. } if src.len == 0 => return Ok(()),
        Work::Native(native) => return native.run(lane, device),
        Work::StartTimer(cell) => {
            return lane.stamp().map(|now| drop(cell.set(now))).map_err(timer);
        }
        Work::StopTimer { end, .. } => {
            return lane.stamp().map(|now| *end = Some(now)).map_err(timer);
        }
        // SAFETY: the operation holds the graph's memory, and the machine has cleared its accesses.
        Work::Replay(replay) => return unsafe { replay.submit(lane, device) },
        Work::Transit { src, dst } => {
            let (from, to) = (&*op.holds[0], &*op.holds[1]);
            // SAFETY: the operation holds both regions, of equal length, and the machine has
            // cleared its accesses.
            let copied = unsafe { transit::copy((device, lane), (from, *src), (to, *dst)) };
            if from.device.is_lost() || to.device.is_lost() {
                op.abandon();
            }
            return copied;
        }
        Work::Launch {
            function,
            shape,
            args,
        } => {
            let command = Command::Launch {
                function: &**function,
                shape: *shape,
                args,
            };
            // SAFETY: as for the other commands below; the caller of `launch` vouches for the rest.
            return unsafe { lane.submit(command) }.map_err(|error| {
                device.failed(format_args!("launch of `{}`", function.info().name), error)
            });
        }
        Work::Upload {
            src,
            dst,
            pinned: true,
        } => (
            "upload",
            Command::PinnedUpload {
                src: src.bytes().cast(),
                dst: *dst,
            },
        ),
        Work::Download {
            src,
            dst,
            pinned: true,
        } => (
            "download",
            Command::PinnedDownload {
                src: *src,
                dst: dst.bytes().cast(),
            },
        ),
        Work::Upload { src, dst, .. } => {
            // SAFETY: the operation owns these bytes, and nothing else can reach them.
            let src = unsafe { &*src.bytes() };
            ("upload", Command::Upload { src, dst: *dst })
        }
        Work::Download { src, dst, .. } => {
            // SAFETY: likewise; and a destination's bytes are writable.
            let dst = unsafe { &mut *(dst.bytes() as *mut [MaybeUninit<u8>]) };
            ("download", Command::Download { src: *src, dst })
        }
        Work::Copy { src, dst } => (
            "copy",
            Command::Copy {
                src: *src,
                dst: *dst,
            },
        ),
        Work::Fill { pattern, dst } => ("fill", Command::Fill { pattern, dst: *dst }),
    };
    // SAFETY: the API has checked devices and lengths. The operation keeps its memory until a mark
    // behind it is reached, and the machine orders it against every conflicting access.
    let submitted = unsafe { lane.submit(command) }.map_err(|error| device.failed(action, error));
    if submitted.is_err() && op.bytes > 0 && device.is_lost() && device.backend.lends_host_data() {
        std::mem::forget(std::mem::replace(&mut op.work, Work::Nothing));
    }
    submitted
}

/// Lets go of what retired operations hold, then resolves their futures, in order.
pub(super) fn settle(retired: &mut Retired, stream: &Progress, device: &DeviceCore) {
    let first = stream.retired() - retired.ops.len() as u64;
    for (count, mut op) in (first + 1..).zip(retired.ops.drain(..)) {
        let failure = stream.failure_within(count);
        // Code of a user's may change the thread's CUDA context, which must then be bound again.
        let is_ours = !device.backend.is_host_memory()
            && device.simulation.is_none()
            && matches!(
                op.work,
                Work::Launch { .. } | Work::Copy { .. } | Work::Fill { .. }
            );
        let release = || {
            op.holds.clear();
            conclude(&mut op.work, failure.is_none(), device)
        };
        let outcome = match if is_ours {
            caught(release)
        } else {
            foreign(release)
        } {
            Ok(concluded) => concluded,
            Err(panic) => Err(Error::new(
                ErrorKind::Callback,
                format!("a destructor panicked: {panic}"),
            )),
        };
        let outcome = failure.map_or(outcome, Err);
        if let Some(trace) = op.trace.take() {
            trace.finish(outcome.as_ref().err(), device);
        }
        answer(&mut op.reply, outcome);
        if matches!(op.work, Work::Nothing) {
            op.recycle();
        }
    }
    for (inherits, reply) in retired.observers.drain(..) {
        let _ = foreign(move || reply.resolve(stream.failure_within(inherits).map_or(Ok(()), Err)));
    }
}

/// Resolves a future. Where it can, it leaves the slot in the operation's box, empty of all that is
/// the user's: the thread that allocates slots frees them far more cheaply.
fn answer(place: &mut Option<Arc<dyn Reply>>, outcome: Result<()>) {
    let Some(reply) = place else { return };
    // After a fault, the value in a slot may be one that is being leaked.
    let may_stay = outcome.is_ok() && size_of_val(&**reply) <= LARGEST_KEPT_SLOT;
    // To look at the state of a slot that is being spun on would cost one more transfer of its line.
    if may_stay && reply.is_plain() {
        reply.resolve(outcome);
    } else if may_stay && !reply.is_awaited() {
        reply.discard();
    } else {
        let _ = foreign(|| place.take().map(|reply| reply.resolve(outcome)));
    }
}

/// Drops `work`, after giving its value to its future if it has `succeeded`.
fn conclude(work: &mut Work, succeeded: bool, device: &DeviceCore) -> Result<()> {
    if !matches!(
        work,
        Work::Upload { .. } | Work::Download { .. } | Work::StopTimer { .. } | Work::Native(_)
    ) {
        *work = Work::Nothing;
        return Ok(());
    }
    match std::mem::replace(work, Work::Nothing) {
        Work::Upload { src: data, .. } | Work::Download { dst: data, .. } if succeeded => {
            // SAFETY: a download that succeeds has filled its destination.
            unsafe { data.deliver() }
        }
        Work::StopTimer {
            timer,
            end: Some(end),
            slot,
        } if succeeded => {
            if let Some(start) = timer.get() {
                slot.put(
                    end.since(&**start)
                        .map_err(|error| device.failed("timer", error))?,
                );
            }
        }
        _ => {}
    }
    Ok(())
}
