//! Dedicated streams, on every platform.

use stream_executor::{DeviceConfig, ErrorKind, StreamConfig};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{Gate, assert_error, assert_pending, read, settle};

const LIMIT: usize = 32;
const NEEDS_A_KERNEL_THAT_SLEEPS: &str = "only these can leave an hour's kernel asleep";

cases![
    its_work_is_ordered_against_other_streams,
    the_limit_counts_those_that_are_held_or_busy,
    a_failed_one_leaves_the_next_working,
    it_does_not_wait_for_a_shared_native_queue
        .only(&[Target::Sim, Target::Host], NEEDS_A_KERNEL_THAT_SLEEPS)
        .prepare(no_draining),
    neither_it_nor_its_dependents_take_a_shared_native_queue
        .only(&[Target::Sim, Target::Host], NEEDS_A_KERNEL_THAT_SLEEPS)
        .prepare(no_draining),
];

fn no_draining(environment: &mut crate::harness::Environment) -> Outcome {
    environment.set("CUDA_SIM_DRAINING", "false");
    Ok(())
}

async fn its_work_is_ordered_against_other_streams(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc::<u32>(8).await?);
    let dedicated = || device.dedicated_stream(StreamConfig::new());
    let streams = [dedicated()?, device.stream(), dedicated()?];
    let timer = streams[0].start_timer()?;
    let mut expected = 0;
    // Runs of one, and runs longer than a batch on a shared native queue.
    for salt in 0..240 {
        let turn = if salt < 120 { salt } else { salt / 40 };
        steps.advance(&streams[turn as usize % 3], &data, salt)?;
        expected = stepped(expected, salt);
    }
    timer.stop()?.await?;
    assert_eq!(streams[0].download(&data)?.await?, [expected; 8]);
    Ok(())
}

async fn the_limit_counts_those_that_are_held_or_busy(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    let make = || device.dedicated_stream(StreamConfig::new());
    let mut held = Result::<Vec<_>, _>::from_iter((0..LIMIT).map(|_| make()))?;
    assert_error(make(), ErrorKind::QueueFull, &["dedicated", "32"]);

    let busy = held.pop().ok_or("there are some")?;
    let (gate, fill) = (Gate::on(&busy)?, busy.fill(&data, 1)?);
    drop(busy);
    assert_error(make(), ErrorKind::QueueFull, &["32"]);
    gate.open();
    fill.await?;
    for value in 2..100 {
        make()?.fill(&data, value)?.await?;
    }
    assert_eq!(read(&device, &data).await?, [99]);
    if cx.target == Target::Sim {
        // A native queue is freed just after its last future resolves, so a few can be in use.
        assert!(crate::harness::sim::control().live().streams < 50);
    }
    Ok(())
}

async fn a_failed_one_leaves_the_next_working(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc::<u32>(1).await?;
    for value in 0..2 * LIMIT as u32 {
        let stream = device.dedicated_stream(StreamConfig::new())?;
        stream.fill(&data, value)?.await?;
        let (_gate, skipped) = (Gate::on(&stream)?, stream.download(&data)?);
        stream.cancel();
        assert_error(skipped.await, ErrorKind::Cancelled, &[]);
        // An overwrite comes after the skipped read has retired.
        device.stream().fill(&data, value)?.await?;
    }
    Ok(())
}

const AN_HOUR: u32 = 3_600_000;

async fn it_does_not_wait_for_a_shared_native_queue(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (trouble, data) = (Trouble::load(cx, &device).await?, device.alloc(3).await?);
    let [from, to, own] = [0, 1, 2].map(|at| data.slice(at..=at).unwrap());
    let busy = device.stream();
    let started = busy.fill(&from, 0)?;
    let mut long = trouble.slow_copy(&busy, AN_HOUR, &from, &to)?;
    started.await?;
    settle().await;

    let dedicated = device.dedicated_stream(StreamConfig::new())?;
    dedicated.fill(&own, 7)?;
    assert_eq!(dedicated.download(&own)?.await?, [7]);
    assert_pending(&mut long);
    Ok(())
}

/// The long kernel stands for a collective whose other ranks are late.
async fn neither_it_nor_its_dependents_take_a_shared_native_queue(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (trouble, data) = (Trouble::load(cx, &device).await?, device.alloc(3).await?);
    let [from, to, own] = [0, 1, 2].map(|at| data.slice(at..=at).unwrap());
    let dedicated = device.dedicated_stream(StreamConfig::new())?;
    trouble.slow_copy(&dedicated, AN_HOUR, &from, &to)?;
    let mut dependent = device.stream().fill(&to, 1)?;
    settle().await;

    device.stream().fill(&own, 7)?;
    assert_eq!(read(&device, &own).await?, [7]);
    assert_pending(&mut dependent);
    Ok(())
}
