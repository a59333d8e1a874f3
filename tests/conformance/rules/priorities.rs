//! Who gets a native queue, and for how long.

use std::task::Poll;

use stream_executor::{Completion, Device, DeviceConfig, Priority, Stream, StreamConfig};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::Trouble;
use crate::support::{Gate, assert_pending, eventually, poll_once};

const SHARED_QUEUES: &str = "the driver may put two native queues in one of its own";

cases![
    high_work_and_allocation_pass_low_streams_that_hold_every_native_queue
        .except(&[Target::Cuda, Target::OpenCl], SHARED_QUEUES),
    equal_streams_take_turns_by_time,
];

/// Queues `count` kernels of so many `milliseconds` all at once, and gives their futures.
async fn backlog(
    (cx, stream): (Context, &Stream),
    count: usize,
    milliseconds: u32,
) -> Outcome<Vec<Completion<()>>> {
    let device = stream.device();
    let (trouble, none) = (Trouble::load(cx, &device).await?, device.alloc(0).await?);
    let _gate = Gate::on(stream)?;
    let launches = (0..count).map(|_| trouble.slow_copy(stream, milliseconds, &none, &none));
    Ok(launches.collect::<Result<_, _>>()?)
}

fn stream_of(device: &Device, priority: Priority) -> Stream {
    device.stream_with(StreamConfig::new().priority(priority))
}

/// The kernels outlast the test, which ends its process with them running.
async fn high_work_and_allocation_pass_low_streams_that_hold_every_native_queue(
    cx: Context,
) -> Outcome {
    let device = cx.device().await?;
    let (trouble, none) = (Trouble::load(cx, &device).await?, device.alloc(0).await?);
    let data = device.alloc::<u32>(4).await?;
    let mut running = Vec::new();
    for _ in 0..8 {
        let low = stream_of(&device, Priority::Low);
        running.push(trouble.slow_copy(&low, 20_000, &none, &none)?);
        for _ in 1..200 {
            trouble.slow_copy(&low, 20, &none, &none)?;
        }
    }
    let counters = || device.counters();
    let mut last = u64::MAX;
    eventually("the streams have their native queues", || {
        std::mem::replace(&mut last, counters().in_flight()) == last && last >= 8
    })
    .await;

    let high = stream_of(&device, Priority::High);
    high.fill(&data, 7)?;
    assert_eq!(high.download(&data)?.await?, [7; 4]);
    let fresh = device.alloc::<u32>(16).await?;
    assert_eq!(high.download(&fresh)?.await?, [0; 16]);
    running.iter_mut().for_each(assert_pending);
    Ok(())
}

async fn equal_streams_take_turns_by_time(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let data = device.alloc::<u32>(4).await?;
    let (first, second) = (device.stream(), device.stream());
    let mut launches = backlog((cx, &first), 200, 20).await?;
    launches.remove(0).await?;
    second.fill(&data, 1)?.await?;
    first.cancel();
    let has_run = |launch: &mut Completion<()>| matches!(poll_once(launch), Poll::Ready(Ok(())));
    let before = launches.iter_mut().map(has_run).filter(|&has| has).count();
    // It is 4 or fewer unless this thread is held up. A turn of a fixed length would be far more.
    assert!(before < 32, "{before} kernels ran first");
    Ok(())
}
