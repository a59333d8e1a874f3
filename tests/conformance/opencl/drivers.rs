//! Which devices are listed, and drivers that differ from PoCL.

use std::fs;
use std::time::Duration;

use stream_executor::{Device, ErrorKind, LaunchDims, ModuleSpec, Null, Platform, PlatformKind};

use super::modules::compiled;
use crate::harness::{Context, Environment, Need, Outcome, cases, pocl, sim};
use crate::kernels::{Steps, Trouble, plain, stepped};
use crate::support::{Gate, assert_error, assert_pending, assert_same, pattern, read, settle};

cases![
    auto_gpu_and_cpu_are_never_opencl.needs(Need::Pocl),
    driver_that_does_not_load_hides_no_other
        .needs(Need::Pocl)
        .prepare(add_a_broken_driver),
    devices_of_one_context_are_peers.needs(Need::Pocl),
    devices_with_separate_memories_copy_through_the_host
        .needs(Need::Pocl)
        .prepare(|to| pocl::disguise(to, "discrete")),
    copies_and_events_cross_to_host_and_cuda
        .needs(Need::Pocl)
        .needs(Need::Simulator)
        .prepare(add_cuda),
    altera_needs_an_fpga,
    altera_runs_only_binaries
        .needs(Need::Pocl)
        .prepare(|to| pocl::disguise(to, "fpga")),
    kernel_without_argument_info_is_checked_by_kind.prepare(|to| pocl::disguise(to, "untyped")),
    terminated_command_fails_what_the_driver_completes_after_it.prepare(pocl::allow_faults),
    future_resolves_ahead_of_a_late_callback
        .needs(Need::Pocl)
        .prepare(|to| pocl::disguise(to, "late")),
    driver_that_takes_no_callback_is_not_left_to_spin
        .needs(Need::Pocl)
        .prepare(|to| pocl::disguise(to, "refusing")),
    process_exits_while_the_driver_compiles
        .prepare(forget_compiled_kernels)
        .rounds(4),
];

const ADD: &str =
    "__kernel void k(__global const int* x, __local int* a, int add, __global int* y) {
    *a = *x + add;
    *y = *a;
}";

async fn auto_gpu_and_cpu_are_never_opencl(cx: Context) -> Outcome {
    assert_eq!(cx.platform().await?.device_count(), 2);
    for name in ["auto", "cpu"] {
        assert_eq!(Device::open(name).await?.kind(), PlatformKind::Host);
    }
    assert_error(Device::open("gpu").await, ErrorKind::Unavailable, &[]);
    Ok(())
}

fn add_a_broken_driver(environment: &mut Environment) -> Outcome {
    let vendors = environment.scratch.clone();
    fs::write(vendors.join("absent.icd"), "libabsent-driver.so\n")?;
    fs::copy("/etc/OpenCL/vendors/pocl.icd", vendors.join("pocl.icd"))?;
    environment.set("OCL_ICD_VENDORS", vendors);
    Ok(())
}

async fn driver_that_does_not_load_hides_no_other(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    assert_eq!(platform.device_count(), 2);
    let device = platform.device(1).await?;
    let description = device.description();
    assert!(description.driver_version() >= Some((1, 2)) && !description.vendor().is_empty());
    assert_eq!(description.compute_capability(), None);
    Ok(())
}

/// Copies from the second device to the first, then tries a launch on the first with a buffer of
/// the second, which must work only if they are `peers`.
async fn assert_peers(cx: Context, peers: bool) -> Outcome {
    let platform = cx.platform().await?;
    let (first, second) = (platform.device(0).await?, platform.device(1).await?);
    platform.enable_peer_access().await?;
    let values = pattern(1 << 20, 1);
    let (far, near) = (
        second.alloc_from(values.clone()).await?,
        first.alloc(1 << 20).await?,
    );
    let stream = first.stream();
    stream.copy_to(&far, &near)?;
    assert_same(&read(&first, &near).await?, &values);

    let launch = Steps::load(&first)
        .await?
        .blend(&stream, &near.slice(1..)?, &far.slice(1..2)?);
    if peers {
        launch?;
        let expected = [values[0], stepped(values[1], values[1]), values[2]];
        assert_eq!(read(&second, &far).await?[..3], expected);
    } else {
        assert_error(launch, ErrorKind::InvalidArgument, &["opencl:1", "peer"]);
    }
    Ok(())
}

