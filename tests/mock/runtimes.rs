//! A Mock is driven by whichever runtime uses it, or by none.

use std::sync::mpsc;
use std::time::Duration;

use futures::executor::block_on;
use stream_executor::{Buffer, Completion, DeviceConfig, Mock, QueueLimits, Result, Stream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::{counter, run};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Queues a launch of 5 ms and a download, and awaits neither.
async fn start() -> Result<(Completion<Vec<u32>>, Stream, Buffer<u32>)> {
    let mock = Mock::builder().build()?;
    mock.kernel_time("step", Duration::from_millis(5));
    let device = mock.device(0).await?;
    let (kernel, data) = (counter(&device, "step").await?, device.alloc(1).await?);
    let stream = device.stream();
    run(&stream, &kernel, &data)?;
    Ok((stream.download(&data)?, stream, data))
}

#[test]
fn it_works_with_no_runtime() -> Result<()> {
    assert_eq!(block_on(block_on(start())?.0)?, [1]);
    Ok(())
}

#[test]
fn work_outlives_the_runtime_that_queued_it() -> Result<()> {
    let (sender, receiver) = mpsc::channel();
    let runtime = runtime();
    runtime.block_on(async {
        let (_, stream, _) = start().await?;
        stream
            .then_do_host_callback(move || sender.send(()))
            .map(drop)
    })?;
    drop(runtime);
    receiver.recv().unwrap();
    Ok(())
}

#[test]
fn work_is_awaited_elsewhere_while_its_runtime_stands_still() -> Result<()> {
    let idle = runtime();
    assert_eq!(runtime().block_on(idle.block_on(start())?.0)?, [1]);
    assert_eq!(block_on(idle.block_on(start())?.0)?, [1]);
    Ok(())
}

#[test]
fn work_that_takes_no_time_needs_no_timers() -> Result<()> {
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let device = Mock::builder().build()?.device(0).await?;
        let (stream, data) = (device.stream(), device.alloc_from([3u8]).await?);
        stream.then_do_host_callback(|| std::thread::sleep(Duration::from_millis(20)))?;
        assert_eq!(stream.download(&data)?.await?, [3]);
        Ok(())
    })
}

#[tokio::test]
async fn an_idle_mock_holds_no_task() -> Result<()> {
    let (download, _stream, _data) = start().await?;
    download.await?;
    let metrics = tokio::runtime::Handle::current().metrics();
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
    assert_eq!(metrics.num_alive_tasks(), 0);
    Ok(())
}

#[test]
fn a_slow_callback_is_awaited_elsewhere_while_its_runtime_stands_still() -> Result<()> {
    let (idle, mock) = (runtime(), Mock::builder().build()?);
    let stream = block_on(mock.device(0))?.stream();
    let nap = || std::thread::sleep(Duration::from_millis(30));
    let queue = || {
        let _entered = idle.enter();
        stream.then_do_host_callback(nap)
    };
    block_on(queue()?)?;
    runtime().block_on(queue()?)?;
    runtime().block_on(mock.assert_no_leaks());
    Ok(())
}

#[test]
fn a_waiter_is_served_though_a_runtime_that_has_stopped_waited_after_it() -> Result<()> {
    let (idle, live) = (runtime(), runtime());
    let stream = idle.block_on(Mock::builder().build()?.device(0))?.stream();
    let (sender, receiver) = mpsc::channel::<()>();
    let mut blocked = stream.then_do_host_callback(move || receiver.recv())?;
    let (mut behind, pause) = (stream.synchronize(), Duration::from_millis(30));
    live.block_on(async { timeout(pause, &mut blocked).await.unwrap_err() });
    let waiting = live.spawn(blocked);
    live.block_on(tokio::task::yield_now());
    idle.block_on(async { timeout(pause, &mut behind).await.unwrap_err() });
    drop(sender);
    assert!(live.block_on(waiting).unwrap()?.is_err());
    Ok(())
}

#[test]
fn room_is_awaited_elsewhere_while_its_runtime_stands_still() -> Result<()> {
    let config = DeviceConfig::new(0).queue_limits(QueueLimits::default().stream_operations(1));
    let (idle, mock) = (runtime(), Mock::builder().build()?);
    let stream = idle.block_on(mock.device(config))?.stream();
    idle.block_on(async { stream.then_do_host_callback(|| ()).map(drop) })?;
    runtime().block_on(stream.ready())
}
