//! What a kernel prints has appeared when its future resolves.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::time::Duration;

use stream_executor::{DeviceConfig, ModuleSpec, StreamConfig, WaitPolicy};

use crate::harness::{Context, Outcome, Target, cases};
use crate::support::eventually;

cases![
    output_has_appeared_when_the_future_resolves.except(&[Target::OpenCl], "it is about CUDA C"),
    printing_does_not_wait_for_a_reader_of_another_c_stream
        .except(&[Target::OpenCl], "it is about CUDA C"),
];

/// The harness makes standard output a file, for which C keeps a buffer.
#[track_caller]
fn assert_greeted(number: i32) {
    let printed = std::fs::read_to_string("/proc/self/fd/1").unwrap();
    assert!(
        printed.ends_with(&format!("hello {number}\n")),
        "{printed:?}"
    );
}

async fn output_has_appeared_when_the_future_resolves(cx: Context) -> Outcome {
    // A wait that only polls is the one that would leave the output in the driver.
    let config = DeviceConfig::new(0).wait_policy(WaitPolicy::Spin);
    let device = cx.configured(config).await?;
    let spec = ModuleSpec::cuda(include_str!("../kernels/greet.cu"));
    let greet = device.load(spec).await?.kernel("greet").await?;
    let (stream, data) = (device.stream(), device.alloc::<u32>(1).await?);
    // SAFETY: the kernel touches no memory.
    let launch = |stream: &stream_executor::Stream, number| unsafe {
        stream.launch(&greet, (1, 1), (number,))
    };

    launch(&stream, 1)?.await?;
    assert_greeted(1);

    let unawaited = launch(&stream, 2)?;
    stream.download(&data)?.await?;
    assert_greeted(2);
    drop(unawaited);

    let mut builder = device.graph();
    // SAFETY: the kernel touches no memory.
    unsafe { builder.launch(&greet, (1, 1), (3,))? };
    stream.replay(&builder.build().await?)?.await?;
    assert_greeted(3);

    let inline = device.stream_with(StreamConfig::new().inline(true));
    let on_own_thread = || futures::executor::block_on(launch(&inline, 4)?);
    std::thread::scope(|scope| scope.spawn(on_own_thread).join().unwrap())?;
    assert_greeted(4);
    Ok(())
}

/// Whether another thread is within a call on `file`, which must be an open stream.
unsafe fn is_locked(file: *mut libc::FILE) -> bool {
    unsafe extern "C" {
        fn ftrylockfile(file: *mut libc::FILE) -> c_int;
        fn funlockfile(file: *mut libc::FILE);
    }
    // SAFETY: the caller's promise; and only a lock that was taken is released.
    unsafe {
        let is_locked = ftrylockfile(file) != 0;
        if !is_locked {
            funlockfile(file);
        }
        is_locked
    }
}

/// A thread that waits for input holds the lock of its stream, as one at a prompt does.
async fn printing_does_not_wait_for_a_reader_of_another_c_stream(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let spec = ModuleSpec::cuda(include_str!("../kernels/greet.cu"));
    let greet = device.load(spec).await?.kernel("greet").await?;

    let (read_end, write_end) = std::io::pipe()?;
    // SAFETY: the stream takes over the descriptor, and is never closed.
    let file = unsafe { libc::fdopen(read_end.into_raw_fd(), c"r".as_ptr()) } as usize;
    // SAFETY: the stream is open.
    let reader = std::thread::spawn(move || unsafe { libc::fgetc(file as _) });
    // SAFETY: the stream is open.
    eventually("the reader blocks", || unsafe { is_locked(file as _) }).await;
    // The pipe closes in the end, so that a launch that waits for it fails the test and does not hang.
    let (_done, wait) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || drop((wait.recv_timeout(Duration::from_secs(10)), write_end)));

    // SAFETY: the kernel touches no memory.
    unsafe { device.stream().launch(&greet, (1, 1), (1,))? }.await?;
    assert_greeted(1);
    // SAFETY: the stream is open.
    let still_reads = unsafe { is_locked(file as _) } && !reader.is_finished();
    assert!(still_reads, "the launch has waited for the reader");
    Ok(())
}
