//! A Rust kernel that runs in place of a module's own is launched by that module's rules.

use stream_executor::ErrorKind::{Cancelled, InvalidArgument};
use stream_executor::{Kernel, LaunchDims, LaunchShape, ModuleSpec, Result};

use crate::harness::{Context, Outcome, Target, cases};
use crate::kernels::{ADVANCE_PTX, stepped};
use crate::support::{Gate, assert_error, failure_of, read};

const CPU: &[Target] = &Target::CPU;
const RUST: &str = "only the CPU runs Rust kernels";

cases![
    twin_that_differs_from_its_kernel_is_an_error
        .only(CPU, RUST)
        .rounds(2),
    limits_of_the_kernel_hold_for_its_twin
        .only(CPU, RUST)
        .rounds(2),
    accesses_of_the_kernel_hold_for_its_twin
        .only(CPU, RUST)
        .rounds(2),
    twin_still_checks_what_ptx_leaves_untyped
        .only(CPU, RUST)
        .rounds(2),
    required_block_of_ptx_is_the_only_one.except(&[Target::OpenCl], "it runs no PTX"),
];

const SCALE: &str = "__global__ void __launch_bounds__(64)
    scale(int n, float a, const float* __restrict__ x, float* y, unsigned salt)";

/// The kernel `name` of `spec`, with `twin` in its place. On Mock, every other round gives the twin
/// as a stand-in.
async fn twinned(cx: Context, spec: ModuleSpec, twin: ModuleSpec, name: &str) -> Result<Kernel> {
    let spec = match cx.target {
        Target::Mock if cx.round.is_multiple_of(2) => cx.mock().stand_in(twin).map(|()| spec)?,
        _ => spec.with(twin),
    };
    cx.device().await?.load(spec).await?.kernel(name).await
}

