//! The watchdog and late cancels, in virtual time.

use std::time::Duration;

use futures::future::join_all;
use stream_executor::ErrorKind::{Cancelled, DeviceLost};
use stream_executor::{DeviceConfig, Mock, Result};
use tokio::time::{Instant, sleep};

use crate::{assert_error, counter, run};

const MINUTE: Duration = Duration::from_secs(60);

fn watched() -> DeviceConfig {
    DeviceConfig::new(0).watchdog(MINUTE)
}

#[tokio::test(start_paused = true)]
async fn watchdog_allows_its_limit_and_not_a_millisecond_more() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(watched().lanes(1)).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(3).await?);
    mock.kernel_time("step", MINUTE);
    // The last waits two minutes for the native queue.
    let launch = |at| run(&device.stream(), &kernel, &data.slice(at..=at)?);
    Result::<()>::from_iter(join_all(Result::<Vec<_>>::from_iter((0..3).map(launch))?).await)?;
    let counters = device.counters();
    assert_eq!(
        (counters.busy_time(), counters.queue_wait()),
        (3 * MINUTE, 3 * MINUTE)
    );

    sleep(MINUTE / 2).await;
    mock.kernel_time("step", MINUTE + Duration::from_millis(1));
    let start = Instant::now();
    assert_error(launch(0)?.await, DeviceLost, &["`step`", "60s"]);
    assert_eq!(start.elapsed(), MINUTE);
    drop((kernel, data));
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn replacement_keeps_the_watchdog_the_script_and_the_log() -> Result<()> {
    let mock = Mock::builder().build()?;
    let (mut device, _hold) = (mock.device(watched()).await?, mock.hold_kernel("step"));
    for round in 1..=3 {
        let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
        let launch = run(&device.stream(), &kernel, &data)?;
        sleep(MINUTE / 4).await;
        assert_eq!(device.counters().longest_running(), MINUTE / 4);
        assert_eq!(device.backlog().operations()[0].age(), MINUTE / 4);
        assert_error(launch.await, DeviceLost, &["watchdog"]);
        assert_eq!(mock.now().as_secs(), 60 * round);
        device = mock.platform().reopen(0).await?;
    }
    mock.take_log();
    device.alloc::<u32>(1).await?;
    assert_eq!(mock.log().len(), 1);
    mock.lose(0)?;
    assert!(device.is_lost());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn watchdog_does_not_move_the_clock_of_an_idle_mock() -> Result<()> {
    let (mock, start) = (Mock::builder().build()?, Instant::now());
    let device = mock.device(watched()).await?;
    device.alloc::<u32>(1).await?;
    mock.assert_no_leaks().await;
    assert_eq!((start.elapsed(), mock.now()), Default::default());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn cancel_comes_too_late_for_what_a_gpu_would_have_been_given() -> Result<()> {
    for (ahead, expected) in [(0, 1), (3, 4), (256, 10)] {
        let mock = Mock::builder().submit_ahead(ahead).build()?;
        let device = mock.device(0).await?;
        let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
        mock.kernel_time("step", MINUTE);
        let stream = device.stream();
        let launches = Result::<Vec<_>>::from_iter((0..10).map(|_| run(&stream, &kernel, &data)))?;
        let callback = stream.then_do_host_callback(|| ())?;
        let behind = stream.fill(&device.alloc::<u32>(1).await?, 1)?;
        sleep(MINUTE / 2).await;
        stream.cancel();
        assert_error(stream.fill(&data, 0), Cancelled, &[]);
        assert_error(callback.await, Cancelled, &[]);
        assert_error(behind.await, Cancelled, &[]);
        assert_eq!(mock.now(), MINUTE / 2);

        let ran = Vec::from_iter(join_all(launches).await.iter().map(Result::is_ok));
        assert_eq!(ran, Vec::from_iter((0..10).map(|at| at < expected)));
        assert_eq!(mock.now(), MINUTE * expected);
        let result = device.stream().download(&data)?.await;
        assert_eq!(result.ok(), (expected == 10).then(|| vec![10]));
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn cancel_is_in_time_for_work_that_the_host_still_holds() -> Result<()> {
    let mock = Mock::builder().submit_ahead(256).build()?;
    let device = mock.device(0).await?;
    let (held, waiting, data) = (
        device.stream(),
        device.stream(),
        device.alloc::<u32>(1).await?,
    );
    let hold = mock.hold_stream(&held)?;
    let (write, read) = (held.fill(&data, 1)?, waiting.download(&data)?);
    hold.reached().await;
    waiting.cancel();
    assert_error(read.await, Cancelled, &[]);
    held.cancel();
    assert_error(write.await, Cancelled, &[]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn endless_copy_through_the_host_fails_its_stream_and_neither_device() -> Result<()> {
    let mock = Mock::builder().devices(2).host_bandwidth(1).build()?;
    let (device, other) = (mock.device(watched()).await?, mock.device(1).await?);
    let (from, to) = (other.alloc::<u32>(100).await?, device.alloc(100).await?);
    assert_error(
        device.stream().copy_to(&from, &to)?.await,
        DeviceLost,
        &["the copy on", "watchdog"],
    );
    assert!(!device.is_lost() && !other.is_lost());

    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let _hold = mock.hold_kernel("step");
    assert_error(
        run(&device.stream(), &kernel, &data)?.await,
        DeviceLost,
        &["`step`"],
    );
    assert_eq!(mock.now(), 2 * MINUTE);
    Ok(())
}
