//! Code from outside the backends that queues work on a lane's native queue.

use std::any::Any;
use std::sync::Arc;

use super::callback;
use super::device::DeviceCore;
use super::progress::StreamKey;
use super::slot::Slot;
use crate::backend::Lane;
use crate::types::error::Result;

type Code = Box<dyn FnOnce(&dyn Any) -> Result<()> + Send>;

pub(crate) struct Native {
    stream: StreamKey,
    /// Taken when it runs. After that, `outcome` answers any attempt to run it again.
    code: Option<Code>,
    outcome: Result<()>,
    /// Holds the code's value, which the work that it queued may use.
    slot: Arc<dyn Send + Sync>,
}

impl Native {
    pub(super) fn new<T: Send + 'static>(
        stream: StreamKey,
        slot: &Arc<Slot<T>>,
        code: impl FnOnce(&dyn Any) -> Result<T> + Send + 'static,
    ) -> Self {
        let answer = slot.clone();
        Self {
            stream,
            code: Some(Box::new(move |queue| {
                code(queue).map(|value| answer.put(value))
            })),
            outcome: Ok(()),
            slot: slot.clone(),
        }
    }

    /// After an error, part of the code's work may be queued.
    pub(super) fn run(&mut self, lane: &mut dyn Lane, device: &DeviceCore) -> Result<()> {
        if self.code.is_none() {
            return self.outcome.clone();
        }
        let lent = lane.lend(&mut |queue| {
            if let Some(code) = self.code.take() {
                // As number 0 it may await nothing of its stream: earlier work may have no mark
                // yet, and this worker is the one that would record it.
                self.outcome = callback::run((self.stream, 0), device, || code(queue)).flatten();
            }
        });
        // Only the lane's errors can lose the device. The code's may be about another.
        let lent = lent.map_err(|error| device.failed("native work", error));
        if self.code.is_some() {
            return lent;
        }
        self.outcome = self.outcome.clone().and(lent);
        self.outcome.clone()
    }

    /// Leaks the code's value, because a faulted driver might still touch what it owns.
    pub(super) fn abandon(&self) {
        std::mem::forget(self.slot.clone());
    }
}
