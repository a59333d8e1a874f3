//! Any handle works from any thread or runtime, and drops in any order.

use std::any::Any;
use std::thread;

use futures::executor::block_on;
use stream_executor::{Device, ErrorKind, Result};

use crate::harness::{Context, Need, Outcome, Target, cases, pocl};
use crate::kernels::{Steps, plain_module, stepped};
use crate::support::usage::namesake_threads;
use crate::support::{
    Gate, Witness, assert_error, assert_pending, eventually, other_device, read, settle,
};

cases![
    sixty_four_tasks_on_four_workers_get_their_own_results,
    two_devices_work_in_one_task,
    many_threads_share_one_stream,
    concurrent_opens_share_one_device,
    everything_works_with_no_runtime_at_all,
    handles_outlive_the_runtime_that_made_them,
    handles_drop_in_any_order,
    future_wakes_the_task_that_polled_it_last,
    async_callback_runs_on_the_runtime_that_queued_it,
    async_callback_of_a_dropped_runtime_fails_with_shutdown,
    running_async_callback_fails_when_its_runtime_is_dropped,
    application_can_capture_a_graph_while_work_completes
        .only(&Target::CUDA_BACKEND, "graph capture is CUDA's own"),
    drivers_threads_are_told_from_ours
        .only(
            &[Target::Sim, Target::OpenCl],
            "only these drivers' threads are known"
        )
        .needs_on(Target::OpenCl, Need::Pocl),
];

/// The tests that count the library's threads rely on this.
async fn drivers_threads_are_told_from_ours(cx: Context) -> Outcome {
    let _device = cx.device().await?;
    let expected = match cx.target {
        Target::Sim => 1,
        _ => pocl::threads(),
    };
    eventually("only the driver's are left", || {
        namesake_threads() == expected
    })
    .await;
    Ok(())
}

async fn yielding_job(device: Device, steps: Steps, value: u32) -> Result<()> {
    let data = device.alloc_from(vec![value; 100]).await?;
    tokio::task::yield_now().await;
    let stream = device.stream();
    steps.advance(&stream, &data, value)?;
    tokio::task::yield_now().await;
    let download = stream.download(&data)?;
    tokio::task::yield_now().await;
    drop(data);
    assert_eq!(download.await?, [stepped(value, value); 100]);
    Ok(())
}

fn sixty_four_tasks_on_four_workers_get_their_own_results(cx: Context) -> Outcome {
    cx.multi_thread_runtime().block_on(async {
        let device = cx.device().await?;
        let steps = Steps::load(&device).await?;
        let tasks = (0..64).map(|task| {
            let (device, steps) = (device.clone(), steps.clone());
            tokio::spawn(async move {
                for round in 0..20 {
                    yielding_job(device.clone(), steps.clone(), task * 100 + round).await?;
                }
                Result::<()>::Ok(())
            })
        });
        for task in tasks.collect::<Vec<_>>() {
            task.await??;
        }
        Ok(())
    })
}

async fn two_devices_work_in_one_task(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let first = platform.device(0).await?;
    // A machine with one GPU may have no C++ compiler either, so the second device runs no kernel.
    let second = match platform.device_count() {
        1 => other_device().await?,
        count => platform.device(count - 1).await?,
    };
    let steps = Steps::load(&first).await?;
    for value in 0..20 {
        let (a, b) = (first.alloc::<u32>(2).await?, second.alloc(2).await?);
        second.stream().fill(&b, value)?;
        tokio::task::yield_now().await;
        first.stream().copy_to(&b, &a)?;
        steps.advance(&first.stream(), &a, 1)?;
        second.stream().copy_to(&a, &b)?;
        assert_eq!(read(&second, &b).await?, [stepped(value, 1); 2]);
    }
    Ok(())
}

fn many_threads_share_one_stream(cx: Context) -> Outcome {
    let device = block_on(cx.device())?;
    let (steps, data) = (
        block_on(Steps::load(&device))?,
        block_on(device.alloc::<u32>(4))?,
    );
    let stream = device.stream();
    thread::scope(|scope| {
        for index in 0..4 {
            let (steps, stream, own) = (&steps, &stream, data.slice(index..index + 1).unwrap());
            scope.spawn(move || {
                cx.forbid_driver_calls();
                for salt in 0..500 {
                    let launch = steps.advance(stream, &own, salt).unwrap();
                    if salt % 50 == 0 {
                        block_on(launch).unwrap();
                    }
                }
            });
        }
    });
    assert_eq!(
        block_on(stream.download(&data)?)?,
        [(0..500).fold(0, stepped); 4]
    );
    Ok(())
}

async fn concurrent_opens_share_one_device(cx: Context) -> Outcome {
    let opens = (0..16).map(|_| tokio::spawn(cx.device()));
    let mut devices = Vec::new();
    for open in opens.collect::<Vec<_>>() {
        devices.push(open.await??);
    }
    let data = devices[0].alloc_from([1u32]).await?;
    for device in &devices {
        assert_eq!(read(device, &data).await?, [1]);
    }
    Ok(())
}

fn everything_works_with_no_runtime_at_all(cx: Context) -> Outcome {
    block_on(async {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc_from([1]).await?);
        let stream = device.stream();
        stream.ready().await?;
        steps.advance(&stream, &data, 1)?;
        let download = stream.download(&data)?;
        assert_eq!(stream.then_try_async_callback(|| download)?.await?, [32]);
        Ok(())
    })
}