async fn devices_of_one_context_are_peers(cx: Context) -> Outcome {
    assert_peers(cx, true).await
}

async fn devices_with_separate_memories_copy_through_the_host(cx: Context) -> Outcome {
    assert_peers(cx, false).await
}

fn add_cuda(environment: &mut Environment) -> Outcome {
    environment.remove("CUDA_VISIBLE_DEVICES");
    sim::select(environment, 1)
}

async fn copies_and_events_cross_to_host_and_cuda(cx: Context) -> Outcome {
    let ours = cx.device().await?;
    for name in ["host", "cuda"] {
        let other = Device::open(name).await?;
        for (from, to) in [(&ours, &other), (&other, &ours)] {
            // More than one piece of a copy through the host, and not a whole number of them.
            let values = pattern(700_001, 3);
            let src = from.alloc_from(values.clone()).await?;
            for stream in [from.stream(), to.stream()] {
                let dst = to.alloc::<u32>(values.len()).await?;
                stream.copy_to(&src.slice(1..)?, &dst.slice(..700_000)?)?;
                assert_same(&read(to, &dst).await?, &[&values[1..], &[0]].concat());
            }

            let (first, second) = (from.stream(), to.stream());
            let gate = Gate::on(&first)?;
            first.fill(&src, 1)?;
            second.wait(&first.record()?)?;
            let mut after = second.fill(&to.alloc(1).await?, 1u8)?;
            settle().await;
            assert_pending(&mut after);
            gate.open();
            after.await?;
        }
    }
    Ok(())
}

async fn altera_needs_an_fpga(_: Context) -> Outcome {
    let opened = Platform::open(PlatformKind::OpenClAltera).await;
    assert_error(opened, ErrorKind::Unavailable, &["OpenCL+Altera", "FPGA"]);
    Ok(())
}

/// Loads `spec`, a form of `ADD`, and runs it on a slice.
async fn assert_adds(device: &Device, spec: ModuleSpec) -> Outcome {
    let k = device.load(spec).await?.kernel("k").await?;
    let data = device.alloc_from([0, 40, 0]).await?;
    let args = (data.slice(1..2)?, 2, data.slice(2..)?);
    // SAFETY: the kernel touches one element of each slice, and of its local memory.
    unsafe {
        device
            .stream()
            .launch(&k, LaunchDims::new(1, 1).shared_bytes(4), args)?
    };
    assert_eq!(read(device, &data).await?, [0, 40, 42]);
    Ok(())
}

async fn altera_runs_only_binaries(cx: Context) -> Outcome {
    let fpga = Device::open("opencl+altera:1").await?;
    assert_eq!(fpga.kind(), PlatformKind::OpenClAltera);
    let words = ["opencl+altera:1", "has OpenCL C", "needs an OpenCL binary"];
    assert_error(
        fpga.load(ModuleSpec::opencl(ADD)).await,
        ErrorKind::Unsupported,
        &words,
    );
    assert_adds(&fpga, compiled(&cx.device().await?, ADD).await?).await
}

