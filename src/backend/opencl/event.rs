//! The events of commands, which serve as fences and as timestamps.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use opencl3::event::*;

use super::Handle;
use super::context::Context;
use super::exit::LaunchHold;
use super::status::Status;
use crate::backend::{Fence, Timestamp, own};
use crate::types::error::Result;

/// A sleeping thread checks its event again after the time that it has waited, divided by this.
/// That bounds what a late callback adds to a wait.
const PAUSE_DIVISOR: u32 = 8;

/// A shorter sleep would take as long, since Linux lets a timer be this late.
const MIN_PAUSE: Duration = Duration::from_micros(50);

/// A long wait costs 100 wake-ups a second, and ends sooner than with a callback that takes the
/// 20 ms which have been reported of NVIDIA's driver.
const MAX_PAUSE: Duration = Duration::from_millis(10);

/// One reference to the event of a command. Its queue is flushed before anything waits for it.
pub(super) struct Event {
    context: &'static Context,
    pub(super) raw: Handle,
    /// Keeps an exit waiting until the command runs.
    pub(super) hold: OnceLock<LaunchHold>,
}

extern "C" fn wake(_: cl_event, _: cl_int, thread: *mut c_void) {
    // SAFETY: `sleep` gave up this box, and the driver calls once.
    unsafe { Box::from_raw(thread.cast::<Thread>()) }.unpark();
}

impl Event {
    /// Takes over the reference that an enqueue call gave.
    pub(super) fn new(context: &'static Context, raw: cl_event) -> Self {
        Self {
            context,
            raw: Handle(raw),
            hold: OnceLock::new(),
        }
    }

    pub(super) fn has_ended(&self) -> Result<bool> {
        let status = get_event_info(self.raw.0, CL_EVENT_COMMAND_EXECUTION_STATUS);
        let status = status.fatal("clGetEventInfo")?.to_int();
        if let Some(hold) = self.hold.get().filter(|_| status <= CL_RUNNING) {
            hold.release();
        }
        match status {
            failure @ ..0 => Err(failure).fatal("a command"),
            status => Ok(status == CL_COMPLETE),
        }
    }

    /// Whether new commands need not wait for this one, because it has failed or its writes are
    /// visible. The audit of the command's own device reports a failure.
    pub(super) fn is_over(&self) -> bool {
        match self.has_ended() {
            Ok(false) => return false,
            Ok(true) => _ = wait_for_events(&[self.raw.0]),
            Err(_) => {}
        }
        true
    }

    /// Sleeps until the command has ended. On some drivers `clWaitForEvents` would spin.
    ///
    /// The driver's callback only cuts a pause short: it may be late, refused, or lost to a fault.
    fn sleep(&self) -> Result<()> {
        let start = Instant::now();
        let thread = Box::into_raw(Box::new(thread::current()));
        if set_event_callback(self.raw.0, CL_COMPLETE, wake, thread.cast()).is_err() {
            // SAFETY: the driver has not taken the box.
            drop(unsafe { Box::from_raw(thread) });
        }
        // The audit of `synchronize` names the cause of a failure.
        while matches!(self.has_ended(), Ok(false)) {
            // A driver may stop at a command that it has terminated, and never get to ours.
            self.context.audit()?;
            thread::park_timeout((start.elapsed() / PAUSE_DIVISOR).clamp(MIN_PAUSE, MAX_PAUSE));
        }
        Ok(())
    }

    /// Calls `clWaitForEvents`, which alone promises that the command's writes are visible. If the
    /// audit fails too, its error is returned, since that names the cause.
    fn synchronize(&self) -> Result<()> {
        let waited = wait_for_events(&[self.raw.0]).fatal("clWaitForEvents");
        self.context.audit().and(waited)
    }

    fn end_time(&self) -> Result<u64> {
        let time = get_event_profiling_info(self.raw.0, CL_PROFILING_COMMAND_END);
        Ok(time.of("clGetEventProfilingInfo")?.to_ulong())
    }
}

impl Fence for Event {
    fn poll(&self) -> Result<bool> {
        match self.has_ended() {
            Ok(true) => self.synchronize().map(|()| true),
            other => other,
        }
    }

    /// A CPU driver needs the core that a spin would take. With PoCL on two cores, a spin doubles
    /// the time of a round trip.
    fn is_worth_polling(&self) -> bool {
        !self.context.is_cpu
    }

    fn wait(&self) -> Result<()> {
        self.sleep().and_then(|()| self.synchronize())
    }
}

impl Timestamp for Event {
    fn since(&self, start: &dyn Timestamp) -> Result<Duration> {
        let (start, end) = (own::<Self>(start).end_time()?, self.end_time()?);
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Some(hold) = self.hold.get() {
            hold.release();
        }
        self.context.discard_event(self.raw);
    }
}
