//! An inline stream calls the driver on its caller's thread, and keeps every other rule.
//!
//! The bodies run on the main thread, which alone is allowed to call the simulated driver.

use std::time::Duration;

use futures::FutureExt;
use futures::executor::block_on;
use stream_executor::{Device, DeviceConfig, ErrorKind, Stream, StreamConfig};

use crate::harness::{Context, Outcome, Target, cases, pocl, sim};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{Gate, assert_error, assert_pending, eventually, failure_of, read, settle};

cases![
    launches_keep_their_order_awaited_or_not,
    work_behind_a_callback_waits_for_it,
    work_that_nobody_polls_retires,
    streams_that_nobody_polls_give_up_their_native_queues,
    other_streams_see_what_it_wrote,
    earlier_future_does_not_wait_for_a_later_kernel
        .except(&[Target::Host], "the later kernel runs within its launch"),
    fault_fails_the_future.prepare(pocl::allow_faults),
    launch_is_over_when_the_call_returns.only(&[Target::Host], "only Host runs a kernel at once"),
    loop_of_launches_lets_other_tasks_run,
    another_executor_can_wait_within_a_task.except(&[Target::Mock], "it needs its runtime"),
    thread_keeps_its_own_context.only(&[Target::Sim], "it counts driver calls"),
];

fn inline(device: &Device) -> Stream {
    device.stream_with(StreamConfig::new().inline(true))
}

fn run(cx: Context, body: impl Future<Output = Outcome>) -> Outcome {
    cx.allow_driver_calls();
    cx.runtime().block_on(body)
}

fn launches_keep_their_order_awaited_or_not(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
        let (stream, mut expected) = (inline(&device), 0);
        for salt in 0..2000 {
            let launch = steps.advance(&stream, &data, salt)?;
            expected = stepped(expected, salt);
            match salt {
                ..100 => launch.await?,
                100..500 if salt % 7 == 0 => stream.synchronize().await?,
                500..600 => std::mem::forget(launch),
                _ => {}
            }
        }
        assert_eq!(stream.download(&data)?.await?, [expected]);
        Ok(())
    })
}

fn work_behind_a_callback_waits_for_it(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let (stream, data) = (inline(&device), device.alloc::<u32>(1).await?);
        stream.fill(&data, 1)?;
        let gate = Gate::on(&stream)?.reached().await;
        let mut fill = stream.fill(&data, 2)?;
        settle().await;
        assert_pending(&mut fill);
        gate.open();
        fill.await?;
        assert_eq!(read(&device, &data).await?, [2]);
        Ok(())
    })
}

fn work_that_nobody_polls_retires(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let stream = inline(&device);
        for _ in 0..3 {
            let _kept = stream.fill(&device.alloc::<u32>(1).await?, 1)?;
            eventually("the buffer is freed", || device.memory_stats().count() == 0).await;
            // The next round finds no worker looking after parked streams.
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    })
}

fn streams_that_nobody_polls_give_up_their_native_queues(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
        let (a, b) = (device.alloc::<u32>(1).await?, device.alloc(1).await?);
        let (one, other) = (inline(&device), inline(&device));
        std::mem::forget(one.fill(&a, 1)?);
        Ok(other.fill(&b, 2u32)?.await?)
    })
}

fn other_streams_see_what_it_wrote(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
        let streams = [inline(&device), inline(&device), device.stream()];
        let mut expected = 0;
        for (salt, stream) in (0..300).zip(streams.iter().cycle()) {
            steps.advance(stream, &data, salt)?;
            expected = stepped(expected, salt);
            if salt % 10 == 0 {
                assert_eq!(read(&device, &data).await?, [expected]);
            }
        }
        Ok(())
    })
}

fn earlier_future_does_not_wait_for_a_later_kernel(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let trouble = Trouble::load(cx, &device).await?;
        let (from, to) = (device.alloc(1).await?, device.alloc(1).await?);
        let stream = inline(&device);
        let fill = stream.fill(&from, 1)?;
        let mut slow = trouble.slow_copy(&stream, 1500, &from, &to)?;
        fill.await?;
        assert_pending(&mut slow);
        Ok(slow.await?)
    })
}

fn fault_fails_the_future(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let (trouble, data) = (Trouble::load(cx, &device).await?, device.alloc(1).await?);
        let stream = inline(&device);
        let (fault, behind) = (trouble.fault(&stream), stream.fill(&data, 1u32));
        for call in [fault, behind] {
            assert_error(failure_of(call).await, ErrorKind::DeviceLost, &["is lost"]);
        }
        Ok(())
    })
}

fn launch_is_over_when_the_call_returns(cx: Context) -> Outcome {
    let device = block_on(cx.device())?;
    let (steps, data) = (block_on(Steps::load(&device))?, block_on(device.alloc(1))?);
    let (stream, before) = (inline(&device), device.counters().done());
    let launch = steps.advance(&stream, &data, 1)?;
    assert_eq!(device.counters().done(), before + 1);
    Ok(launch.now_or_never().ok_or("it is pending")??)
}

fn loop_of_launches_lets_other_tasks_run(cx: Context) -> Outcome {
    cx.allow_driver_calls();
    cx.current_thread_runtime().block_on(async {
        let device = cx.device().await?;
        let (stream, data) = (inline(&device), device.alloc::<u32>(1).await?);
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            stream.fill(&data, 1)?.await?;
        }
        assert!(other.is_finished());
        Ok(())
    })
}

fn thread_keeps_its_own_context(cx: Context) -> Outcome {
    use cudarc::driver::result::ctx;

    run(cx, async {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
        let before = sim::control().calls("cuLaunchKernel");
        let launch = steps.advance(&inline(&device), &data, 1)?;
        assert_eq!(sim::control().calls("cuLaunchKernel"), before + 1);
        assert_eq!(ctx::get_current()?, None);
        launch.await?;
        assert_eq!(ctx::get_current()?, None);
        Ok(())
    })
}

fn another_executor_can_wait_within_a_task(cx: Context) -> Outcome {
    run(cx, async {
        let device = cx.device().await?;
        let (stream, data) = (inline(&device), device.alloc::<u32>(1).await?);
        (1..=500).try_for_each(|value| block_on(stream.fill(&data, value)?))?;
        assert_eq!(read(&device, &data).await?, [500]);
        Ok(())
    })
}
