//! A timeline as JSON, where Mock makes every time exact.

use std::time::Duration;

use serde_json::{Value, json};
use stream_executor::{Error, Mock, Platform, Result, StreamConfig, Timeline};

use crate::{counter, run};

/// The events of one phase: `X` for slices, and `M` for names.
async fn events(timeline: &Timeline, phase: &str) -> Result<Vec<Value>> {
    let trace: Value = serde_json::from_str(&timeline.to_json().await?).unwrap();
    let mut events = trace["traceEvents"].as_array().unwrap().clone();
    events.retain(|event| event["ph"] == phase);
    Ok(events)
}

async fn names(timeline: &Timeline) -> Result<Value> {
    let name = |e: &Value| json!([e["pid"], e["tid"], e["args"]["name"]]);
    Ok(events(timeline, "M").await?.iter().map(name).collect())
}

#[tokio::test(start_paused = true)]
async fn each_stream_is_a_track_with_the_devices_times() -> Result<()> {
    const LABEL: &str = "a \"b\"\\\n\0</script>]} é";
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", Duration::from_nanos(2_500_001));
    let device = mock.device(0).await?;
    let kernel = counter(&device, "step").await?;
    let (a, b) = (device.alloc(3).await?, device.alloc(3).await?);
    let labelled = device.stream_with(StreamConfig::new().label(LABEL));
    let (plain, timeline) = (device.stream(), Timeline::record([&device]));
    run(&labelled, &kernel, &a)?;
    run(&plain, &kernel, &b)?;
    labelled.download(&a)?;
    let failed = plain.then_try_host_callback(|| Err::<(), _>(Error::other("no")))?;
    failed.await.unwrap_err();
    labelled.synchronize().await?;

    let (one, two) = (labelled.id(), plain.id());
    let expected = json!([
        [1, null, "mock:0"],
        [1, 2, LABEL],
        [1, 3, format!("stream {two}")]
    ]);
    assert_eq!(names(&timeline).await?, expected);
    let launch = |track, stream| {
        json!({
            "ph": "X", "name": "step", "cat": "launch", "pid": 1, "tid": track, "ts": 0.0, "dur": 2500.001,
            "args": { "stream": stream, "kernel": "step", "queue_wait_ns": 0, "device_time_ns": 2_500_001 },
        })
    };
    let download = json!({
        "ph": "X", "name": "download", "cat": "download", "pid": 1, "tid": 2, "ts": 2500.001, "dur": 0.0,
        "args": { "stream": one, "bytes": 12, "queue_wait_ns": 2_500_001, "device_time_ns": 0 },
    });
    let callback = json!({
        "ph": "X", "name": "callback", "cat": "callback", "pid": 1, "tid": 3, "ts": 2500.001, "dur": 0.0,
        "args": { "stream": two, "failure": "Callback", "queue_wait_ns": 2_500_001, "device_time_ns": 0 },
    });
    let expected = [launch(2, one), download, launch(3, two), callback];
    assert_eq!(events(&timeline, "X").await?, expected);
    Ok(())
}

#[tokio::test]
async fn devices_of_one_name_are_told_apart() -> Result<()> {
    let first = Platform::host(1)?.device(0).await?;
    let second = Platform::host(1)?.device(0).await?;
    let timeline = Timeline::record([&first, &second, &first]);
    second.alloc_from([0u8; 2]).await?;
    first.alloc_from([0u8; 1]).await?;
    let expected = json!([
        [1, null, "host:0"],
        [2, null, "host:0 (2)"],
        [1, 3, "allocation"],
        [2, 4, "allocation"],
    ]);
    assert_eq!(names(&timeline).await?, expected);
    let slices = events(&timeline, "X").await?;
    let sizes = slices.iter().map(|e| json!([e["pid"], e["args"]["bytes"]]));
    assert_eq!(Value::from_iter(sizes), json!([[1, 1], [2, 2]]));
    Ok(())
}

#[tokio::test]
async fn timeline_of_no_device_is_an_empty_trace() -> Result<()> {
    assert_eq!(names(&Timeline::record([])).await?, json!([]));
    Ok(())
}
