//! A thread's context and capture mode, which the model shares with the strict driver.

use cuda_sim::MAX_DEVICES;
use cuda_sim::code::Code;

use super::{Call, costs};
use crate::call::ThreadState;
use crate::ffi::Out;
use crate::state::{Handle, State};

/// The device of this thread's context, or device 0 if it has none.
pub(super) fn current_device() -> usize {
    let context = ThreadState::get().context;
    let device = (0..MAX_DEVICES).find(|device| State::context_of(*device) == context);
    device.unwrap_or(0)
}

impl Call {
    pub(crate) fn set_context(self, context: Handle) -> Code {
        ThreadState::update(|thread| thread.context = context);
        self.charge(costs::THREAD_STATE)
    }

    pub(crate) fn get_context(self, context: Out<Handle>) -> Code {
        context.set(ThreadState::get().context);
        self.charge(costs::THREAD_STATE)
    }

    pub(crate) fn exchange_capture_mode(self, mode: Out<u32>) -> Code {
        let wanted = mode.get(0);
        ThreadState::update(|thread| mode.set(std::mem::replace(&mut thread.capture_mode, wanted)));
        self.charge(costs::THREAD_STATE)
    }

    /// No stream of the model ever captures.
    pub(crate) fn capture_status(self, status: Out<u32>) -> Code {
        status.set(0);
        self.charge(costs::THREAD_STATE)
    }
}
