//! Spans, timelines and counters tell what happened.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stream_executor::{Counters, ErrorKind, OperationKind, StreamConfig, Timeline};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Subscriber, info_span};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::harness::{Context, Outcome, cases};
use crate::kernels::{Steps, Trouble};
use crate::support::{Gate, eventually};

cases![
    spans_are_children_of_the_span_that_queued_them,
    timeline_has_each_operation_that_ran_with_the_devices_times,
    timeline_shows_streams_that_overlap.except(
        &[crate::harness::Target::OpenCl],
        "a PoCL device may have one thread"
    ),
    counters_account_for_every_operation,
    reader_of_many_writers_counts_once,
    callback_that_queues_the_next_makes_no_chain_of_spans,
];

/// Covers the resolution of a GPU's clocks, and their drift from the host's.
const SLACK: Duration = Duration::from_millis(5);

/// A span's fields, with its `name` and its `parent`'s.
type Fields = BTreeMap<&'static str, String>;

/// Keeps each span as it closes.
#[derive(Clone, Default)]
struct Closed(Arc<Mutex<Vec<Fields>>>);

fn note(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| _ = fields.insert(field.name(), format!("{value:?}").replace('"', ""))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Closed {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: layer::Context<'_, S>) {
        let span = cx.span(id).unwrap();
        let parent = span.parent().map_or("", |parent| parent.name());
        let mut fields = Fields::from([("name", span.name().into()), ("parent", parent.into())]);
        attributes.record(&mut note(&mut fields));
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: layer::Context<'_, S>) {
        let span = cx.span(id).unwrap();
        values.record(&mut note(span.extensions_mut().get_mut().unwrap()));
    }

    fn on_close(&self, id: Id, cx: layer::Context<'_, S>) {
        let fields = cx.span(&id).unwrap().extensions_mut().remove().unwrap();
        self.0.lock().unwrap().push(fields);
    }
}

async fn spans_are_children_of_the_span_that_queued_them(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(3).await?, device.alloc(3).await?);
    let stream = device.stream_with(StreamConfig::new().label("main"));
    let closed = Closed::default();
    let subscriber = tracing_subscriber::registry().with(closed.clone());
    let start = std::time::Instant::now();
    // The subscriber is this thread's alone, so the workers that close the spans have none.
    let gate = tracing::subscriber::with_default(subscriber, || {
        let _request = info_span!("request").entered();
        trouble.slow_copy(&stream, 40, &from, &to)?;
        stream.download(&to)?;
        let gate = Gate::on(&stream)?;
        stream.fill(&to, 0).map(|_| gate)
    })?;
    // The kernel may have been running for this long before the callback was queued.
    let queuing = start.elapsed();
    gate.reached().await.fail("no more");
    eventually("all close", || closed.0.lock().unwrap().len() == 5).await;

    let spans = closed.0.lock().unwrap().clone();
    let [launch, download, callback, fill, request] = &spans[..] else {
        unreachable!()
    };
    assert_eq!(request["name"], "request");
    for (span, name) in spans.iter().zip(["launch", "download", "callback", "fill"]) {
        let values = ["name", "parent", "device", "stream", "stream_label"].map(|key| &span[key]);
        let id = stream.id().to_string();
        assert_eq!(
            values,
            [name, "request", cx.target.device_name(), &id, "main"]
        );
    }
    let time = |span: &Fields, key| Duration::from_nanos(span[key].parse().unwrap());
    let kernel = Duration::from_millis(40) - SLACK;
    assert_eq!(
        (&*launch["kernel"], &*download["bytes"]),
        ("slow_copy", "12")
    );
    assert!(time(launch, "device_time_ns") >= kernel, "{launch:?}");
    assert!(
        time(callback, "queue_wait_ns") + queuing >= kernel / 2,
        "{callback:?}"
    );
    assert!(!launch.contains_key("error") && !fill.contains_key("device_time_ns"));
    assert_eq!([&callback["error"], &fill["error"]], ["no more"; 2]);
    Ok(())
}

