//! Closures that fail, at any point of their work.

use std::error::Error as _;
use std::io;

use cuda_sim::code;
use cudarc::driver::DriverError;
use cudarc::driver::sys::{CUresult, CUstreamCaptureMode};
use futures::executor::block_on;
use stream_executor::{DeviceConfig, ErrorKind};

use super::application::{Application, FOREVER, OnCuda, copy, native};
use crate::harness::{Context, ON_PURPOSE, Outcome, cases, sim};
use crate::support::{Gate, Witness, assert_error, eventually, failure_of, read, settle};

cases![
    work_queued_before_an_error_or_a_panic_still_ends_first.on_cuda(),
    an_error_keeps_its_kind_and_loses_no_device.on_cuda(),
    a_skipped_closure_is_dropped_uncalled.on_cuda(),
    poison_reaches_it_through_what_it_reads.on_cuda(),
    awaiting_its_own_stream_is_an_error.on_cuda(),
    a_capture_that_it_leaves_open_is_ended.on_cuda(),
    a_capture_that_cannot_be_ended_loses_the_device.on_the_simulator(),
    its_own_lack_of_memory_leaves_the_caches_alone.on_cuda(),
    a_fault_in_its_work_loses_the_device.on_cuda(),
    a_fault_leaks_its_value.on_the_simulator(),
    a_fault_that_it_meets_is_reported_as_the_loss.on_the_simulator(),
    each_failed_driver_call_is_an_error_or_harmless
        .on_the_simulator()
        .rounds(12),
];

async fn work_queued_before_an_error_or_a_panic_still_ends_first(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    for panics in [false, true] {
        let (stream, data) = (device.stream(), device.alloc::<u32>(4).await?);
        let to = data.clone();
        // SAFETY: both entries are on the lent stream, and touch only `data`.
        let failed = unsafe {
            stream.then_do_cuda((&data,), move |cuda| {
                app.pause(cuda.stream(), 30, 0).unwrap();
                cuda.stream().memset_zeros(&mut cuda.view_mut(&to)?)?;
                assert!(!panics, "{ON_PURPOSE}: half-way");
                Err::<(), _>("half-way".into())
            })?
        };
        let behind = failure_of(native(&stream));
        let (poisoned, fresh) = (device.stream().download(&data)?, device.stream());
        fresh.fill(&data, 7)?;
        let words = ["cuda:0", "half-way"];
        assert_error(failed.await, ErrorKind::Callback, &words);
        assert_error(behind.await, ErrorKind::Callback, &words);
        assert_error(poisoned.await, ErrorKind::Callback, &words);
        assert_eq!(fresh.download(&data)?.await?, [7; 4]);
    }
    Ok(())
}

