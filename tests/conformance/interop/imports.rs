//! Waiting for an application's own streams and events.

use std::sync::Arc;

use cuda_sim::code;
use cudarc::driver::sys::CUstreamCaptureMode;
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};
use stream_executor::{DeviceConfig, ErrorKind, Timeline};

use super::application::{Application, FOREVER, OnCuda, outside};
use crate::harness::{Context, Outcome, cases, sim};
use crate::kernels::{Steps, stepped};
use crate::support::{assert_error, assert_pending, failure_of, other_device, read, settle};

cases![
    awaiting_a_stream_waits_for_its_work.on_cuda(),
    the_legacy_stream_can_be_awaited.on_cuda(),
    our_streams_of_any_device_can_wait_for_an_event.on_cuda(),
    an_event_that_was_never_recorded_is_complete.on_cuda(),
    later_work_and_later_records_are_not_covered.on_the_simulator(),
    unfinished_imports_sleep_and_keep_no_shared_native_queue.on_the_simulator(),
    importing_a_stream_queues_no_wait_on_the_gpu.on_the_simulator(),
    the_sixty_fifth_import_waits_and_a_fault_ends_them_all.on_the_simulator(),
    a_fault_in_the_applications_work_is_an_error.on_cuda(),
    a_fault_that_came_before_the_import_is_an_error.on_the_simulator(),
    streams_that_a_worker_cannot_use_are_refused.on_cuda(),
    other_contexts_are_refused.on_the_simulator(),
    shutdown_refuses_imports.on_cuda(),
];

/// An event with cudarc's default flags, on which a wait would spin.
fn record(stream: &CudaStream) -> Outcome<&'static Arc<CudaEvent>> {
    Ok(Box::leak(Box::new(Arc::new(stream.record_event(None)?))))
}

async fn assert_awaits(cx: Context, app: &'static Application) -> Outcome {
    let device = cx.device().await?;
    let data = device.alloc_from([1u32; 4]).await?;
    outside(|| app.advance_buffer(&data, 2))?;
    device.import_cuda_stream(&app.stream).await?.await?;
    assert_eq!(read(&device, &data).await?, [stepped(1, 2); 4]);
    Ok(())
}

async fn awaiting_a_stream_waits_for_its_work(cx: Context) -> Outcome {
    assert_awaits(cx, Application::start(cx, 0)?).await
}

async fn the_legacy_stream_can_be_awaited(cx: Context) -> Outcome {
    let app = Application::with(cx, || Ok(CudaContext::new(0)?.default_stream()))?;
    assert_awaits(cx, app).await
}

async fn our_streams_of_any_device_can_wait_for_an_event(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (steps, data) = (
        Steps::load(&device).await?,
        device.alloc_from([1u32]).await?,
    );
    let theirs = outside(|| app.advance_buffer(&data, 2).and(record(&app.stream)))?;
    let event = device.import_cuda_event(theirs).await?;

    let (stream, elsewhere) = (device.stream(), other_device().await?.stream());
    stream.wait(&event)?;
    steps.advance(&stream, &data, 3)?;
    elsewhere.wait(&event)?;
    assert!(
        elsewhere
            .then_do_host_callback(|| theirs.is_complete())?
            .await?
    );
    assert_eq!(stream.download(&data)?.await?, [stepped(stepped(1, 2), 3)]);
    Ok(())
}

async fn an_event_that_was_never_recorded_is_complete(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let fresh = outside(|| Ok(Arc::new(app.context.new_event(None)?)))?;
    let outcome = failure_of(device.import_cuda_event(&fresh).await).await;
    std::mem::forget(fresh);
    Ok(outcome?)
}

async fn later_work_and_later_records_are_not_covered(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let theirs = outside(|| app.pause(&app.stream, 30, 0).and(record(&app.stream)))?;
    let of_stream = device.import_cuda_stream(&app.stream).await?;
    let of_event = device.import_cuda_event(theirs).await?;
    outside(|| {
        app.pause(&app.stream, FOREVER, 0)?;
        Ok(theirs.record(&app.stream)?)
    })?;
    of_stream.await?;
    of_event.await?;

    // Nor does a later record of finished work end the wait for an earlier one.
    let mut never = device.import_cuda_event(theirs).await?;
    outside(|| Ok(theirs.record(&app.context.default_stream())?))?;
    device.import_cuda_event(theirs).await?.await?;
    settle().await;
    assert_pending(&mut never);
    Ok(())
}

async fn unfinished_imports_sleep_and_keep_no_shared_native_queue(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let app = Application::start(cx, 0)?;
    let theirs = outside(|| app.pause(&app.stream, FOREVER, 0).and(record(&app.stream)))?;
    let (waiter, data) = (device.stream(), device.alloc::<u32>(1).await?);
    waiter.wait(&device.import_cuda_event(theirs).await?)?;
    let mut behind = waiter.fill(&data, 1)?;
    let mut whole = device.import_cuda_stream(&app.stream).await?;
    settle().await;

    assert_eq!(read(&device, &device.alloc_from([7]).await?).await?, [7]);
    assert_pending(&mut behind);
    assert_pending(&mut whole);
    assert_eq!(sim::control().spinning_waits(), 0);
    Ok(())
}