async fn timeline_has_each_operation_that_ran_with_the_devices_times(cx: Context) -> Outcome {
    use OperationKind::{Callback, Copy, Download, Fill, Launch, Upload};

    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(2).await?, device.alloc(2).await?);
    let (stream, timeline) = (device.stream(), Timeline::record([&device, &device]));
    stream.upload(&from, [1u32, 2])?;
    trouble.slow_copy(&stream, 40, &from, &to)?;
    stream.copy_to(&to, &from)?;
    stream.start_timer()?.stop()?;
    stream.fill(&to.slice(..1)?, 0)?;
    stream.download(&from)?;
    let gate = Gate::on(&stream)?;
    stream.fill(&to, 0)?;
    gate.fail("no more").await.unwrap_err();

    let all = timeline.operations();
    let rows = Vec::from_iter(all.iter().map(|op| (op.kind(), op.label(), op.bytes())));
    let expected = [
        (Upload, "", 8),
        (Launch, "slow_copy", 0),
        (Copy, "", 8),
        (Fill, "", 4),
        (Download, "", 8),
        (Callback, "", 0),
    ];
    assert_eq!(rows, expected);
    assert!(all[1].end() - all[1].start() >= Duration::from_millis(40) - SLACK);
    assert!(all[2].start() + SLACK >= all[1].end(), "{all:?}");
    for op in &all {
        assert!(
            op.queued() <= op.start() && op.start() <= op.end(),
            "{op:?}"
        );
        assert_eq!((op.platform(), op.stream()), (device.kind(), stream.id()));
        assert_eq!(
            op.failure(),
            (op.kind() == Callback).then_some(ErrorKind::Callback)
        );
    }
    Ok(())
}

async fn timeline_shows_streams_that_overlap(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, a, b) = (
        device.alloc(1).await?,
        device.alloc(1).await?,
        device.alloc(1).await?,
    );
    let timeline = Timeline::record([&device]);
    let slow = |to| trouble.slow_copy(&device.stream(), 1000, &from, to);
    tokio::try_join!(slow(&a)?, slow(&b)?)?;
    let [one, other] = &timeline.operations()[..] else {
        return Err("there should be two".into());
    };
    assert_ne!(one.stream(), other.stream());
    assert!(one.start() < other.end() && other.start() < one.end());
    Ok(())
}

async fn counters_account_for_every_operation(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (steps, a) = (
        Steps::load(&device).await?,
        device.alloc_from([1; 4]).await?,
    );
    let (b, stream) = (device.alloc(4).await?, device.stream());
    let work = |c: Counters| [c.queued(), c.in_flight(), c.done(), c.failed()];
    let bytes = |c: Counters| [c.uploaded_bytes(), c.downloaded_bytes(), c.copied_bytes()];
    assert_eq!(work(device.counters()), [0, 0, 2, 0]);

    steps.advance(&stream, &a, 1)?;
    stream.copy_to(&a, &b)?;
    stream.download(&b.slice(1..)?)?;
    let gate = Gate::on(&stream)?.reached().await;
    stream.upload(&a, [0; 4])?;
    stream.fill(&b, 0)?;
    assert_eq!(work(device.counters()), [2, 1, 5, 0]);
    gate.fail("no more");
    let drained = || work(device.counters()) == [0, 0, 5, 3];
    eventually("three have failed", drained).await;
    assert_eq!(bytes(device.counters()), [16, 12, 16]);
    assert_eq!(device.counters().memory().in_use(), 32);
    Ok(())
}

async fn callback_that_queues_the_next_makes_no_chain_of_spans(cx: Context) -> Outcome {
    let closed = Closed::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(closed.clone()))?;
    let stream = cx.device().await?.stream();
    let own = stream.clone();
    let next = stream.then_try_host_callback(move || own.then_do_host_callback(|| ()))?;
    next.await?.await?;
    let spans = closed.0.lock().unwrap().clone();
    assert_eq!(
        Vec::from_iter(spans.iter().map(|span| &span["parent"])),
        [""; 2]
    );
    Ok(())
}

async fn reader_of_many_writers_counts_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (data, first) = (device.alloc::<u32>(40).await?, device.stream());
    let gate = Gate::on(&first)?.reached().await;
    first.fill(&data, 0)?;
    for index in 0..40 {
        device.stream().fill(&data.slice(index..=index)?, 1)?;
    }
    let read = device.stream().download(&data)?;
    assert_eq!(device.counters().queued(), 42);
    gate.open();
    assert_eq!(read.await?, [1; 40]);
    let counters = device.counters();
    assert_eq!(
        [counters.queued(), counters.in_flight(), counters.done()],
        [0, 0, 44]
    );
    Ok(())
}
