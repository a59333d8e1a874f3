//! Giving a batch to its native queue.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::device::DeviceCore;
use super::fence::Queue;
use super::op::{Op, Runtime};
use super::ops::Work;
use crate::backend::NativeQueue;
use crate::scheduler::{Batch, Fencing, Schedulable};
use crate::threads::caught;
use crate::types::config::WaitPolicy;
use crate::types::error::Result;

/// Submits the operations of `batch`, as far as the first failure or until the stream `is_stopped`.
/// Where each runs as it is submitted, `begun` tells others which one that is.
pub(super) fn submit(
    batch: &mut Batch<Runtime>,
    (device, policy): (&DeviceCore, WaitPolicy),
    (is_stopped, begun): (impl Fn() -> bool, &AtomicUsize),
) {
    batch.ops.iter().for_each(|op| op.prefetch_holds());
    if let Err(panic) = caught(|| run(batch, (device, policy), (is_stopped, begun))) {
        device.lose(device.panicked(panic));
        let begun = &mut batch.ops[..batch.outcome.begun];
        begun.iter_mut().for_each(|op| op.leak());
    }
}

fn run(
    batch: &mut Batch<Runtime>,
    (device, policy): (&DeviceCore, WaitPolicy),
    (is_stopped, begun): (impl Fn() -> bool, &AtomicUsize),
) {
    let (waits, oldest) = (std::mem::take(&mut batch.waits), batch.oldest.take());
    let outcome = &mut batch.outcome;
    let queue = (batch.queue).get_or_insert_with(|| Queue::new(device.backend.native_queue()));
    if let Some(priority) = batch.priority {
        queue.native.prepare(priority, policy);
    }
    // The errors of fences are fatal, so they reach every stream through the device.
    let fatal = |error| drop(device.lose(error));
    let waited = waits
        .iter()
        .try_for_each(|other| queue.native.wait(&*other.fence));
    waited.unwrap_or_else(fatal);
    let (is_synchronous, has_several) = (device.backend.is_synchronous(), batch.ops.len() > 1);
    for op in &mut batch.ops {
        if is_stopped() || outcome.error.is_some() {
            break;
        }
        if is_synchronous && has_several {
            begun.store(outcome.begun, Relaxed);
        }
        outcome.begun += 1;
        outcome.error = submit_one(op, &mut *queue.native, device).err();
        if !is_synchronous {
            queue.note(op.work.traits());
        }
    }
    // A queue with waits in it is busy, even if no operation follows them.
    if batch.needs_fence || outcome.error.is_some() || outcome.begun == 0 {
        match queue.fence() {
            Ok(fence) => outcome.fencing = fence.map_or(Fencing::Finished, Fencing::Fenced),
            Err(error) => fatal(error),
        }
        if let Some((count, oldest)) = &oldest {
            outcome.reached = (oldest.fence.poll().map_err(fatal) == Ok(true)).then_some(*count);
        }
    }
}

fn submit_one(op: &mut Op, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
    op.peer_fault().map_or(Ok(()), Err)?;
    if op.header.uses_peer || device.has_quarantine.load(Relaxed) {
        op.check_quarantine()?;
    }
    let op = &mut **op;
    // SAFETY: the API has checked the work against this device. The operation holds its memory until
    // a fence behind it is reached, and the scheduler has ordered it against every conflicting access.
    let submit =
        |work: &mut Work, queue: &mut dyn NativeQueue| unsafe { work.submit(queue, device) };
    match &mut op.trace {
        None => submit(&mut op.work, queue),
        Some(trace) => trace.around(&mut op.work, (device, queue), submit),
    }
}
