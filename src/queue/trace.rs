//! Following one operation for a `tracing` subscriber or a journal.
//!
//! An operation has a [`Trace`] only while one of those wants it, so that the others pay for two
//! atomic loads and no more.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Span};

use super::device::DeviceCore;
use super::op::Work;
use super::stream::StreamCore;
use crate::backend::{Lane, Stamp};
use crate::threads::{foreign, lock};
use crate::types::error::{Error, Result};
use crate::types::operation::{Operation, OperationKind};

/// CUDA gives intervals as `f32` milliseconds, which over this long are still good to 0.1 µs.
const ANCHOR_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Trace {
    span: Span,
    /// Until the operation is settled, its start and end are those that the host has seen.
    record: Operation,
    has_begun: bool,
    start: Option<Box<dyn Stamp>>,
    end: Option<Box<dyn Stamp>>,
}

impl Trace {
    /// A trace of `work`, which is about to be queued, if anyone wants one.
    #[inline]
    pub(super) fn of(work: &Work, stream: &StreamCore) -> Option<Box<Self>> {
        if LevelFilter::current() < LevelFilter::DEBUG && !stream.device.journals.any() {
            return None;
        }
        Self::new(work, stream)
    }

    #[cold]
    fn new(work: &Work, stream: &StreamCore) -> Option<Box<Self>> {
        let (kind, bytes) = work.summary()?;
        let device = &*stream.device;
        let label = match stream.id {
            0 => Some("allocation".into()),
            _ => stream.config.label.clone(),
        };
        let kernel = match work {
            Work::Launch { function, .. } => Some(function.info().name.as_str()),
            _ => None,
        };
        // A span's name must be a constant.
        macro_rules! span {
            ($($kind:ident $name:literal)*) => {
                match kind {
                    $(OperationKind::$kind => tracing::debug_span!(
                        target: "stream_executor",
                        $name,
                        %device,
                        stream = stream.id,
                        stream_label = label.as_deref(),
                        kernel,
                        bytes = (bytes > 0).then_some(bytes),
                        queue_wait_ns = Empty,
                        device_time_ns = Empty,
                        error = Empty,
                    ),)*
                }
            };
        }
        let span = span! {
            Launch "launch" Upload "upload" Download "download" Copy "copy" Fill "fill"
            Callback "callback" Replay "replay" Native "native"
        };
        if span.is_disabled() && !device.journals.any() {
            return None;
        }
        let (description, now) = (device.backend.description(), device.now());
        Some(Box::new(Self {
            span,
            record: Operation {
                kind,
                kernel: kernel.map(Box::from),
                bytes,
                device: (description.kind, description.ordinal),
                stream: stream.id,
                stream_label: label,
                queued: now,
                start: now,
                end: now,
                failure: None,
            },
            has_begun: false,
            start: None,
            end: None,
        }))
    }

    /// The operation is about to be handed over, or called.
    ///
    /// A callback does not run within its span. One that queues its successor would make a chain of
    /// spans without end, which a subscriber keeps whole and closes recursively.
    pub(super) fn begin(&mut self, device: &DeviceCore) {
        self.has_begun = true;
        self.record.start = device.now();
    }

    /// Has `submit` give the operation to `lane`, between two readings of the device's clock. A
    /// reading that fails, short of a fault, is done without.
    pub(super) fn around(
        &mut self,
        (device, lane): (&DeviceCore, &mut dyn Lane),
        submit: impl FnOnce(&mut dyn Lane) -> Result<()>,
    ) -> Result<()> {
        let stamp = |lane: &mut dyn Lane| {
            let stamp = lane.stamp();
            stamp.map_err(|error| device.failed("timer", error)).ok()
        };
        self.begin(device);
        self.start = stamp(lane);
        device.check()?;
        submit(lane)?;
        self.end = stamp(lane);
        Ok(())
    }

    /// Reports the operation, which has retired, and closes its span.
    pub(super) fn finish(self, failure: Option<&Error>, device: &DeviceCore) {
        let Self {
            span,
            mut record,
            has_begun,
            start,
            end,
        } = self;
        record.failure = failure.map(Error::kind);
        record.end = device.now().max(record.start);
        if !has_begun {
            record.start = record.end;
        } else if let (Some(start), Some(end), None) = (start, end, failure) {
            let seen = (record.start, record.end);
            match device.dial.place(start.into(), &*end, seen) {
                Ok(placed) => (record.start, record.end) = placed,
                Err(error) => drop(device.failed("timer", error)),
            }
        }
        if has_begun {
            device.journals.add(&record);
        }

        let Some(dispatch) = span.with_subscriber(|(_, dispatch)| Dispatch::clone(dispatch)) else {
            return;
        };
        let nanos = |from, to: Duration| to.saturating_sub(from).as_nanos() as u64;
        let close = move || {
            span.record("queue_wait_ns", nanos(record.queued, record.start));
            if has_begun {
                span.record("device_time_ns", nanos(record.start, record.end));
            }
            span.record("error", failure.map(display));
        };
        // A subscriber closes a span's parent through the thread's default, which may be another.
        let _ = foreign(|| tracing::dispatcher::with_default(&dispatch, close));
    }
}

/// Places readings of a device's clock, which has no known zero, on the host's.
///
/// It makes no call that waits for the device. Instead it keeps one reading with a guess at its
/// time, and corrects the guess whenever that would put an operation outside the interval in which
/// the host knows it to have run.
#[derive(Default)]
pub(super) struct Dial(Mutex<Option<(Arc<dyn Stamp>, Duration)>>);

impl Dial {
    /// The times of `start` and `end`, which are no earlier than `begun` and no later than `seen`.
    fn place(
        &self,
        start: Arc<dyn Stamp>,
        end: &dyn Stamp,
        (begun, seen): (Duration, Duration),
    ) -> Result<(Duration, Duration)> {
        let length = end.since(&*start)?;
        let anchor = lock(&self.0).clone();
        let (guess, is_old) = match anchor {
            None => (begun, true),
            Some((stamp, time)) => match start.since(&*stamp)? {
                Duration::ZERO => (time.saturating_sub(stamp.since(&*start)?), false),
                later => (time + later, later > ANCHOR_LIFE),
            },
        };
        let time = guess.min(seen.saturating_sub(length)).max(begun);
        if is_old || time != guess {
            let replaced = lock(&self.0).replace((start, time));
            drop(replaced);
        }
        Ok((time, time + length))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_late_first_start_is_corrected_and_intervals_stay_exact() {
        let (dial, zero) = (Dial::default(), Instant::now());
        let ms = Duration::from_millis;
        let place = |start, end, begun, seen| {
            let (start, end) = (Arc::new(zero + ms(start)), zero + ms(end));
            dial.place(start, &end, (ms(begun), ms(seen))).unwrap()
        };
        // The device's clock is 1,000 ms ahead, and the first operation waits 5 ms on the device.
        assert_eq!(place(1015, 1020, 10, 21), (ms(10), ms(15)));
        assert_eq!(place(1030, 1032, 30, 33), (ms(30), ms(32)));
        assert_eq!(place(1050, 1057, 40, 60), (ms(50), ms(57)));
        // One that began before the reading that is kept.
        assert_eq!(place(1025, 1070, 22, 75), (ms(25), ms(70)));
    }
}
