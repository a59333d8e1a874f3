//! Code from outside the backends that queues work on a lane's native queue.

use std::any::Any;
use std::sync::{Arc, Mutex};

use super::callback;
use super::device::DeviceCore;
use super::progress::StreamKey;
use super::slot::Slot;
use crate::backend::Lane;
use crate::threads::lock;
use crate::types::error::Result;

type Code = Box<dyn FnOnce(&dyn Any, &Kept) -> Result<()> + Send>;

/// Values that an operation holds until it retires, however it ends.
#[derive(Clone, Default)]
pub(crate) struct Kept(Arc<Mutex<Vec<Box<dyn Send>>>>);

impl Kept {
    pub(crate) fn push(&self, value: impl Send + 'static) {
        lock(&self.0).push(Box::new(value));
    }
}

pub(crate) struct Native {
    stream: StreamKey,
    /// Taken when it runs.
    code: Option<Code>,
    /// What the code's work may use, the slot with its value included.
    kept: Kept,
}

impl Native {
    pub(super) fn new<T: Send + 'static>(
        stream: StreamKey,
        slot: &Arc<Slot<T>>,
        code: impl FnOnce(&dyn Any, &Kept) -> Result<T> + Send + 'static,
    ) -> Self {
        let (answer, kept) = (slot.clone(), Kept::default());
        kept.push(slot.clone());
        Self {
            stream,
            code: Some(Box::new(move |queue, kept| {
                code(queue, kept).map(|value| answer.put(value))
            })),
            kept,
        }
    }

    /// After an error, part of the code's work may be queued.
    pub(super) fn run(&mut self, lane: &mut dyn Lane, device: &DeviceCore) -> Result<()> {
        // The code has one run, so only an error from before it is worth making room for.
        device.making_room(|| {
            let mut outcome = None;
            let lent = lane.lend(&mut |queue| {
                if let Some(code) = self.code.take() {
                    // As number 0 it may await nothing of its stream: earlier work may have no mark
                    // yet, and this worker is the one that would record it.
                    let code = || code(queue, &self.kept);
                    outcome = Some(callback::run((self.stream, 0), device, code).flatten());
                }
            });
            // Only the lane's errors can lose the device. The code's may be about another.
            let lent = lent.map_err(|error| device.failed("native work", error));
            match outcome {
                Some(outcome) => Ok(outcome.and(lent)),
                None => lent.map(Ok),
            }
        })?
    }

    /// Leaks what it keeps, because a faulted driver might still touch what that owns.
    pub(super) fn abandon(&self) {
        std::mem::forget(self.kept.clone());
    }
}
