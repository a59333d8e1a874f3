//! A process can end at any moment. The harness checks that it exits with 0, in time, and with
//! nothing on stderr.

use std::cell::RefCell;
use std::sync::OnceLock;

use stream_executor::{Buffer, Device, Stream};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{Steps, Trouble};
use crate::support::{Gate, read};

cases![
    handles_in_a_static,
    handles_in_thread_locals,
    runtime_is_dropped_before_the_handles,
    work_is_in_flight.rounds(8),
    process_exit_is_called_with_work_in_flight.rounds(8),
    callback_is_still_blocked,
    applications_exit_handler_can_wait_for_the_gpu.only(
        &Target::CUDA_BACKEND,
        "only CUDA's calls are stopped at exit"
    ),
    device_is_still_opening.rounds(8),
    driver_is_still_starting
        .only(&Target::CUDA_BACKEND, "it is about `cuInit`")
        .prepare(|environment| {
            environment.set("CUDA_SIM_INIT_MILLISECONDS", "1000");
            Ok(())
        })
        .rounds(4),
];

type Handles = (Device, Steps, Buffer<u32>, Stream);

async fn used_handles(cx: Context) -> Outcome<Handles> {
    let device = cx.device().await?;
    let (steps, data) = (Steps::load(&device).await?, device.alloc(1).await?);
    let stream = device.stream();
    steps.advance(&stream, &data, 1)?;
    assert_eq!(read(&device, &data).await?, [1]);
    Ok((device, steps, data, stream))
}

async fn handles_in_a_static(cx: Context) -> Outcome {
    static HANDLES: OnceLock<Handles> = OnceLock::new();
    assert!(HANDLES.set(used_handles(cx).await?).is_ok());
    Ok(())
}

async fn applications_exit_handler_can_wait_for_the_gpu(cx: Context) -> Outcome {
    static HANDLES: OnceLock<Handles> = OnceLock::new();
    extern "C" fn flush() {
        // The exiting thread has lost its thread-locals by now.
        let flushing = std::thread::spawn(|| {
            let (_, _, data, stream) = HANDLES.get()?;
            futures::executor::block_on(stream.download(data).ok()?).ok()
        });
        assert_eq!(flushing.join().ok().flatten(), Some(vec![1]));
    }
    assert!(HANDLES.set(used_handles(cx).await?).is_ok());
    // SAFETY: `flush` is a plain function that lives as long as the process.
    assert_eq!(unsafe { libc::atexit(flush) }, 0);
    Ok(())
}

fn handles_in_thread_locals(cx: Context) -> Outcome {
    thread_local!(static HANDLES: RefCell<Option<Handles>> = const { RefCell::new(None) });
    let store = move || {
        // Registered first, so destroyed after any thread-locals of the library and of Tokio.
        HANDLES.set(None);
        HANDLES.set(Some(cx.runtime().block_on(used_handles(cx))?));
        Outcome::Ok(())
    };
    std::thread::spawn(store)
        .join()
        .expect("a panic ends the process")?;
    store()
}

fn runtime_is_dropped_before_the_handles(cx: Context) -> Outcome {
    let runtime = cx.runtime();
    let (_device, steps, data, stream) = runtime.block_on(used_handles(cx))?;
    let _pending = steps.advance(&stream, &data, 2)?;
    drop(runtime);
    Ok(())
}

async fn work_is_in_flight(cx: Context) -> Outcome {
    let (device, steps, data, stream) = used_handles(cx).await?;
    let trouble = Trouble::load(cx, &device).await?;
    let large = device.alloc::<u32>(1 << 22).await?;
    trouble.slow_copy(
        &device.stream(),
        500,
        &device.alloc(1).await?,
        &device.alloc(1).await?,
    )?;
    device.stream().download(&large)?;
    for salt in 0..2000 {
        steps.advance(&stream, &data, salt)?;
    }
    Ok(())
}

async fn process_exit_is_called_with_work_in_flight(cx: Context) -> Outcome {
    let _held = used_handles(cx).await?;
    work_is_in_flight(cx).await?;
    std::process::exit(0)
}

async fn callback_is_still_blocked(cx: Context) -> Outcome {
    let (_device, steps, data, stream) = used_handles(cx).await?;
    std::mem::forget(Gate::blocking(&stream)?.reached().await);
    steps.advance(&stream, &data, 2)?;
    Ok(())
}

async fn device_is_still_opening(cx: Context) -> Outcome {
    let time_limit = std::time::Duration::from_millis(cx.round as u64 % 8);
    let abandoned = tokio::time::timeout(time_limit, used_handles(cx)).await;
    abandoned.map_or(Ok(()), |finished| finished.map(drop))
}

/// The rounds return from `main`, or call `exit` on the main thread or on another.
async fn driver_is_still_starting(cx: Context) -> Outcome {
    let _ = tokio::time::timeout(std::time::Duration::from_millis(200), cx.device()).await;
    if cx.round % 4 >= 2 {
        std::process::exit(0);
    }
    Ok(())
}
