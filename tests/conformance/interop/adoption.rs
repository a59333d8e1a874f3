//! An application's slices as buffers. On the simulated driver, a free on a runtime's thread, or
//! one that is not ordered after every use, ends the process.

use cuda_sim::code;
use cudarc::driver::sys::CUstreamCaptureMode;
use cudarc::driver::{CudaContext, CudaSlice, DevicePtr, result};
use stream_executor::{Device, ErrorKind, Result};

use super::application::{Application, FOREVER, OnCuda, outside};
use crate::harness::{Context, Outcome, cases, sim};
use crate::kernels::{Steps, Trouble, stepped};
use crate::support::{Gate, assert_error, assert_pending, eventually, other_device, read, settle};

cases![
    it_is_the_same_memory_behind_its_pending_work.on_cuda(),
    work_on_the_legacy_stream_comes_first.on_cuda(),
    tracked_work_on_another_stream_comes_first.on_cuda(),
    adopting_does_not_wait_for_that_work.on_the_simulator(),
    it_is_freed_once_our_work_has_ended.on_the_simulator(),
    freeing_leaves_its_stream_alone.on_the_simulator(),
    a_dropped_future_or_error_frees_it.on_the_simulator(),
    it_is_leaked_after_a_fault.on_the_simulator(),
    a_refusal_gives_it_back.on_the_simulator(),
    a_slice_of_the_per_thread_stream_is_refused.on_cuda(),
    its_address_decides_its_alignment.on_cuda(),
    peers_get_at_it_only_by_copies.on_the_simulator(),
];

fn slice_of(app: &Application, values: [u32; 4]) -> Outcome<CudaSlice<u32>> {
    outside(|| Ok(app.stream.clone_htod(&values)?))
}

fn frees() -> u64 {
    sim::control().calls("cuMemFree") + sim::control().calls("cuMemFreeAsync")
}

/// The reason for which `device` refuses `slice`, which the caller still has afterwards.
async fn refusal<T: stream_executor::Element>(
    device: &Device,
    slice: CudaSlice<T>,
) -> (Result<()>, CudaSlice<T>) {
    let refusal = device.adopt(slice).await.expect_err("it is refused");
    (Err(refusal.error().clone()), refusal.into_slice())
}

async fn assert_adopts(cx: Context, app: &'static Application) -> Outcome {
    let device = cx.device().await?;
    let (steps, mut slice) = (Steps::load(&device).await?, slice_of(app, [1; 4])?);
    let address = outside(|| Ok(slice.device_ptr(&app.stream).0))?;
    outside(|| app.advance_late(&app.stream, &mut slice, 2))?;
    let buffer = device.adopt(slice).await?;
    assert_eq!((buffer.device_ptr(), buffer.len()), (Some(address), 4));
    steps.advance(&device.stream(), &buffer.slice(1..)?, 3)?;
    let (once, twice) = (stepped(1, 2), stepped(stepped(1, 2), 3));
    assert_eq!(read(&device, &buffer).await?, [once, twice, twice, twice]);
    Ok(())
}

async fn it_is_the_same_memory_behind_its_pending_work(cx: Context) -> Outcome {
    assert_adopts(cx, Application::start(cx, 0)?).await
}

/// With no stream of its own, cudarc records no events.
async fn work_on_the_legacy_stream_comes_first(cx: Context) -> Outcome {
    let app = Application::with(cx, || Ok(CudaContext::new(0)?.default_stream()))?;
    assert_adopts(cx, app).await
}

async fn tracked_work_on_another_stream_comes_first(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (mut written, still_read) = (slice_of(app, [1; 4])?, slice_of(app, [5; 4])?);
    let copy = outside(|| {
        let (writer, reader) = (app.context.new_stream()?, app.context.new_stream()?);
        app.advance_late(&writer, &mut written, 2)?;
        app.pause(&reader, 40, 0)?;
        Ok(reader.clone_dtod(&still_read)?)
    })?;
    let written = device.adopt(written).await?;
    assert_eq!(read(&device, &written).await?, [stepped(1, 2); 4]);
    device
        .stream()
        .fill(&device.adopt(still_read).await?, 0)?
        .await?;
    assert_eq!(read(&device, &device.adopt(copy).await?).await?, [5; 4]);
    Ok(())
}

async fn adopting_does_not_wait_for_that_work(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let slice = slice_of(app, [1; 4])?;
    outside(|| app.pause(&app.stream, FOREVER, 0))?;
    let mut download = device.stream().download(&device.adopt(slice).await?)?;
    settle().await;
    assert_pending(&mut download);
    Ok(())
}

async fn it_is_freed_once_our_work_has_ended(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (trouble, to) = (Trouble::load(cx, &device).await?, device.alloc(4).await?);
    let (in_use, bytes) = (
        device.memory_stats().in_use(),
        sim::control().live().device_bytes,
    );
    let buffer = device.adopt(slice_of(app, [8; 4])?).await?;
    assert_eq!(device.memory_stats().in_use(), in_use);
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    trouble.slow_copy(&stream, 20, &buffer, &to)?;
    drop(buffer);
    settle().await;
    assert_eq!(frees(), 0);

    gate.open();
    assert_eq!(stream.download(&to)?.await?, [8; 4]);
    eventually("it is freed", || frees() == 1).await;
    device.import_cuda_stream(&app.stream).await?.await?;
    assert_eq!(sim::control().live().device_bytes, bytes);
    Ok(())
}

async fn freeing_leaves_its_stream_alone(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let buffer = device.adopt(slice_of(app, [8; 4])?).await?;
    assert_eq!(read(&device, &buffer).await?, [8; 4]);
    let (stream, global) = (
        &app.stream,
        CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
    );
    outside(|| {
        stream.begin_capture(global)?;
        drop(buffer);
        while frees() == 0 {
            std::thread::yield_now();
        }
        // SAFETY: the stream is capturing, and nothing else has the graph.
        unsafe { result::graph::destroy(result::stream::end_capture(stream.cu_stream())?)? };
        Ok(())
    })
}

