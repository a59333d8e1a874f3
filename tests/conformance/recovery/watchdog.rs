//! The watchdog loses a device for one operation that runs too long, and for nothing else.

use std::time::Duration;

use stream_executor::{Device, DeviceConfig, ErrorKind, Result, StreamConfig};

use super::Stuck;
use crate::harness::{Context, Environment, Outcome, Target, cases};
use crate::kernels::{Steps, Trouble};
use crate::support::{Gate, assert_error, read};

cases![
    fault_names_the_kernel_among_others_that_nobody_awaits,
    watchdog_that_is_set_later_finds_a_hang,
    hang_on_an_inline_stream_is_found
        .except(&[Target::Host], "the kernel would run on this thread"),
    many_short_kernels_and_long_waits_are_no_hang,
    slow_destructor_is_no_hang
        .except(&[Target::Mock], "a Mock's clock would stand still")
        .prepare(eager_device),
    bad_settings_are_refused,
];

/// On other schedules, the simulated driver may not begin a kernel until someone waits for it.
fn eager_device(environment: &mut Environment) -> Outcome {
    environment.set("CUDA_SIM_SCHEDULE", "eager");
    Ok(())
}

async fn watched(cx: Context, limit: Duration) -> Result<Device> {
    cx.configured(DeviceConfig::new(0).watchdog(limit)).await
}

/// Work that is ready to launch, so that no compiler runs against the watchdog.
async fn warmed(cx: Context) -> Outcome<(Trouble, Steps, [stream_executor::Buffer<u32>; 2])> {
    let device = cx.device().await?;
    let (trouble, steps) = (
        Trouble::load(cx, &device).await?,
        Steps::load(&device).await?,
    );
    let [from, to] = [device.alloc(1).await?, device.alloc(1).await?];
    trouble.slow_copy(&device.stream(), 0, &from, &to)?;
    steps.advance(&device.stream(), &to, 1)?.await?;
    Ok((trouble, steps, [from, to]))
}

async fn fault_names_the_kernel_among_others_that_nobody_awaits(cx: Context) -> Outcome {
    let (trouble, steps, [from, to]) = warmed(cx).await?;
    let device = watched(cx, Duration::from_millis(400)).await?;
    let stream = device.stream_with(StreamConfig::new().label("decode"));
    let gate = Gate::on(&stream)?;
    steps.advance(&stream, &to, 1)?;
    stream.fill(&from, 1)?;
    trouble.hang(&stream, &from, &to)?;
    steps.advance(&stream, &to, 1)?;
    gate.open();
    let words = ["launch of `slow_copy`", "\"decode\"", "watchdog", "400ms"];
    assert_error(
        Err::<(), _>(device.lost().await),
        ErrorKind::DeviceLost,
        &words,
    );
    assert_error(stream.synchronize().await, ErrorKind::DeviceLost, &words);
    Ok(())
}

async fn watchdog_that_is_set_later_finds_a_hang(cx: Context) -> Outcome {
    let device = watched(cx, Duration::from_secs(3600)).await?;
    let stuck = Stuck::on(cx, &device).await?;
    watched(cx, Duration::from_millis(20)).await?;
    assert_error(
        stuck.launch.await,
        ErrorKind::DeviceLost,
        &["`slow_copy`", "20ms"],
    );
    Ok(())
}

async fn hang_on_an_inline_stream_is_found(cx: Context) -> Outcome {
    let (trouble, _, [from, to]) = warmed(cx).await?;
    let device = watched(cx, Duration::from_millis(50)).await?;
    cx.allow_driver_calls();
    trouble.hang(
        &device.stream_with(StreamConfig::new().inline(true)),
        &from,
        &to,
    )?;
    assert!(device.lost().await.to_string().contains("`slow_copy`"));
    Ok(())
}

const LIMIT: Duration = Duration::from_millis(500);

async fn many_short_kernels_and_long_waits_are_no_hang(cx: Context) -> Outcome {
    let (trouble, steps, [from, to]) = warmed(cx).await?;
    let device = watched(cx, LIMIT).await?;
    let (busy, gated) = (device.stream(), device.stream());
    let gate = Gate::blocking(&gated)?;
    for _ in 0..14 {
        trouble.slow_copy(&busy, 50, &from, &to)?;
    }
    // On a GPU, this is submitted at once, and waits there.
    steps.advance(&device.stream(), &to, 1)?.await?;
    gate.open().await?;
    assert_eq!(read(&device, &to).await?, [1]);
    Ok(())
}

async fn slow_destructor_is_no_hang(cx: Context) -> Outcome {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            std::thread::sleep(LIMIT * 5 / 4);
        }
    }
    let (trouble, steps, [from, to]) = warmed(cx).await?;
    let stream = watched(cx, LIMIT).await?.stream();
    let gate = Gate::on(&stream)?;
    trouble.slow_copy(&stream, 10, &from, &to)?;
    stream.keep(Slow);
    trouble.slow_copy(&stream, 10, &from, &to)?;
    let last = steps.advance(&stream, &to, 1)?;
    gate.open();
    Ok(last.await?)
}

async fn bad_settings_are_refused(cx: Context) -> Outcome {
    assert_error(
        watched(cx, Duration::ZERO).await,
        ErrorKind::InvalidArgument,
        &["watchdog is 0"],
    );
    let none = cx
        .configured(DeviceConfig::new(0).callback_threads(0))
        .await;
    assert_error(none, ErrorKind::InvalidArgument, &["callback_threads is 0"]);
    let device = watched(cx, Duration::MAX).await?;
    assert_eq!(read(&device, &device.alloc::<u8>(1).await?).await?, [0]);
    Ok(())
}
