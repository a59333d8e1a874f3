//! Faults and holds on demand.

use std::time::Duration;

use futures::FutureExt;
use stream_executor::ErrorKind::{
    Cancelled, Compile, DeviceLost, InvalidArgument, OutOfMemory, Unavailable,
};
use stream_executor::{Mock, MockStep, PeerStatus, Platform, Result};
use tokio::time::{Instant, sleep};

use crate::{assert_error, counter, run};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn only_the_nth_allocation_fails_even_if_the_cache_could_serve_it() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    drop(device.alloc::<u32>(8).await?);
    mock.fail_nth(MockStep::Allocation, 2)?;
    drop(device.alloc::<u32>(8).await?);
    let words = ["allocation on mock:0", "the test"];
    assert_error(device.alloc::<u32>(8).await, OutOfMemory, &words);
    drop(device.alloc::<u32>(8).await?);
    assert_eq!(mock.steps(MockStep::Allocation), 4);
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test]
async fn the_nth_launch_fails_its_stream_and_poisons_what_it_writes() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    mock.fail_nth(MockStep::Launch, 2)?;
    let stream = device.stream();
    let [first, second, third] = [(); 3].map(|()| run(&stream, &kernel, &data).unwrap());
    first.await?;
    assert_error(second.await, Unavailable, &["launch of `step` on mock:0"]);
    assert_error(third.await, Unavailable, &["launch of `step` on mock:0"]);
    assert_error(device.stream().download(&data)?.await, Unavailable, &[]);
    let stream = device.stream();
    stream.fill(&data, 5)?;
    run(&stream, &kernel, &data)?;
    assert_eq!(stream.download(&data)?.await?, [6]);
    Ok(())
}

#[tokio::test]
async fn each_kind_of_copy_counts_once() -> Result<()> {
    let names = ["upload", "copy", "copy", "download"];
    for (nth, name) in (1..).zip(names) {
        let mock = Mock::builder().devices(2).build()?;
        let (device, len) = (mock.device(0).await?, 5 << 20);
        let (a, b) = (device.alloc(len).await?, device.alloc(len).await?);
        let far = mock.device(1).await?.alloc::<u8>(len).await?;
        mock.fail_nth(MockStep::Copy, nth)?;
        let stream = device.stream();
        stream.upload(&a, vec![1u8; len])?;
        stream.copy_to(&a, &far)?;
        stream.copy_to(&a, &b)?;
        stream.download(&b)?;
        let words = format!("{name} on mock:0");
        assert_error(stream.synchronize().await, Unavailable, &[&words]);
        assert_eq!(mock.steps(MockStep::Copy), nth);
    }
    Ok(())
}

#[tokio::test]
async fn the_nth_load_fails_and_the_next_works() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    mock.fail_nth(MockStep::Load, 1)?;
    assert_error(counter(&device, "step").await, Compile, &["load on mock:0"]);
    counter(&device, "step").await.map(drop)
}

