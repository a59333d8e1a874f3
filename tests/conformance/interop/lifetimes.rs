//! What outlasts a closure that fails, and whose errors are whose.

use std::sync::mpsc;

use cuda_sim::code;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, DriverError, result};
use stream_executor::{DeviceConfig, ErrorKind, Result, Stream};
use tokio::sync::oneshot;

use super::application::{Application, FOREVER, OnCuda, copy, native};
use crate::harness::{Context, ON_PURPOSE, Outcome, cases, sim};
use crate::kernels::Trouble;
use crate::support::{Gate, Witness, assert_error, assert_pending, read, settle};

cases![
    what_failed_work_uses_is_kept_and_after_a_fault_leaked.on_the_simulator(),
    kept_values_are_dropped_once_the_work_has_ended.on_cuda(),
    a_kept_error_fails_only_its_own_closure.on_cuda(),
    an_error_kept_between_closures_fails_none.on_cuda(),
    kept_errors_make_a_view_skip_no_wait.on_the_simulator(),
];

fn leave_error(stream: &CudaStream) {
    let error = DriverError(CUresult::CUDA_ERROR_INVALID_VALUE);
    stream.context().record_err(Err::<(), _>(error));
}

#[derive(Clone, Copy)]
enum Ending {
    Error,
    Panic,
    KeptError,
}

const ENDINGS: [Ending; 3] = [Ending::Error, Ending::Panic, Ending::KeptError];

/// Queues a closure that starts a kernel, has `witness` watch a value that it uses, and fails.
fn fail_behind_a_kernel(
    (app, stream): (&'static Application, &Stream),
    (milliseconds, ending): (u32, Ending),
    witness: &Witness,
) -> Result<impl Future<Output = Result<impl Send + use<>>> + use<>> {
    let workspace = witness.watch(());
    // SAFETY: the kernel is on the lent stream, and touches no memory.
    unsafe {
        stream.then_do_cuda((), move |cuda| {
            app.pause(cuda.stream(), milliseconds, 0).unwrap();
            if let Ending::KeptError = ending {
                leave_error(cuda.stream());
                return Ok(workspace);
            }
            cuda.keep(workspace);
            assert!(matches!(ending, Ending::Error), "{ON_PURPOSE}");
            Err("half-way".into())
        })
    }
}

async fn what_failed_work_uses_is_kept_and_after_a_fault_leaked(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (witness, mut drains) = (Witness::default(), Vec::new());
    for ending in ENDINGS {
        let stream = device.stream();
        let gate = Gate::on(&stream)?;
        let failed = fail_behind_a_kernel((app, &stream), (FOREVER, ending), &witness)?;
        // With work behind it to skip, the error is given while the kernel runs.
        native(&stream)?;
        gate.open();
        assert_error(failed.await, ErrorKind::Callback, &[]);
        drains.push(stream.synchronize());
    }
    settle().await;
    drains.iter_mut().for_each(assert_pending);
    assert_eq!(witness.drops(), 0);

    sim::control().fault_now(0, code::ILLEGAL_ADDRESS);
    for drain in drains {
        assert!(drain.await.is_err() && device.is_lost());
    }
    settle().await;
    assert_eq!(witness.drops(), 0);
    Ok(())
}

async fn kept_values_are_dropped_once_the_work_has_ended(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let witness = Witness::default();
    for ending in ENDINGS {
        let failed = fail_behind_a_kernel((app, &device.stream()), (10, ending), &witness)?;
        assert_error(failed.await, ErrorKind::Callback, &[]);
        witness.all_dropped().await;
    }
    Ok(())
}

async fn a_kept_error_fails_only_its_own_closure(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (from, to) = (device.alloc_from([1]).await?, device.alloc(1).await?);
    let ((tell, has_error), (go_on, paused)) = (oneshot::channel(), mpsc::channel::<()>());
    // SAFETY: it queues nothing.
    let guilty = unsafe {
        device.stream().then_do_cuda((), move |cuda| {
            leave_error(cuda.stream());
            tell.send(()).ok();
            paused.recv().ok();
            Ok(())
        })?
    };
    has_error.await?;
    copy(&device.stream(), &from, &to)?.await?;
    drop(go_on);
    assert_error(guilty.await, ErrorKind::Callback, &["INVALID_VALUE"]);
    Ok(())
}

async fn an_error_kept_between_closures_fails_none(cx: Context) -> Outcome {
    let device = cx.configured(DeviceConfig::new(0).lanes(1)).await?;
    let (from, to) = (device.alloc_from([1]).await?, device.alloc(1).await?);
    // SAFETY: it queues nothing.
    let lent = unsafe { (device.stream()).then_do_cuda((), |cuda| Ok(cuda.stream().clone()))? };
    let (lent, context) = (lent.await?, device.cuda_context().await?);
    leave_error(&lent);
    leave_error(&context.default_stream());
    copy(&device.stream(), &from, &to)?.await?;
    assert!(context.check_err().is_err(), "the application's was taken");
    Ok(())
}

/// The simulated driver ends the process if the copy is not ordered after the writer before it, or
/// before the writer after it.
async fn kept_errors_make_a_view_skip_no_wait(cx: Context) -> Outcome {
    let (device, app) = (cx.device().await?, Application::start(cx, 0)?);
    let (trouble, stream) = (Trouble::load(cx, &device).await?, device.stream());
    let source = device.alloc_from([5u32; 4]).await?;
    let (middle, end) = (device.alloc::<u32>(4).await?, device.alloc::<u32>(4).await?);
    trouble.slow_copy(&stream, 20, &source, &middle)?;
    let (from, to) = (middle.clone(), end.clone());
    // SAFETY: the guards see the copy through before it returns.
    let copied = unsafe {
        stream.then_do_cuda((middle.as_read(), end.as_write()), move |cuda| {
            app.pause(&app.stream, 40, 0).unwrap();
            let (from, mut to) = (cuda.view(&from)?, cuda.view_mut(&to)?);
            leave_error(cuda.stream());
            let (from, _read) = from.device_ptr(&app.stream);
            let (to, _written) = to.device_ptr_mut(&app.stream);
            result::memcpy_dtod_async(to, from, 16, app.stream.cu_stream())?;
            leave_error(&app.stream);
            Ok(())
        })?
    };
    assert_error(copied.await, ErrorKind::Callback, &["INVALID_VALUE"]);
    device.stream().fill(&end, 1)?;
    assert_eq!(read(&device, &end).await?, [1; 4]);
    Ok(())
}