async fn an_error_keeps_its_kind_and_loses_no_device(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let fail = |error: Box<dyn std::error::Error + Send + Sync>| {
        // SAFETY: it queues nothing.
        failure_of(unsafe { device.stream().then_do_cuda((), |_| Err::<(), _>(error)) })
    };
    let own = fail(io::Error::from(io::ErrorKind::NotFound).into()).await;
    let own = assert_error(own, ErrorKind::Callback, &["not found"]);
    assert!(own.source().is_some_and(|source| source.is::<io::Error>()));

    let ours = device.alloc::<u32>(1).await?.slice(..2).unwrap_err();
    assert_error(
        fail(ours.into()).await,
        ErrorKind::InvalidArgument,
        &["0..2"],
    );
    let short = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    assert_error(
        fail(short.into()).await,
        ErrorKind::OutOfMemory,
        &["OUT_OF_MEMORY"],
    );
    let another_gpus = DriverError(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_error(
        fail(another_gpus.into()).await,
        ErrorKind::Callback,
        &["700"],
    );

    // SAFETY: it queues nothing.
    let kept_by_cudarc = unsafe {
        device.stream().then_do_cuda((), move |cuda| {
            cuda.stream().context().record_err(Err::<(), _>(short));
            Ok(())
        })?
    };
    assert_error(kept_by_cudarc.await, ErrorKind::OutOfMemory, &[]);
    let (from, to) = (device.alloc_from([1]).await?, device.alloc(1).await?);
    Ok(copy(&device.stream(), &from, &to)?.await?)
}

async fn a_skipped_closure_is_dropped_uncalled(cx: Context) -> Outcome {
    let (stream, witness) = (cx.device().await?.stream(), Witness::default());
    let (_gate, call) = (Gate::on(&stream)?, witness.closure());
    // SAFETY: it queues nothing.
    let skipped = unsafe {
        stream.then_do_cuda((), |_| {
            call();
            Ok(())
        })?
    };
    stream.cancel();
    assert_error(skipped.await, ErrorKind::Cancelled, &[]);
    witness.all_dropped().await;
    assert_eq!(witness.calls(), 0);
    Ok(())
}

async fn poison_reaches_it_through_what_it_reads(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (good, bad) = (device.alloc_from([4]).await?, device.alloc(1).await?);
    let (stream, to) = (device.stream(), device.alloc(1).await?);
    let gate = Gate::on(&stream)?;
    stream.fill(&bad, 1)?;
    gate.fail("no data");
    let copied = copy(&device.stream(), &bad, &to)?.await;
    assert_error(copied, ErrorKind::Callback, &["no data"]);
    copy(&device.stream(), &good, &bad)?;
    assert_eq!(read(&device, &bad).await?, [4]);
    Ok(())
}

async fn awaiting_its_own_stream_is_an_error(cx: Context) -> Outcome {
    let stream = cx.device().await?.stream();
    let own = stream.clone();
    // SAFETY: it queues nothing.
    let awaited = unsafe { stream.then_do_cuda((), move |_| Ok(block_on(own.synchronize())))? };
    assert_error(awaited.await?, ErrorKind::InvalidArgument, &["own stream"]);
    Ok(())
}

async fn a_capture_that_it_leaves_open_is_ended(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let data = device.alloc::<u32>(1).await?;
    for is_broken in [false, true] {
        // SAFETY: it queues nothing.
        let captured = unsafe {
            device.stream().then_do_cuda((), move |cuda| {
                let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
                cuda.stream().begin_capture(relaxed)?;
                assert!(!is_broken || cuda.stream().synchronize().is_err());
                Ok(())
            })?
        };
        assert_error(captured.await, ErrorKind::InvalidArgument, &["capturing"]);
        device.stream().fill(&data, u32::from(is_broken) + 1)?;
        assert_eq!(read(&device, &data).await?, [u32::from(is_broken) + 1]);
    }
    Ok(())
}

/// The simulator has no captures of several streams, so it is told to answer as it would for one.
async fn a_capture_that_cannot_be_ended_loses_the_device(cx: Context) -> Outcome {
    let (device, witness) = (cx.device().await?, Witness::default());
    let (workspace, unmatched) = (
        witness.watch(()),
        CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
    );
    sim::control().fail_call("cuStreamEndCapture", 1, unmatched as code::Code);
    // SAFETY: it queues nothing.
    let joined = unsafe {
        device.stream().then_do_cuda((), move |cuda| {
            cuda.keep(workspace);
            let relaxed = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            Ok(cuda.stream().begin_capture(relaxed)?)
        })?
    };
    assert_error(
        joined.await,
        ErrorKind::DeviceLost,
        &["began on another stream"],
    );
    settle().await;
    assert_eq!(witness.drops(), 0);
    Ok(())
}

async fn its_own_lack_of_memory_leaves_the_caches_alone(cx: Context) -> Outcome {
    let device = cx.device().await?;
    drop(device.alloc::<u8>(4096).await?);
    eventually("the block is cached", || device.memory_stats().cached() > 0).await;
    let short = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    // SAFETY: it queues nothing.
    let failed =
        unsafe { (device.stream()).then_do_cuda((), move |_| Err::<(), _>(short.into()))? };
    assert_error(failed.await, ErrorKind::OutOfMemory, &[]);
    assert!(device.memory_stats().cached() > 0);
    Ok(())
}

async fn a_fault_in_its_work_loses_the_device(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let data = device.alloc(1).await?;
    assert!(device.fault().is_none());
    let faulted = app.pause_in_closure(&device.stream(), (10, code::LAUNCH_FAILED), &data)?;
    let dependent = failure_of(device.stream().download(&data));
    let first = assert_error(faulted.await, ErrorKind::DeviceLost, &["cuda:0"]);
    assert_error(
        dependent.await,
        ErrorKind::DeviceLost,
        &[&first.to_string()],
    );
    assert_error(native(&device.stream()), ErrorKind::DeviceLost, &[]);
    assert_eq!(
        device.fault().map(|fault| fault.to_string()),
        Some(first.to_string())
    );
    assert_error(device.cuda_context().await, ErrorKind::DeviceLost, &[]);
    Ok(())
}

async fn a_fault_leaks_its_value(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (captured, returned) = (Witness::default(), Witness::default());
    let (capture, value) = (captured.watch(()), returned.watch(()));
    // SAFETY: the kernel is on the lent stream, and touches no memory.
    let running = unsafe {
        device.stream().then_do_cuda((), move |cuda| {
            let _capture = capture;
            app.pause(cuda.stream(), FOREVER, 0).unwrap();
            Ok(value)
        })?
    };
    captured.all_dropped().await;
    sim::control().fault_now(0, code::ILLEGAL_ADDRESS);
    assert_error(running.await, ErrorKind::DeviceLost, &["700"]);
    settle().await;
    assert_eq!(returned.drops(), 0);
    Ok(())
}

async fn a_fault_that_it_meets_is_reported_as_the_loss(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc_from([1]).await?, device.alloc(1).await?);
    sim::control().fail_call("cuMemcpyDtoDAsync", 1, code::ILLEGAL_ADDRESS);
    let copied = copy(&device.stream(), &from, &to)?.await;
    assert_error(copied, ErrorKind::DeviceLost, &["700"]);
    assert!(device.is_lost());
    Ok(())
}

/// The first closure also makes cudarc's context, so the rounds go through those calls too.
async fn each_failed_driver_call_is_an_error_or_harmless(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc_from([6]).await?, device.alloc(1).await?);
    sim::control().fail_any_call(cx.round as u64 + 1, code::OUT_OF_MEMORY);
    let outcome = failure_of(copy(&device.stream(), &from, &to)).await;
    match (outcome, read(&device, &to).await) {
        (Ok(()), Ok(copied)) => assert_eq!(copied, [6]),
        (Err(error), Ok(_)) => panic!("{error}, but its output is not poisoned"),
        (_, Err(error)) => assert!(error.to_string().contains("OUT_OF_MEMORY"), "{error}"),
    }
    if !device.is_lost() {
        copy(&device.stream(), &from, &to)?.await?;
        assert_eq!(read(&device, &to).await?, [6]);
    }
    Ok(())
}
