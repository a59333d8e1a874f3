//! The two readings of a device's clock that a timer takes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::backend::{NativeQueue, Timestamp};
use crate::runtime::device::DeviceCore;
use crate::runtime::oneshot::Oneshot;
use crate::types::error::Result;

/// Where a timer's first reading goes.
pub(crate) type TimerCell = OnceLock<Box<dyn Timestamp>>;

pub(crate) struct StartTimer(pub(crate) Arc<TimerCell>);

pub(crate) struct StopTimer {
    pub(crate) start: Arc<TimerCell>,
    pub(crate) end: Option<Box<dyn Timestamp>>,
    pub(crate) elapsed: Arc<Oneshot<Duration>>,
}

impl StartTimer {
    pub(super) fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        let now = device.attempt("timer", || queue.timestamp())?;
        drop(self.0.set(now));
        Ok(())
    }
}

impl StopTimer {
    pub(super) fn submit(
        &mut self,
        queue: &mut dyn NativeQueue,
        device: &DeviceCore,
    ) -> Result<()> {
        self.end = Some(device.attempt("timer", || queue.timestamp())?);
        Ok(())
    }

    pub(super) fn deliver(&mut self, device: &DeviceCore) -> Result<()> {
        if let Some((start, end)) = self.start.get().zip(self.end.as_ref()) {
            let elapsed = end.since(&**start);
            self.elapsed
                .put(elapsed.map_err(|error| device.failed("timer", error))?);
        }
        Ok(())
    }
}
