//! The two readings of a device's clock that a timer takes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::kind::Kind;
use crate::backend::{NativeQueue, Timestamp};
use crate::runtime::device::DeviceCore;
use crate::runtime::oneshot::Oneshot;
use crate::scheduler::{Class, Header};
use crate::types::error::Result;
use crate::types::signature::KernelInfo;

/// Where a timer's first reading goes.
pub(crate) type TimerCell = OnceLock<Box<dyn Timestamp>>;

pub(crate) struct StartTimer(pub(crate) Arc<TimerCell>);

pub(crate) struct StopTimer {
    pub(crate) start: Arc<TimerCell>,
    pub(crate) end: Option<Box<dyn Timestamp>>,
    pub(crate) elapsed: Arc<Oneshot<Duration>>,
}

impl Kind for StartTimer {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        Header::new(Class::Command, None, 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        let now = device.attempt("timer", || queue.timestamp())?;
        drop(self.0.set(now));
        Ok(())
    }

    fn deliver(&mut self, _: &DeviceCore) -> Result<()> {
        Ok(())
    }

    fn abandon(&self) {}
}

impl Kind for StopTimer {
    const OWNS_USER_VALUES: bool = false;

    fn header(&self) -> Header {
        Header::new(Class::Command, None, 0)
    }

    fn kernels(&self) -> impl Iterator<Item = &KernelInfo> {
        std::iter::empty()
    }

    unsafe fn submit(&mut self, queue: &mut dyn NativeQueue, device: &DeviceCore) -> Result<()> {
        self.end = Some(device.attempt("timer", || queue.timestamp())?);
        Ok(())
    }

    fn deliver(&mut self, device: &DeviceCore) -> Result<()> {
        if let Some((start, end)) = self.start.get().zip(self.end.as_ref()) {
            let elapsed = end.since(&**start);
            self.elapsed
                .put(elapsed.map_err(|error| device.failed("timer", error))?);
        }
        Ok(())
    }

    fn abandon(&self) {}
}
