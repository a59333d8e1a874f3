//! Virtual time.

use std::time::Duration;

use futures::future::try_join_all;
use stream_executor::{DeviceConfig, Mock, MockLink, ModuleSpec, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::{counter, run};

const HOUR: Duration = Duration::from_secs(3600);
const MS: Duration = Duration::from_millis(1);

fn nanos(count: u64) -> Duration {
    Duration::from_nanos(count)
}

async fn timers_are_exact() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let stream = device.stream();
    for time in [0, 1, 999, 999_999, 1_000_000, 1_000_001, 2_345_678].map(nanos) {
        mock.kernel_time("step", time);
        let timer = stream.start_timer()?;
        run(&stream, &kernel, &data)?;
        run(&stream, &kernel, &data)?.await?;
        run(&stream, &kernel, &data)?.await?;
        assert_eq!(timer.stop()?.await?, 3 * time);
    }
    assert_eq!(stream.download(&data)?.await?, [21]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn timers_are_exact_on_a_paused_clock() -> Result<()> {
    timers_are_exact().await
}

#[tokio::test]
async fn timers_are_exact_on_a_running_clock() -> Result<()> {
    timers_are_exact().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn timers_are_exact_on_several_threads() -> Result<()> {
    timers_are_exact().await
}

#[tokio::test]
async fn timers_are_exact_on_a_clock_that_is_paused_later() -> Result<()> {
    sleep(3 * MS).await;
    tokio::time::pause();
    timers_are_exact().await
}

#[tokio::test(start_paused = true)]
async fn an_hour_passes_and_only_a_shorter_timeout_fires() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("train", HOUR);
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "train").await?, device.alloc(1).await?);
    let (stream, start) = (device.stream(), Instant::now());
    let mut launch = run(&stream, &kernel, &data)?;
    assert!(timeout(HOUR - MS, &mut launch).await.is_err());
    timeout(2 * MS, launch).await.unwrap()?;
    assert_eq!((start.elapsed(), mock.now()), (HOUR, HOUR));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn nothing_that_takes_real_time_makes_a_timeout_fire() -> Result<()> {
    let start = Instant::now();
    let work = async {
        let mock = Mock::builder().devices(2).build()?;
        mock.platform().enable_peer_access().await?;
        let device = mock.device(0).await?;
        let source = "__global__ void one(unsigned* x) { x[blockIdx.x * 256 + threadIdx.x] = 1; }";
        let module = device.load(ModuleSpec::cuda(source)).await?;
        let (one, data) = (module.kernel("one").await?, device.alloc(1 << 18).await?);
        one.best_block_size(0).await?;
        let stream = device.stream();
        // SAFETY: the grid has one thread for each element.
        unsafe { stream.launch(&one, (1 << 10, 256), (&data,))? };
        stream.then_do_host_callback(|| {
            let start = std::time::Instant::now();
            while start.elapsed() < 50 * MS {}
        })?;
        let pinned = device.alloc_pinned::<u32>(1 << 18).await?;
        let pinned = stream.download_into(&data, pinned)?.await?;
        device.trim().await?;
        Result::<_>::Ok(pinned.iter().sum::<u32>())
    };
    assert_eq!(timeout(MS, work).await.unwrap()?, 1 << 18);
    assert_eq!(start.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_callback_does_not_make_a_long_timeout_fire() -> Result<()> {
    let stream = Mock::builder().build()?.device(0).await?.stream();
    let callback = stream.then_do_host_callback(|| std::thread::sleep(50 * MS))?;
    timeout(HOUR, callback).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_blocked_callback_lets_the_test_sleep_and_other_streams_run() -> Result<()> {
    let device = Mock::builder().build()?.device(0).await?;
    let (sender, receiver) = std::sync::mpsc::channel();
    let stream = device.stream();
    let blocked = stream.then_do_host_callback(move || receiver.recv())?;
    assert_eq!(device.stream().then_do_host_callback(|| 1)?.await?, 1);
    sleep(10 * MS).await;
    sender.send(2).unwrap();
    assert_eq!(blocked.await?, Ok(2));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn short_launches_add_up_with_no_rounding() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", nanos(7_001));
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let (stream, start) = (device.stream(), Instant::now());
    for _ in 0..1000 {
        run(&stream, &kernel, &data)?.await?;
    }
    assert_eq!((mock.now(), start.elapsed()), (nanos(7_001_000), 7 * MS));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn tasks_that_await_each_launch_do_not_disturb_each_others_timers() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(DeviceConfig::new(0).lanes(100)).await?;
    let tasks = (1..=100).map(|n| {
        let (mock, device) = (mock.clone(), device.clone());
        tokio::spawn(async move {
            let (name, time) = (format!("kernel{n}"), nanos(n * 12_345));
            mock.kernel_time(&name, time);
            let (kernel, data) = (counter(&device, &name).await?, device.alloc(1).await?);
            let stream = device.stream();
            let timer = stream.start_timer()?;
            for _ in 0..10 {
                run(&stream, &kernel, &data)?.await?;
            }
            assert_eq!(timer.stop()?.await?, 10 * time);
            Ok(())
        })
    });
    try_join_all(tasks).await.unwrap().into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn streams_overlap_as_far_as_there_are_native_queues() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", HOUR);
    let device = mock.device(DeviceConfig::new(0).lanes(2)).await?;
    let kernel = counter(&device, "step").await?;
    let buffers = try_join_all((0..5).map(|_| device.alloc(1))).await?;
    let launches = buffers.iter().map(|b| run(&device.stream(), &kernel, b));
    try_join_all(launches.collect::<Result<Vec<_>>>()?).await?;
    assert_eq!(mock.now(), 3 * HOUR);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_timer_covers_what_a_paused_clock_does_meanwhile() -> Result<()> {
    let stream = Mock::builder().build()?.device(0).await?.stream();
    let timer = stream.start_timer()?;
    stream.then_do_async_callback(|| sleep(5 * MS))?.await?;
    sleep(HOUR).await;
    assert_eq!(timer.stop()?.await?, HOUR + 5 * MS);
    Ok(())
}

#[tokio::test]
async fn a_running_clock_is_waited_for() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", 30 * MS);
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    sleep(40 * MS).await;
    let start = Instant::now();
    run(&device.stream(), &kernel, &data)?.await?;
    assert!(start.elapsed() >= 30 * MS);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_kernel_that_never_ends_is_timed_out() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", Duration::MAX);
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let launch = run(&device.stream(), &kernel, &data)?;
    assert!(timeout(1000 * HOUR, launch).await.is_err());
    mock.lose(0)
}

#[tokio::test(start_paused = true)]
async fn each_way_of_copying_takes_its_own_bandwidth() -> Result<()> {
    let mock = Mock::builder()
        .devices(4)
        .host_bandwidth(3_000_000_000)
        .memory_bandwidth(1_000_000_000_000)
        .peer_bandwidth(100_000_000_000)
        .link_bandwidth(0, 2, 50_000_000_000)
        .link(0, 3, MockLink::Absent)
        .link(3, 0, MockLink::Absent)
        .build()?;
    mock.platform().enable_peer_access().await?;
    // A copy through the host takes several pieces of this.
    let len = 10_000_000;
    let mut buffers = Vec::new();
    for ordinal in [0, 0, 1, 2, 3] {
        buffers.push(mock.device(ordinal).await?.alloc::<u8>(len).await?);
    }
    let (stream, own) = (mock.device(0).await?.stream(), &buffers[0]);
    mock.take_log();
    stream.upload(own, vec![1; len])?;
    stream.download(own)?;
    stream.fill(own, 2)?;
    for other in &buffers[1..] {
        stream.copy_to(own, other)?;
    }
    stream.synchronize().await?;
    let times = Vec::from_iter(mock.log().iter().map(|op| op.end() - op.start()));
    let expected = [
        3_333_334, 3_333_334, 10_000, 10_000, 100_000, 200_000, 6_666_667,
    ];
    assert_eq!(times, expected.map(nanos));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_async_callback_that_a_host_callback_queues_makes_no_timeout_fire() -> Result<()> {
    let stream = Mock::builder().build()?.device(0).await?.stream();
    let own = stream.clone();
    let slow = async || std::thread::sleep(20 * MS);
    let inner = stream.then_try_host_callback(move || own.then_do_async_callback(slow))?;
    timeout(MS, async { inner.await?.await }).await.unwrap()
}
