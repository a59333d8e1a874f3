//! The events of commands, as marks and as timer readings.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use opencl3::event::*;

use super::Handle;
use super::context::Context;
use super::status::Status;
use crate::backend::{Mark, Stamp, own};
use crate::types::error::Result;

/// How often a sleeper looks for itself, in case the driver has lost its callback to a fault.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// One reference to the event of a command. Its queue is flushed before anything waits for it.
pub(super) struct Event {
    context: &'static Context,
    pub(super) raw: Handle,
}

/// A thread that sleeps until a command ends.
struct Sleeper {
    thread: Thread,
    has_rung: AtomicBool,
}

extern "C" fn ring(_: cl_event, _: cl_int, sleeper: *mut c_void) {
    // SAFETY: `sleep` gave up this reference, and the driver calls once.
    let sleeper = unsafe { Arc::from_raw(sleeper.cast_const().cast::<Sleeper>()) };
    sleeper.has_rung.store(true, Ordering::Release);
    sleeper.thread.unpark();
}

impl Event {
    /// Takes over the reference that an enqueue call gave.
    pub(super) fn new(context: &'static Context, raw: cl_event) -> Self {
        Self {
            context,
            raw: Handle(raw),
        }
    }

    pub(super) fn has_ended(&self) -> Result<bool> {
        let status = get_event_info(self.raw.0, CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.fatal("clGetEventInfo")?.to_int() {
            failure @ ..0 => Err(failure).fatal("a command"),
            status => Ok(status == CL_COMPLETE),
        }
    }

    /// Whether a command that is queued now need not wait for it: it has failed, or what it wrote
    /// can be seen. A failure is left to the audit of its own device.
    pub(super) fn is_over(&self) -> bool {
        match self.has_ended() {
            Ok(false) => return false,
            Ok(true) => _ = wait_for_events(&[self.raw.0]),
            Err(_) => {}
        }
        true
    }

    /// Sleeps until the command has ended, if the driver takes a callback. `clWaitForEvents` alone
    /// would keep a core busy on some drivers.
    fn sleep(&self) -> Result<()> {
        let sleeper = Arc::new(Sleeper {
            thread: thread::current(),
            has_rung: AtomicBool::new(false),
        });
        let given = Arc::into_raw(sleeper.clone());
        if set_event_callback(self.raw.0, CL_COMPLETE, ring, given.cast_mut().cast()).is_err() {
            // SAFETY: the driver has not taken the reference.
            drop(unsafe { Arc::from_raw(given) });
            return Ok(());
        }
        let has_rung = || sleeper.has_rung.load(Ordering::Acquire);
        while !has_rung() {
            thread::park_timeout(LOOK_EVERY);
            // A driver may also stop at a command that it has terminated, and never get to ours.
            if !has_rung() && self.context.audit().and_then(|()| self.has_ended())? {
                break;
            }
        }
        Ok(())
    }

    /// Only this call promises that what the command wrote can be seen; its status does not. The
    /// audit's error comes first, since it names the cause.
    fn synchronize(&self) -> Result<()> {
        let waited = wait_for_events(&[self.raw.0]).fatal("clWaitForEvents");
        self.context.audit().and(waited)
    }

    fn end_time(&self) -> Result<u64> {
        let time = get_event_profiling_info(self.raw.0, CL_PROFILING_COMMAND_END);
        Ok(time.of("clGetEventProfilingInfo")?.to_ulong())
    }
}

impl Mark for Event {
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

impl Stamp for Event {
    fn since(&self, start: &dyn Stamp) -> Result<Duration> {
        let (start, end) = (own::<Self>(start).end_time()?, self.end_time()?);
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.context.discard_event(self.raw);
    }
}