async fn importing_a_stream_queues_no_wait_on_the_gpu(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    outside(|| app.pause(&app.stream, FOREVER, 0))?;
    let mut plain = device.import_cuda_stream(&app.stream).await?;
    settle().await;
    assert_eq!(sim::control().calls("cuStreamWaitEvent"), 0);

    // A timeline's timestamps are on the native queue, which then has to wait.
    let _timeline = Timeline::record([&device]);
    let mut timed = device.import_cuda_stream(&app.stream).await?;
    settle().await;
    assert_pending(&mut plain);
    assert_pending(&mut timed);
    Ok(())
}

async fn the_sixty_fifth_import_waits_and_a_fault_ends_them_all(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    // Finished ones make room.
    for _ in 0..200 {
        device.import_cuda_stream(&app.stream).await?;
    }
    outside(|| app.pause(&app.stream, FOREVER, 0))?;
    let mut events = Vec::new();
    for _ in 0..64 {
        events.push(device.import_cuda_stream(&app.stream).await?);
    }
    let mut over = Box::pin(device.import_cuda_stream(&app.stream));
    assert_pending(&mut over);
    settle().await;
    assert_pending(&mut over);

    sim::control().fault_now(0, code::ILLEGAL_ADDRESS);
    assert_error(over.await, ErrorKind::DeviceLost, &["700"]);
    for event in events {
        assert_error(event.await, ErrorKind::DeviceLost, &["700"]);
    }
    Ok(())
}

async fn a_fault_in_the_applications_work_is_an_error(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let elsewhere = other_device().await?.stream();
    outside(|| app.pause(&app.stream, 50, code::LAUNCH_FAILED))?;
    let waited = async {
        elsewhere.wait(&device.import_cuda_stream(&app.stream).await?)?;
        elsewhere.synchronize().await
    };
    assert_error(waited.await, ErrorKind::DeviceLost, &["cuda:0"]);
    assert!(device.is_lost());
    Ok(())
}

/// cudarc's own `is_complete` reads this as "not yet".
async fn a_fault_that_came_before_the_import_is_an_error(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let theirs = outside(|| record(&app.stream))?;
    device.import_cuda_event(theirs).await?.await?;
    sim::control().fault_now(0, code::ASSERT);
    let awaited = failure_of(device.import_cuda_event(theirs).await).await;
    assert_error(awaited, ErrorKind::DeviceLost, &["710"]);
    Ok(())
}

async fn streams_that_a_worker_cannot_use_are_refused(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let refused = device
        .import_cuda_stream(&app.context.per_thread_stream())
        .await;
    assert_error(
        refused,
        ErrorKind::InvalidArgument,
        &["cuda:0", "per-thread"],
    );
    let refused = other_device().await?.import_cuda_stream(&app.stream).await;
    assert_error(refused, ErrorKind::Unsupported, &["host:0"]);

    let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    outside(|| Ok(app.stream.begin_capture(relaxed)?))?;
    let refused = device.import_cuda_stream(&app.stream).await;
    assert_error(refused, ErrorKind::InvalidArgument, &["capturing"]);
    outside(|| {
        app.context.bind_to_thread()?;
        // SAFETY: the stream is still capturing, and nothing else has the graph.
        unsafe { result::graph::destroy(result::stream::end_capture(app.stream.cu_stream())?)? };
        Ok(())
    })?;
    Ok(device.import_cuda_stream(&app.stream).await?.await?)
}

async fn other_contexts_are_refused(cx: Context) -> Outcome {
    let (device, far) = (cx.device().await?, Application::start(cx, 1)?);
    let invalid = ErrorKind::InvalidArgument;
    let refused = device.import_cuda_stream(&far.stream).await;
    assert_error(refused, invalid, &["cuda:0", "belongs to cuda:1"]);
    let refused = device
        .import_cuda_event(outside(|| record(&far.stream))?)
        .await;
    assert_error(refused, invalid, &["cuda:0", "belongs to cuda:1"]);

    // The simulator has only primary contexts, so another GPU's plays a second one of this GPU.
    // SAFETY: the context is live, and this handle to it is neither used nor dropped.
    let second =
        outside(|| Ok(unsafe { CudaContext::from_raw_context(0, 0, far.context.cu_ctx())? }))?;
    let refused = device.import_cuda_stream(&second.default_stream()).await;
    std::mem::forget(second);
    assert_error(refused, invalid, &["not the primary"]);
    Ok(())
}

async fn shutdown_refuses_imports(cx: Context) -> Outcome {
    let (platform, app) = (cx.platform().await?, Application::start(cx, 0)?);
    let device = platform.device(0).await?;
    platform.shutdown().await?;
    let refused = device.import_cuda_stream(&app.stream).await;
    assert_error(refused, ErrorKind::Shutdown, &[]);
    Ok(())
}
