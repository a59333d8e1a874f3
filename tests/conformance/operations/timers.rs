//! Timers measure the stream between their two timestamps.

use std::time::{Duration, Instant};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::Trouble;
use crate::support::{Gate, settle};

cases![
    timer_covers_the_kernel_between_its_timestamps,
    timer_starts_when_the_stream_reaches_it,
    timer_stops_when_the_stream_reaches_it,
    timer_covers_a_callback.except(&[Target::Mock], "a callback takes no virtual time"),
    nested_timers_nest,
    abandoned_timer_holds_nothing_up,
];

/// Covers the resolution of a GPU's clocks, and their drift from the host's.
const SLACK: Duration = Duration::from_millis(5);

async fn timer_covers_the_kernel_between_its_timestamps(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let stream = device.stream();
    let start = Instant::now();
    let timer = stream.start_timer()?;
    trouble.slow_copy(&stream, 80, &from, &to)?;
    let elapsed = timer.stop()?.await?;
    let bounds = Duration::from_millis(80) - SLACK..start.elapsed() + SLACK;
    assert!(
        bounds.contains(&elapsed),
        "{elapsed:?} is outside {bounds:?}"
    );
    Ok(())
}

async fn timer_starts_when_the_stream_reaches_it(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let elapsed = stream.start_timer()?.stop()?;
    settle().await;
    let opened = Instant::now();
    gate.open();
    assert!(elapsed.await? <= opened.elapsed() + SLACK);
    Ok(())
}

async fn timer_stops_when_the_stream_reaches_it(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let start = Instant::now();
    let elapsed = stream.start_timer()?.stop()?;
    stream.synchronize().await?;
    let bound = start.elapsed() + SLACK;
    settle().await;
    assert!(elapsed.await? <= bound);
    Ok(())
}

async fn timer_covers_a_callback(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let timer = stream.start_timer()?;
    stream.then_do_host_callback(|| std::thread::sleep(Duration::from_millis(50)))?;
    assert!(timer.stop()?.await? >= Duration::from_millis(50) - SLACK);
    Ok(())
}

async fn nested_timers_nest(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
    let stream = device.stream();
    let outer = stream.start_timer()?;
    trouble.slow_copy(&stream, 30, &from, &to)?;
    let inner = stream.start_timer()?;
    trouble.slow_copy(&stream, 30, &from, &to)?;
    let (inner, outer) = (inner.stop()?, outer.stop()?);
    let (outer, inner) = (outer.await?, inner.await?);
    let kernel = Duration::from_millis(30) - SLACK;
    assert!(
        inner >= kernel && outer >= inner + kernel,
        "{inner:?} in {outer:?}"
    );
    Ok(())
}

async fn abandoned_timer_holds_nothing_up(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let _running = stream.start_timer()?;
    drop(stream.start_timer()?);
    drop(stream.start_timer()?.stop()?);
    assert_eq!(stream.then_do_host_callback(|| 1)?.await?, 1);
    Ok(())
}