async fn kernel_without_argument_info_is_checked_by_kind(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let spec = compiled(&device, ADD).await?;
    assert_adds(&device, spec.clone()).await?;

    let k = device.load(spec).await?.kernel("k").await?;
    assert_eq!(
        k.param_types().unwrap(),
        ["a pointer", "a value", "a pointer"]
    );
    let (x, y) = (device.alloc::<i32>(1).await?, device.alloc::<i32>(1).await?);
    let (stream, dims) = (device.stream(), LaunchDims::new(1, 1).shared_bytes(4));
    let gate = Gate::on(&stream)?;
    // SAFETY: the first launch is as in `assert_adds`, and the others are refused.
    let refusals = unsafe {
        stream.launch(&k, dims, (&x, 2, &y))?;
        [
            stream.launch(&k, dims, (&x, 2)),
            stream.launch(&k, dims, (&x, Null, &y)),
            stream.launch(&k, dims, (0u64, 2, &y)),
        ]
    };
    for refusal in refusals {
        assert_error(refusal, ErrorKind::InvalidArgument, &["argument"]);
    }
    let mut counts_as_written = device.stream().download(&x)?;
    settle().await;
    assert_pending(&mut counts_as_written);
    gate.open();
    assert_eq!(counts_as_written.await?, [0]);
    Ok(())
}

async fn terminated_command_fails_what_the_driver_completes_after_it(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let trouble = Trouble::load(cx, &device).await?;
    let (data, stream) = (device.alloc::<u32>(1).await?, device.stream());
    // The gate puts both in one batch, where only the fill's event is waited for.
    let gate = Gate::on(&stream)?;
    drop(trouble.fault(&stream)?);
    let fill = stream.fill(&data, 1)?;
    gate.open();
    let words = ["opencl:0", "CL_OUT_OF_RESOURCES"];
    assert_error(fill.await, ErrorKind::DeviceLost, &words);
    assert_error(cx.device().await, ErrorKind::DeviceLost, &words[1..]);
    Ok(())
}

/// Awaits a launch that outlasts any spin, and a download behind another.
async fn await_slow_work(cx: Context, device: &Device) -> Outcome {
    let (trouble, stream) = (Trouble::load(cx, device).await?, device.stream());
    let (from, to) = (device.alloc_from([7]).await?, device.alloc(1).await?);
    trouble.slow_copy(&stream, 10, &from, &to)?.await?;
    trouble.slow_copy(&stream, 10, &from, &to)?;
    assert_eq!(stream.download(&to)?.await?, [7]);
    Ok(())
}

async fn future_resolves_ahead_of_a_late_callback(cx: Context) -> Outcome {
    let device = cx.device().await?;
    // The first launch compiles. A crowded machine may also hold up a waiter past a callback.
    await_slow_work(cx, &device).await?;
    let before = pocl::count("waits_ahead_of_callbacks")?;
    for _ in 0..10 {
        await_slow_work(cx, &device).await?;
    }
    let ahead = pocl::count("waits_ahead_of_callbacks")? - before;
    assert!(ahead >= 10, "{ahead} of 20 waits ended before a callback");
    assert_eq!(pocl::count("spinning_waits")?, 0);
    Ok(())
}

async fn driver_that_takes_no_callback_is_not_left_to_spin(cx: Context) -> Outcome {
    await_slow_work(cx, &cx.device().await?).await?;
    assert_eq!(pocl::count("spinning_waits")?, 0);
    Ok(())
}

fn forget_compiled_kernels(environment: &mut Environment) -> Outcome {
    environment.set("POCL_CACHE_DIR", environment.scratch.clone());
    Ok(())
}

/// PoCL compiles at a load, and again on a thread of its own at the first launch of each block size.
async fn process_exits_while_the_driver_compiles(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let time_limit = Duration::from_millis(fastrand::Rng::with_seed(cx.seed).u64(..150));
    if cx.round.is_multiple_of(2) {
        let abandoned = tokio::time::timeout(time_limit, Steps::load(&device)).await;
        return abandoned.map_or(Ok(()), |loaded| Ok(loaded.map(drop)?));
    }
    let (nothing, stream) = (plain(&device, "nothing").await?, device.stream());
    for threads in 1..5 {
        // SAFETY: the kernel touches nothing.
        unsafe { stream.launch(&nothing, (1, threads), ())? };
    }
    tokio::time::sleep(time_limit).await;
    Ok(())
}
