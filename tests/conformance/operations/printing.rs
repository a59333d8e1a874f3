//! What a kernel prints has appeared when its future resolves.

use stream_executor::{DeviceConfig, ModuleSpec, StreamConfig, WaitPolicy};

use crate::harness::{Context, Outcome, Target, cases};

cases![
    output_has_appeared_when_the_future_resolves.except(&[Target::OpenCl], "it is about CUDA C")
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