#[tokio::test]
async fn a_failed_peer_step_spoils_one_link_until_the_next_try() -> Result<()> {
    for nth in 1..=4 {
        let platform = Platform::mock(2)?;
        Mock::of(&platform)?.fail_nth(MockStep::Peer, nth)?;
        let report = platform.enable_peer_access().await?;
        let is_failed = |(_, _, status): &(_, _, &PeerStatus)| !status.is_enabled();
        assert_eq!(report.iter().filter(is_failed).count(), 1);
        let report = platform.enable_peer_access().await?;
        assert_eq!(report.iter().filter(is_failed).count(), 0);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_loss_ends_running_and_held_work_at_once_and_spares_other_devices() -> Result<()> {
    let mock = Mock::builder().devices(2).build()?;
    mock.kernel_time("long", HOUR);
    let hold = mock.hold_kernel("stuck");
    let mut launches = Vec::new();
    for (ordinal, name) in [(0, "long"), (0, "stuck"), (1, "long")] {
        let device = mock.device(ordinal).await?;
        let (kernel, data) = (counter(&device, name).await?, device.alloc(1).await?);
        launches.push(run(&device.stream(), &kernel, &data)?);
    }
    hold.reached().await;
    sleep(HOUR / 2).await;
    let (device, lost_at) = (mock.device(0).await?, Instant::now());
    mock.lose(0)?;
    assert_eq!(device.lost().await.kind(), DeviceLost);
    let spared = launches.pop().unwrap();
    for launch in launches {
        assert_error(launch.await, DeviceLost, &["mock:0 is lost"]);
    }
    assert_eq!(lost_at.elapsed(), Duration::ZERO);
    spared.await?;
    assert_eq!(lost_at.elapsed(), HOUR / 2);
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test]
async fn a_device_is_lost_at_exactly_its_nth_operation() -> Result<()> {
    for nth in 1..=4 {
        let mock = Mock::builder().build()?;
        let device = mock.device(0).await?;
        let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
        mock.lose_at(0, nth)?;
        let stream = device.stream();
        let _timer = stream.start_timer()?;
        let steps = [
            stream.fill(&data, 1)?,
            run(&stream, &kernel, &data)?,
            stream.then_do_host_callback(|| ())?,
            stream.then_do_async_callback(|| async {})?,
        ];
        for (number, step) in (1..).zip(steps) {
            let expected = (number >= nth).then_some(DeviceLost);
            assert_eq!(step.await.err().map(|error| error.kind()), expected);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_held_kernel_has_started_so_a_cancel_does_not_end_it() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let (first, second) = (mock.hold_kernel("step"), mock.hold_kernel("step"));
    let stream = device.stream();
    let mut held = run(&stream, &kernel, &data)?;
    let behind = stream.then_do_host_callback(|| ())?;
    first.reached().await;
    stream.cancel();
    assert_error(behind.await, Cancelled, &[]);
    first.release();
    sleep(HOUR).await;
    assert!((&mut held).now_or_never().is_none());
    drop(second);
    held.await?;
    assert_eq!(device.stream().download(&data)?.await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn held_streams_take_no_native_queue_and_show_in_no_log() -> Result<()> {
    let mock = Mock::builder().build()?;
    let device = mock.device(0).await?;
    let mut held = Vec::new();
    for _ in 0..20 {
        let (stream, data) = (device.stream(), device.alloc(1).await?);
        let hold = mock.hold_stream(&stream)?;
        held.push((stream.fill(&data, 1u32)?, stream, hold));
    }
    mock.take_log();
    sleep(HOUR).await;
    device.stream().then_do_host_callback(|| ())?.await?;
    assert_eq!(mock.take_log().len(), 1);

    let (fill, stream, _hold) = held.pop().unwrap();
    stream.cancel();
    assert_error(fill.await, Cancelled, &[]);
    for (fill, _, hold) in held {
        hold.reached().await;
        hold.release();
        fill.await?;
    }
    assert_eq!(mock.log().len(), 19);
    Ok(())
}

#[tokio::test]
async fn controls_refuse_what_they_cannot_do() -> Result<()> {
    let mock = Mock::builder().devices(2).build()?;
    assert_error(mock.lose(2), InvalidArgument, &["device 2", "0 to 1"]);
    assert_error(mock.lose_at(2, 1), InvalidArgument, &["device 2"]);
    assert_error(mock.lose_at(0, 0), InvalidArgument, &["number 1"]);
    assert_error(mock.fail_nth(MockStep::Load, 0), InvalidArgument, &[]);
    assert_error(Mock::of(&Platform::host(1)?), InvalidArgument, &["Host"]);
    let stranger = Platform::mock(1)?.device(0).await?.stream();
    assert_error(mock.hold_stream(&stranger), InvalidArgument, &["another"]);
    Ok(())
}

#[tokio::test]
#[should_panic = "leaked buffers: 2 in device memory of mock:1, 48 bytes; 1 in pinned memory of mock:1"]
async fn buffers_that_are_left_are_reported() {
    let mock = Mock::builder().devices(2).build().unwrap();
    let device = mock.device(1).await.unwrap();
    std::mem::forget(device.alloc::<u32>(4).await);
    let _kept = (
        device.alloc::<u64>(4).await,
        device.alloc_pinned::<u8>(1).await,
    );
    mock.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn buffers_of_work_that_is_still_running_are_no_leak() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", HOUR);
    let device = mock.device(0).await?;
    let kernel = counter(&device, "step").await?;
    run(&device.stream(), &kernel, &device.alloc(1).await?)?;
    assert_eq!(device.memory_stats().count(), 1);
    mock.assert_no_leaks().await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_replay_is_held_for_its_kernels_and_takes_their_time() -> Result<()> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", HOUR);
    let device = mock.device(0).await?;
    let (kernel, data) = (
        counter(&device, "step").await?,
        device.alloc::<u32>(1).await?,
    );
    let mut builder = device.graph();
    for _ in 0..3 {
        // SAFETY: the kernel is a Rust closure.
        unsafe { builder.launch(&kernel, (1, 1), (&data,))? };
    }
    let (graph, hold) = (builder.build().await?, mock.hold_kernel("step"));
    let replay = device.stream().replay(&graph)?;
    hold.reached().await;
    hold.release();
    replay.await?;
    assert_eq!((mock.now(), mock.steps(MockStep::Launch)), (3 * HOUR, 1));
    Ok(())
}