async fn a_dropped_future_or_error_frees_it(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    drop(device.adopt(slice_of(app, [1; 4])?));
    let mut polled = Box::pin(device.adopt(slice_of(app, [2; 4])?));
    drop(crate::support::poll_once(&mut polled));
    drop(polled);
    let far = slice_of(Application::start(cx, 1)?, [3; 4])?;
    let refused = device.adopt(far).await.map_err(Into::into);
    assert_error(refused, ErrorKind::InvalidArgument, &["cuda:1"]);
    eventually("all three are freed", || frees() == 3).await;
    Ok(())
}

async fn it_is_leaked_after_a_fault(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let buffer = device.adopt(slice_of(app, [1; 4])?).await?;
    let spare = slice_of(app, [2; 4])?;
    let faulted = app.pause_in_closure(&device.stream(), (10, code::LAUNCH_FAILED), &buffer)?;
    drop(buffer);
    assert_error(faulted.await, ErrorKind::DeviceLost, &[]);
    let (reason, spare) = refusal(&device, spare).await;
    std::mem::forget(spare);
    assert_error(reason, ErrorKind::DeviceLost, &[]);
    settle().await;
    assert_eq!(frees(), 0);
    Ok(())
}

async fn a_refusal_gives_it_back(cx: Context) -> Outcome {
    let (platform, app) = (cx.platform().await?, Application::start(cx, 1)?);
    let slice = slice_of(app, [1, 2, 3, 4])?;
    let (reason, slice) = refusal(&other_device().await?, slice).await;
    assert_error(reason, ErrorKind::Unsupported, &["host:0"]);
    let (reason, slice) = refusal(&platform.device(0).await?, slice).await;
    assert_error(reason, ErrorKind::InvalidArgument, &["cuda:0", "cuda:1"]);

    let device = platform.device(1).await?;
    sim::control().fail_call("cuStreamWaitEvent", 2, code::INVALID_VALUE);
    let (reason, slice) = refusal(&device, slice).await;
    assert_error(reason, ErrorKind::InvalidArgument, &["cuStreamWaitEvent"]);
    platform.shutdown().await?;
    let (reason, slice) = refusal(&device, slice).await;
    assert_error(reason, ErrorKind::Shutdown, &[]);

    let device = cx.platform().await?.device(1).await?;
    assert_eq!(
        read(&device, &device.adopt(slice).await?).await?,
        [1, 2, 3, 4]
    );
    Ok(())
}

async fn a_slice_of_the_per_thread_stream_is_refused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let memory = device.alloc::<u32>(4).await?;
    let address = memory.device_ptr().ok_or("no address")?;
    // SAFETY: the memory is there, and the slice is never used or dropped.
    let slice = outside(|| unsafe {
        let stream = CudaContext::new(0)?.per_thread_stream();
        Ok(stream.upgrade_device_ptr::<u32>(address, 4))
    })?;
    let (reason, slice) = refusal(&device, slice).await;
    std::mem::forget(slice);
    assert_error(reason, ErrorKind::InvalidArgument, &["per-thread"]);
    Ok(())
}

async fn its_address_decides_its_alignment(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let whole = slice_of(app, [1, 2, 3, 4])?;
    let address = outside(|| Ok(whole.leak()))?;
    let part = |skip, len| {
        // SAFETY: each lies within the leaked memory, and none is ever dropped.
        outside(|| Ok(unsafe { app.stream.upgrade_device_ptr::<u32>(address + skip, len) }))
    };

    let (reason, odd) = refusal(&device, part(2, 2)?).await;
    std::mem::forget(odd);
    assert_error(reason, ErrorKind::InvalidArgument, &["aligned to 4"]);
    let (inner, empty) = (
        device.adopt(part(4, 2)?).await?,
        device.adopt(part(0, 0)?).await?,
    );
    std::mem::forget((inner.clone(), empty.clone()));
    assert_error(
        inner.cast::<u64>(),
        ErrorKind::InvalidArgument,
        &["aligned to 8"],
    );
    assert_eq!(read(&device, &inner).await?, [2, 3]);
    assert_eq!(read(&device, &empty).await?, [0; 0]);
    Ok(())
}

/// Where the driver has pools, cudarc allocates from them, and a peer's grant does not cover that.
async fn peers_get_at_it_only_by_copies(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    platform.enable_peer_access().await?;
    let (near, far) = (platform.device(0).await?, platform.device(1).await?);
    let here = near
        .adopt(slice_of(Application::start(cx, 0)?, [0; 4])?)
        .await?;
    let there = far
        .adopt(slice_of(Application::start(cx, 1)?, [0; 4])?)
        .await?;
    let launched = Steps::load(&far).await?.advance(&far.stream(), &here, 1);
    assert_error(
        launched,
        ErrorKind::InvalidArgument,
        &["adopted", "copy_to"],
    );

    let plain = far.alloc::<u32>(4).await?;
    let recorded = far.graph().copy_to(&here, &plain);
    assert_error(recorded, ErrorKind::InvalidArgument, &["adopted"]);
    for (value, stream) in [(1, near.stream()), (2, far.stream())] {
        far.stream().fill(&plain, value)?;
        stream.copy_to(&plain, &here)?;
        stream.copy_to(&here, &there)?;
        far.stream().fill(&plain, 0)?;
        stream.copy_to(&here, &plain)?;
        assert_eq!(read(&far, &there).await?, [value; 4]);
        assert_eq!(read(&far, &plain).await?, [value; 4]);
    }
    Ok(())
}
