//! Code from outside the backends that queues work on a native queue.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::backend::NativeQueue;
use crate::runtime::callback_scope;
use crate::runtime::device::DeviceCore;
use crate::runtime::oneshot::Oneshot;
use crate::scheduler::Address;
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
    stream: Address,
    /// Taken when it runs.
    code: Option<Code>,
    /// What the code's work may use, the oneshot with its value included.
    kept: Kept,
}

impl Native {
    /// Work for `stream` that runs `code` with the backend's own queue, and gives the value to `oneshot`.
    pub(crate) fn new<T: Send + 'static>(
        stream: Address,
        oneshot: &Arc<Oneshot<T>>,
        code: impl FnOnce(&dyn Any, &Kept) -> Result<T> + Send + 'static,
    ) -> Self {
        let (answer, kept) = (oneshot.clone(), Kept::default());
        kept.push(oneshot.clone());
        let code: Code =
            Box::new(move |queue, kept| code(queue, kept).map(|value| answer.put(value)));
        Self {
            stream,
            code: Some(code),
            kept,
        }
    }

    pub(super) fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        // The code has one run, so only an error from before it is worth making room for.
        device.making_room(|| {
            let mut outcome = None;
            let lent = queue.lend(&mut |queue| {
                if let Some(code) = self.code.take() {
                    // As number 0 it may await nothing of its stream: earlier work may have no fence
                    // yet, and this thread is the one that would record it.
                    let code = || code(queue, &self.kept);
                    outcome = Some(callback_scope::run((self.stream, 0), device, code).flatten());
                }
            });
            // Only the queue's errors can lose the device. The code's may be about another.
            let lent = lent.map_err(|error| device.failed("native work", error));
            match outcome {
                Some(outcome) => Ok(outcome.and(lent)),
                None => lent.map(Ok),
            }
        })?
    }

    pub(super) fn abandon(&self) {
        std::mem::forget(self.kept.clone());
    }
}
