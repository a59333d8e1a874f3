//! Kernels written as Rust closures.

use std::sync::{Barrier, mpsc};

use stream_executor::{
    Device, ErrorKind, Kernel, LaunchDims, LaunchShape, ModuleSpec, Null, Result,
};

use crate::harness::{Context, ON_PURPOSE, Outcome, Target, cases};
use crate::kernels::{Steps, plain_spec};
use crate::support::{Gate, assert_error, assert_pending, read};

const HOST: &[Target] = &Target::CPU;
const REASON: &str = "Rust kernels run on Host";

cases![
    closure_runs_once_with_the_shape_of_the_launch.only(HOST, REASON),
    slices_are_exactly_the_buffers.only(HOST, REASON),
    shared_slice_is_only_a_read.only(HOST, REASON),
    aliased_and_mistyped_arguments_are_refused.only(HOST, REASON),
    kernels_of_two_streams_run_at_once
        .except(&[Target::Mock], "it runs one kernel at a time")
        .only(HOST, REASON),
    running_kernel_keeps_its_outcome_when_cancelled.only(HOST, REASON),
    rust_kernel_wins_over_source_of_the_same_name.only(HOST, REASON),
    panic_is_a_device_fault_with_its_message.only(HOST, REASON),
];

async fn load(device: &Device, spec: ModuleSpec) -> Result<Kernel> {
    device.load(spec).await?.kernel("kernel").await
}

fn copy() -> ModuleSpec {
    ModuleSpec::rust("kernel", |_: LaunchShape, from: &[u32], to: &mut [u32]| {
        to.copy_from_slice(from);
    })
}

async fn closure_runs_once_with_the_shape_of_the_launch(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (report, reports) = mpsc::channel();
    let spec = ModuleSpec::rust("kernel", move |shape: LaunchShape, scale: f32| {
        report.send((shape.grid(), shape.block(), scale)).unwrap();
    });
    let kernel = load(&device, spec).await?;
    let stream = device.stream();
    // SAFETY: the kernel is safe Rust.
    unsafe {
        stream.launch(&kernel, ((2, 3), (4, 5, 6)), (0.5f32,))?;
        stream.launch(&kernel, LaunchDims::for_len(0), (1.0f32,))?;
    }
    stream.synchronize().await?;
    assert_eq!(
        Vec::from_iter(reports.try_iter()),
        [([2, 3, 1], [4, 5, 6], 0.5)]
    );
    Ok(())
}

async fn slices_are_exactly_the_buffers(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = load(&device, copy()).await?;
    let (data, empty) = (
        device.alloc_from([1u32, 2, 3, 4, 5]).await?,
        device.alloc::<u32>(0).await?,
    );
    let stream = device.stream();
    // SAFETY: the kernel is safe Rust.
    unsafe {
        stream.launch(&kernel, (1, 1), (&data.slice(..2)?, &data.slice(2..4)?))?;
        stream.launch(&kernel, (1, 1), (&empty, &empty))?;
    }
    assert_eq!(stream.download(&data)?.await?, [1, 2, 1, 2, 5]);
    Ok(())
}

async fn shared_slice_is_only_a_read(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = load(&device, copy()).await?;
    let (from, to) = (
        device.alloc_from([1u32]).await?,
        device.alloc::<u32>(1).await?,
    );
    let stream = device.stream();
    let gate = Gate::on(&stream)?;
    // SAFETY: the kernel is safe Rust.
    unsafe { stream.launch(&kernel, (1, 1), (&from, &to))? };
    let mut result = device.stream().download(&to)?;
    assert_eq!(read(&device, &from).await?, [1]);
    assert_pending(&mut result);
    gate.open();
    assert_eq!(result.await?, [1]);
    Ok(())
}

async fn aliased_and_mistyped_arguments_are_refused(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let kernel = load(&device, copy()).await?;
    let (data, floats) = (
        device.alloc_from([1u32, 2, 3]).await?,
        device.alloc::<f32>(3).await?,
    );
    let unaligned = device.alloc::<u8>(13).await?.slice(1..)?;
    let stream = device.stream();
    // SAFETY: the kernel is safe Rust.
    let refusals = unsafe {
        [
            stream.launch(&kernel, (1, 1), (&data, &data)),
            stream.launch(&kernel, (1, 1), (&data.slice(..2)?, &data.slice(1..)?)),
            stream.launch(&kernel, (1, 1), (&floats, &data)),
            stream.launch(&kernel, (1, 1), (&unaligned, &data)),
            stream.launch(&kernel, (1, 1), (&data, 0u64)),
            stream.launch(&kernel, (1, 1), (Null,)),
        ]
    };
    for refusal in refusals {
        assert_error(
            refusal,
            ErrorKind::InvalidArgument,
            &["`kernel`", "argument"],
        );
    }
    assert_eq!(stream.download(&data)?.await?, [1, 2, 3]);
    Ok(())
}

async fn kernels_of_two_streams_run_at_once(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let barrier = Barrier::new(2);
    let spec = ModuleSpec::rust("kernel", move |_: LaunchShape| {
        barrier.wait();
    });
    let kernel = load(&device, spec).await?;
    // SAFETY: the kernel is safe Rust.
    let launch = || unsafe { device.stream().launch(&kernel, (1, 1), ()) };
    tokio::try_join!(launch()?, launch()?)?;
    Ok(())
}

async fn running_kernel_keeps_its_outcome_when_cancelled(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let stream = device.stream();
    let own = stream.clone();
    let spec = ModuleSpec::rust("kernel", move |_: LaunchShape, out: &mut [u32]| {
        own.cancel();
        out[0] = 1;
    });
    let (kernel, out) = (load(&device, spec).await?, device.alloc::<u32>(1).await?);
    // SAFETY: the kernel is safe Rust.
    unsafe { stream.launch(&kernel, (1, 1), (&out,))? }.await?;
    assert_error(stream.synchronize().await, ErrorKind::Cancelled, &[]);
    assert_eq!(read(&device, &out).await?, [1]);
    Ok(())
}

async fn rust_kernel_wins_over_source_of_the_same_name(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let rust = ModuleSpec::rust(
        "advance",
        |_: LaunchShape, _: u32, _: u32, data: &mut [u32]| {
            data.fill(77);
        },
    );
    for spec in [plain_spec().with(rust.clone()), rust.with(plain_spec())] {
        let steps = Steps::of(&device.load(spec).await?).await?;
        let (data, stream) = (device.alloc(1).await?, device.stream());
        steps.advance(&stream, &data, 1)?;
        steps.blend(&stream, &data, &data)?;
        assert_eq!(stream.download(&data)?.await?, [77 * 32]);
    }
    Ok(())
}

async fn panic_is_a_device_fault_with_its_message(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let spec = ModuleSpec::rust("kernel", |_: LaunchShape| panic!("{ON_PURPOSE}: row 12"));
    let kernel = load(&device, spec).await?;
    // SAFETY: the kernel is safe Rust.
    let launch = unsafe { device.stream().launch(&kernel, (1, 1), ())? };
    assert_error(launch.await, ErrorKind::DeviceLost, &["`kernel`", "row 12"]);
    Ok(())
}
