//! Recorded CUDA events, which serve as fences and as timestamps.

use std::time::Duration;

use cuda_c::stdout;
use cudarc::driver::sys::{CUevent, CUstream};

use super::context::{Context, Shared};
use super::driver::{self, Failure, code, cu};
use crate::backend::{Fence, Timestamp, own};
use crate::types::error::{Error, ErrorKind, Result};

/// An event that has been recorded, once. An unrecorded one would count as complete.
pub(super) struct Event {
    context: &'static Context,
    pub(super) raw: Shared<CUevent>,
    timed: bool,
    /// Whether a kernel before the event may have printed. A query leaves that output in the
    /// driver, so `poll` must then synchronise too.
    pub(super) flushes_output: bool,
}

/// Turns `failure` into `DeviceLost`, for a call without which we cannot learn that work has
/// finished.
pub(super) fn fatal(failure: Failure) -> Error {
    Error::from(failure).recast(ErrorKind::DeviceLost, failure.to_string())
}

impl Event {
    /// # Safety
    /// `stream` is a live stream of `context`, which is current.
    pub(super) unsafe fn record(
        context: &'static Context,
        stream: CUstream,
        timed: bool,
    ) -> Result<Self, Failure> {
        let event = Self {
            context,
            raw: context.take_event(timed)?,
            timed,
            flushes_output: false,
        };
        // SAFETY: the caller's promise; and the event is ours alone.
        unsafe { cu!(cuEventRecord(event.raw.0, stream))? };
        Ok(event)
    }
}

impl Fence for Event {
    fn poll(&self) -> Result<bool> {
        // SAFETY: the event lives as long as the process.
        let query = |()| unsafe { cu!(cuEventQuery(self.raw.0)) };
        match self.context.bind().and_then(query) {
            Ok(()) if self.flushes_output => self.wait().map(|()| true),
            Ok(()) => Ok(true),
            Err(failure) if failure.code() == code::NOT_READY => Ok(false),
            Err(failure) => Err(fatal(failure)),
        }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as the process.
        let sleep = |()| unsafe { driver::sleep_on(self.raw.0) };
        self.context.bind().and_then(sleep).map_err(fatal)?;
        if self.flushes_output {
            // The synchronise has made the driver hand what kernels printed to C's buffer.
            stdout::flush();
        }
        Ok(())
    }
}

impl Timestamp for Event {
    fn since(&self, start: &dyn Timestamp) -> Result<Duration> {
        let (start, elapsed_time) = (own::<Self>(start), self.context.driver.elapsed_time);
        let mut milliseconds = 0.0;
        self.context.bind()?;
        // SAFETY: both events live as long as the process, and the pointer is to a live value.
        driver::guarded("cuEventElapsedTime", || unsafe {
            elapsed_time(&mut milliseconds, start.raw.0, self.raw.0)
        })?;
        // Two readings within the clock's resolution can come out the wrong way round.
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Reuse is safe, because a stream that waits for the event keeps the recording that it saw.
        self.context.return_event(self.raw, self.timed);
    }
}
