//! Following one operation for a `tracing` subscriber, a journal or a profiler.
//!
//! An operation has a [`Trace`] only while one of those wants it, so that the others pay for a few
//! loads and no more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Span};

use super::device::DeviceCore;
use super::ops::{NodeEnd, Replay, Work};
use super::profiler::{Entered, Ranges};
use crate::backend::{NativeQueue, Timestamp};
use crate::scheduler::StreamTimeline;
use crate::threads::foreign;
use crate::types::config::StreamConfig;
use crate::types::error::{Error, Result};
use crate::types::operation::{Operation, OperationKind};
use crate::types::title::StreamName;

/// The device, the id and the settings of an operation's stream.
type Origin<'a> = (&'a DeviceCore, u64, &'a StreamConfig);

pub(super) struct Trace {
    span: Span,
    /// Until the operation is settled, its start and end are those that the host has seen.
    record: Operation,
    has_begun: bool,
    start: Option<Box<dyn Timestamp>>,
    end: Option<Box<dyn Timestamp>>,
    nodes: Vec<NodeEnd>,
    /// Whether a span or a journal wants the device's times. A profiler takes its own.
    is_timed: bool,
    ranges: Option<Ranges>,
}

impl Trace {
    /// Whether anyone may want the operations of `device` traced.
    #[inline]
    pub(super) fn is_wanted(device: &DeviceCore) -> bool {
        LevelFilter::current() >= LevelFilter::DEBUG || device.journals.any() || device.is_profiled
    }

    /// A trace of `work`, which is about to be queued, if anyone wants one.
    pub(super) fn of(work: &Work, (device, id, config): Origin<'_>) -> Option<Box<Self>> {
        let header = work.header();
        let (kind, bytes) = (header.kind()?, header.summary.bytes);
        let label = match id {
            0 => Some("allocation".into()),
            1.. => config.label.clone(),
        };
        let (kernel, graph) = (work.kernel_name(), work.graph_label());
        let collective = work.as_collective().and_then(|it| it.name.text());
        let collective = collective.as_deref();
        // A span's name must be a constant.
        macro_rules! span {
            ($($kind:ident $name:literal)*) => {
                match kind {
                    $(OperationKind::$kind => tracing::debug_span!(
                        target: "stream_executor",
                        $name,
                        %device,
                        stream = id,
                        stream_label = label.as_deref(),
                        kernel,
                        graph,
                        collective,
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
            Callback "callback" Replay "replay" Native "native" Collective "collective"
        };
        let is_timed = !span.is_disabled() || device.journals.any();
        if !is_timed && !device.is_profiled {
            return None;
        }
        let (description, now) = (device.backend.description(), device.now());
        let ranges = device.is_profiled.then(|| {
            let stream = StreamName {
                device: (description.kind, description.ordinal),
                id,
                label: config.label.clone(),
            };
            Ranges::new(&stream, header.summary.title)
        });
        Some(Box::new(Self {
            span,
            record: Operation {
                kind,
                kernel: kernel.or(graph).or(collective).map(Box::from),
                bytes,
                device: (description.kind, description.ordinal),
                stream: id,
                stream_label: label,
                queued: now,
                start: now,
                end: now,
                failure: None,
                nodes: Vec::new(),
            },
            has_begun: false,
            start: None,
            end: None,
            nodes: Vec::new(),
            is_timed,
            ranges,
        }))
    }

    /// The operation is about to be submitted, or called.
    ///
    /// A callback does not run within its span. One that queues its successor would make a chain of
    /// spans without end, which a subscriber keeps whole and closes recursively.
    pub(super) fn begin(&mut self, device: &DeviceCore) {
        self.has_begun = true;
        self.record.start = device.now();
    }

    /// Opens its ranges in the profiler, until the result is dropped on this thread.
    pub(super) fn enter(&self) -> Option<Entered> {
        self.ranges.as_ref().map(Ranges::enter)
    }

    /// Has `submit` give `work` to `queue`, between two readings of the device's clock. A
    /// reading that fails, short of a fault, is done without.
    pub(super) fn around(
        &mut self,
        work: &mut Work,
        (device, queue): (&DeviceCore, &mut dyn NativeQueue),
        submit: impl FnOnce(&mut Work, &mut dyn NativeQueue) -> Result<()>,
    ) -> Result<()> {
        let _entered = self.enter();
        if !self.is_timed {
            return submit(work, queue);
        }
        let timestamp = |queue: &mut dyn NativeQueue| {
            let timestamp = queue.timestamp();
            timestamp
                .map_err(|error| device.failed("timer", error))
                .ok()
        };
        self.begin(device);
        self.start = timestamp(queue);
        device.check()?;
        if let Some(replay) = work.as_replay().filter(|_| device.journals.any()) {
            replay.time_nodes();
        }
        submit(work, queue)?;
        self.end = timestamp(queue);
        self.nodes = work.as_replay().map(Replay::take_ends).unwrap_or_default();
        Ok(())
    }

    /// Reports the operation, which has retired from the stream that has `timeline`, and closes its span.
    pub(super) fn finish(
        self,
        failure: Option<&Error>,
        (device, timeline): (&DeviceCore, &StreamTimeline),
    ) {
        let Self {
            span,
            mut record,
            has_begun,
            start,
            end,
            nodes,
            ..
        } = self;
        record.failure = failure.map(Error::kind);
        record.end = device.now().max(record.start);
        if !has_begun {
            record.start = record.end;
        } else if let (Some(start), Some(end), None) = (start, end, failure) {
            let seen = (record.start, record.end);
            let start = Arc::<dyn Timestamp>::from(start);
            let placed = device
                .clock_map
                .place(start.clone(), &*end, seen)
                .and_then(|placed| {
                    (record.start, record.end) = placed;
                    records_of(nodes, &*start, &record)
                });
            match placed {
                Ok(nodes) => record.nodes = nodes,
                Err(error) => drop(device.failed("timer", error)),
            }
        }
        if record.kind == OperationKind::Collective {
            // Several are begun at once, and each then waits for the one before.
            let before = (timeline.collective_ended).swap(record.end.as_nanos() as u64, Relaxed);
            record.start = Duration::from_nanos(before).clamp(record.start, record.end);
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

/// Returns a record for each of the `nodes` of a `replay`, whose own start is the reading `start`.
fn records_of(
    nodes: Vec<NodeEnd>,
    start: &dyn Timestamp,
    replay: &Operation,
) -> Result<Vec<Operation>> {
    let mut before = replay.start;
    let record = |node: NodeEnd| {
        let end = (replay.start + node.time.since(start)?).clamp(before, replay.end);
        Ok(Operation {
            kind: node.kind,
            kernel: node.kernel,
            bytes: node.bytes,
            start: std::mem::replace(&mut before, end),
            end,
            ..replay.clone()
        })
    };
    nodes.into_iter().map(record).collect()
}