/// `SCALE` as Host compiles it, and on Mock's stand-in rounds also as Host cannot.
fn scale_sources(cx: Context) -> Vec<ModuleSpec> {
    let mut bodies = vec!["{ *y = *x; }"];
    if cx.target == Target::Mock && cx.round.is_multiple_of(2) {
        bodies.push(r#"{ asm("mov.f32 %0, %1;" : "=f"(*y) : "f"(*x)); }"#);
    }
    let source = |body| ModuleSpec::cuda(format!("{SCALE} {body}"));
    bodies.into_iter().map(source).collect()
}

async fn twin_that_differs_from_its_kernel_is_an_error(cx: Context) -> Outcome {
    for spec in scale_sources(cx) {
        let short = |_: LaunchShape, _: i32, _: f32, _: &mut [f32]| ();
        let integer = |_: LaunchShape, _: i32, _: i32, _: &[f32], _: &mut [f32], _: u32| ();
        let writer = |_: LaunchShape, _: i32, _: f32, _: &mut [f32], _: &mut [f32], _: u32| ();
        let wide = |_: LaunchShape, _: i32, _: f32, _: &[f32], _: &mut [f64], _: u32| ();
        for (twin, words) in [
            (ModuleSpec::rust("scale", short), ["takes 3", "takes 5"]),
            (ModuleSpec::rust("scale", integer), ["parameter 2", "float"]),
            (
                ModuleSpec::rust("scale", writer),
                ["parameter 3", "const float*"],
            ),
            (ModuleSpec::rust("scale", wide), ["parameter 4", "f64"]),
        ] {
            let found = twinned(cx, spec.clone(), twin, "scale").await;
            assert_error(found, InvalidArgument, &words);
        }
    }
    let short = ModuleSpec::rust("advance", |_: LaunchShape, _: &mut [u32]| ());
    let wide = ModuleSpec::rust("advance", |_: LaunchShape, _: u64, _: u32, _: &[u32]| ());
    for (twin, words) in [
        (short, ["takes 1", "takes 3"]),
        (wide, ["parameter 1", "4 bytes"]),
    ] {
        let found = twinned(cx, ModuleSpec::ptx(ADVANCE_PTX), twin, "advance").await;
        assert_error(found, InvalidArgument, &words);
    }
    Ok(())
}

async fn limits_of_the_kernel_hold_for_its_twin(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for spec in scale_sources(cx) {
        let twin = |shape: LaunchShape, _: u32, _: f32, _: &[f32], y: &mut [f32], _: u32| {
            y[0] = shape.block()[0] as f32;
        };
        let scale = twinned(cx, spec, ModuleSpec::rust("scale", twin), "scale").await?;
        let (x, y) = (device.alloc::<f32>(1).await?, device.alloc::<f32>(1).await?);
        // SAFETY: the kernel is safe Rust.
        let launch = |dims| unsafe { device.stream().launch(&scale, dims, (1, 1f32, &x, &y, 0)) };
        assert_error(launch(LaunchDims::new(1, 65)), InvalidArgument, &["64"]);
        launch(LaunchDims::for_len(1000))?;
        assert_eq!(read(&device, &y).await?, [64.0]);
    }
    Ok(())
}

/// PTX does not say that a pointer is only read, so a skipped launch poisons it, as on a GPU.
async fn accesses_of_the_kernel_hold_for_its_twin(cx: Context) -> Outcome {
    let reader = ModuleSpec::rust("advance", |_: LaunchShape, _: u32, _: u32, _: &[u32]| ());
    let advance = twinned(cx, ModuleSpec::ptx(ADVANCE_PTX), reader, "advance").await?;
    let device = cx.device().await?;
    let (stream, data) = (device.stream(), device.alloc::<u32>(1).await?);
    let gate = Gate::on(&stream)?;
    // SAFETY: the kernel is safe Rust.
    let launch = unsafe { stream.launch(&advance, (1, 1), (1u32, 1u32, &data))? };
    stream.cancel();
    drop(gate);
    assert_error(launch.await, Cancelled, &[]);
    assert_error(
        failure_of(device.stream().download(&data)).await,
        Cancelled,
        &[],
    );
    Ok(())
}

fn advancing() -> ModuleSpec {
    ModuleSpec::rust(
        "advance",
        |_: LaunchShape, _: u32, salt: u32, data: &mut [u32]| {
            data.iter_mut()
                .for_each(|value| *value = stepped(*value, salt));
        },
    )
}

async fn twin_still_checks_what_ptx_leaves_untyped(cx: Context) -> Outcome {
    let advance = twinned(cx, ModuleSpec::ptx(ADVANCE_PTX), advancing(), "advance").await?;
    let device = cx.device().await?;
    let (stream, bytes) = (device.stream(), device.alloc::<u8>(9).await?);
    // SAFETY: the kernel is safe Rust.
    unsafe {
        let misaligned = stream.launch(&advance, (1, 1), (1u32, 1u32, &bytes.slice(1..)?));
        assert_error(misaligned, InvalidArgument, &["aligned"]);
        let number = stream.launch(&advance, (1, 1), (1u32, 1u32, 8u64));
        assert_error(number, InvalidArgument, &["argument 3"]);
    }
    Ok(())
}

async fn required_block_of_ptx_is_the_only_one(cx: Context) -> Outcome {
    let spec = ModuleSpec::ptx(ADVANCE_PTX.replacen(")\n{", ")\n.reqntid 512\n{", 1));
    let advance = twinned(cx, spec, advancing(), "advance").await?;
    let device = cx.device().await?;
    let data = device.alloc::<u32>(600).await?;
    // SAFETY: the kernel touches the first 600 elements.
    let launch = |dims| unsafe {
        device
            .stream()
            .launch(&advance, dims, (600u32, 7u32, &data))
    };
    for dims in [LaunchDims::new(10, 64), LaunchDims::new(2, (256, 2))] {
        assert_error(launch(dims), InvalidArgument, &["requires [512, 1, 1]"]);
    }
    launch(LaunchDims::for_len(600))?;
    assert_eq!(read(&device, &data).await?, [7; 600]);
    assert_eq!(advance.best_block_size(0).await?, 512);
    Ok(())
}