fn handles_outlive_the_runtime_that_made_them(cx: Context) -> Outcome {
    let (stream, steps, data, gate, queued) = cx.runtime().block_on(async {
        let device = cx.device().await?;
        let (steps, data) = (Steps::load(&device).await?, device.alloc_from([1]).await?);
        let stream = device.stream();
        let gate = Gate::blocking(&stream)?;
        let mut queued = steps.advance(&stream, &data, 1)?;
        assert_pending(&mut queued);
        Outcome::Ok((stream, steps, data, gate, queued))
    })?;
    cx.runtime().block_on(async {
        gate.open();
        queued.await?;
        steps.advance(&stream, &data, 2)?;
        assert_eq!(stream.download(&data)?.await?, [stepped(32, 2)]);
        Ok(())
    })
}

async fn handles_drop_in_any_order(cx: Context) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(cx.seed);
    for _ in 0..10 {
        let platform = cx.platform().await?;
        let device = platform.device(0).await?;
        let (module, steps) = (plain_module(&device).await?, Steps::load(&device).await?);
        let (data, stream) = (device.alloc_from([1]).await?, device.stream());
        let (gate, timer) = (Gate::on(&stream)?, stream.start_timer()?);
        let (launch, event) = (steps.advance(&stream, &data, 1)?, stream.record()?);
        let download = stream.download(&data)?;

        let mut handles: [Box<dyn Any + Send>; 10] = [
            Box::new(platform),
            Box::new(device),
            Box::new(module),
            Box::new(steps),
            Box::new(data),
            Box::new(stream),
            Box::new(gate),
            Box::new(timer),
            Box::new(launch),
            Box::new(event),
        ];
        rng.shuffle(&mut handles);
        for handle in handles {
            tokio::task::spawn_blocking(|| drop(handle)).await?;
        }
        assert_eq!(download.await?, [32]);
    }
    Ok(())
}

async fn future_wakes_the_task_that_polled_it_last(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let gate = Gate::on(&stream)?;
    let (mut callback, mut event) = (stream.then_do_host_callback(|| 1)?, stream.record()?);
    assert_pending(&mut callback);
    assert_pending(&mut event);
    let (callback, event) = (tokio::spawn(callback), tokio::spawn(event));
    settle().await;
    gate.open();
    assert_eq!(callback.await??, 1);
    Ok(event.await??)
}

fn async_callback_runs_on_the_runtime_that_queued_it(cx: Context) -> Outcome {
    let (first, second) = (cx.multi_thread_runtime(), cx.multi_thread_runtime());
    let stream = first.block_on(cx.device())?.stream();
    let queue_from = |runtime: &tokio::runtime::Runtime| {
        let _inside = runtime.enter();
        stream.then_do_async_callback(|| async { tokio::runtime::Handle::current().id() })
    };
    let (on_second, on_first) = (queue_from(&second)?, queue_from(&first)?);
    assert_eq!(first.block_on(on_second)?, second.handle().id());
    assert_eq!(second.block_on(on_first)?, first.handle().id());
    Ok(())
}

fn async_callback_of_a_dropped_runtime_fails_with_shutdown(cx: Context) -> Outcome {
    let stream = block_on(cx.device())?.stream();
    let witness = Witness::default();
    let gate = Gate::blocking(&stream)?;
    let closure = witness.closure();
    let mut orphan = None;
    cx.runtime().block_on(async {
        orphan = Some(stream.then_do_async_callback(|| async { closure() }));
    });
    let behind = stream.then_do_host_callback(witness.closure())?;

    gate.open();
    assert_error(
        block_on(orphan.ok_or("not queued")??),
        ErrorKind::Shutdown,
        &["runtime"],
    );
    assert_error(block_on(behind), ErrorKind::Shutdown, &["runtime"]);
    cx.runtime().block_on(witness.all_dropped());
    assert_eq!(witness.calls(), 0);
    Ok(())
}

fn running_async_callback_fails_when_its_runtime_is_dropped(cx: Context) -> Outcome {
    let stream = block_on(cx.device())?.stream();
    let gate = cx
        .runtime()
        .block_on(async { Outcome::Ok(Gate::on(&stream)?.reached().await) })?;
    assert_error(
        block_on(stream.synchronize()),
        ErrorKind::Shutdown,
        &["runtime"],
    );
    assert_error(block_on(gate.open()), ErrorKind::Shutdown, &["runtime"]);
    Ok(())
}

/// In global mode, an unsafe call from any other thread breaks the capture, unless that thread has
/// opted out.
fn application_can_capture_a_graph_while_work_completes(cx: Context) -> Outcome {
    use cudarc::driver::{result, sys};

    let application = thread::spawn(move || -> Outcome {
        let device = block_on(cx.device())?;
        // SAFETY: each handle comes from the call before, and is used on this thread only.
        let own = unsafe {
            result::ctx::set_current(result::primary_ctx::retain(result::device::get(0)?)?)?;
            let own = result::stream::create(result::stream::StreamKind::NonBlocking)?;
            let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
            result::stream::begin_capture(own, global)?;
            own
        };

        block_on(async {
            let (steps, data) = (Steps::load(&device).await?, device.alloc_from([1]).await?);
            let stream = device.stream();
            let timer = stream.start_timer()?;
            steps.advance(&stream, &data, 1)?;
            timer.stop()?.await?;
            assert_eq!(stream.download(&data)?.await?, [32]);
            drop((steps, data));
            device.trim().await
        })?;

        // SAFETY: the stream is capturing, and nothing else has the graph.
        unsafe { result::graph::destroy(result::stream::end_capture(own)?)? };
        Ok(())
    });
    application.join().expect("a panic ends the process")
}
