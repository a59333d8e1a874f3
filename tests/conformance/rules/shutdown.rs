//! `shutdown` refuses new work, then drains, and affects only the handles of its own platform.

use stream_executor::ErrorKind;

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::plain_module;
use crate::support::{Gate, Witness, assert_error, assert_pending, read, settle};

cases![
    shutdown_refuses_new_work_and_drains_the_old,
    shutdown_waits_for_a_stream_whose_handles_are_gone,
    shutdown_leaves_other_handles_of_the_device_alone.except(&[Target::Mock], Target::FRESH),
    shutdown_can_be_repeated_and_passes_over_failed_streams,
];

async fn shutdown_refuses_new_work_and_drains_the_old(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let device = platform.device(0).await?;
    let data = device.alloc_from([1u32]).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    let download = stream.download(&data)?;

    let mut shutdown = Box::pin(platform.shutdown());
    assert_pending(&mut shutdown);
    assert_error(stream.fill(&data, 2), ErrorKind::Shutdown, &[]);
    assert_error(
        device.stream().then_do_host_callback(|| ()),
        ErrorKind::Shutdown,
        &[],
    );
    assert_error(device.alloc::<u32>(1).await, ErrorKind::Shutdown, &[]);
    assert_error(plain_module(&device).await, ErrorKind::Shutdown, &[]);
    assert_error(platform.device(0).await, ErrorKind::Shutdown, &[]);
    settle().await;
    assert_pending(&mut shutdown);

    gate.open();
    shutdown.await?;
    assert_eq!(download.await?, [1]);
    Ok(())
}

async fn shutdown_waits_for_a_stream_whose_handles_are_gone(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let stream = platform.device(0).await?.stream();
    let witness = Witness::default();
    let gate = Gate::on(&stream)?;
    stream.then_do_host_callback(witness.closure())?;
    drop(stream);

    let mut shutdown = Box::pin(platform.shutdown());
    assert_pending(&mut shutdown);
    gate.open();
    shutdown.await?;
    assert_eq!(witness.calls(), 1);
    Ok(())
}

async fn shutdown_leaves_other_handles_of_the_device_alone(cx: Context) -> Outcome {
    let (platform, device) = (cx.platform().await?, cx.device().await?);
    let data = platform.device(0).await?.alloc_from([1u32]).await?;
    let stream = device.stream();
    let gate = Gate::on(&stream)?;

    platform.shutdown().await?;
    stream.fill(&data, 2)?;
    gate.open();
    assert_eq!(read(&cx.device().await?, &data).await?, [2]);
    Ok(())
}

async fn shutdown_can_be_repeated_and_passes_over_failed_streams(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let stream = platform.device(0).await?.stream();
    let failure = Gate::on(&stream)?.fail("not the platform's");
    let (first, second) = tokio::join!(platform.shutdown(), platform.shutdown());
    first.and(second)?;
    platform.shutdown().await?;
    assert_error(failure.await, ErrorKind::Callback, &["not the platform's"]);
    Ok(())
}
