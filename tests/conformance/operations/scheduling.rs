//! Cooperative launches, clusters and programmatic dependent launch.

use stream_executor::ErrorKind::{DeviceLost, InvalidArgument, Unsupported};
use stream_executor::{
    Buffer, Commands, Completion, Device, Kernel, LaunchDims, ModuleSpec, Result, Stream,
};

use crate::harness::{Context, Need, Outcome, Target, cases, sim};
use crate::kernels::{ADVANCE_PTX, plain, stepped};
use crate::support::{assert_error, failure_of, read};

const OPENCL: &[Target] = &[Target::OpenCl];
const SIM: &[Target] = &[Target::Sim];
const LACKS: &str = "it has no cooperative launches and no clusters";
const DRIVER: &str = "it is about the driver's calls";

cases![
    blocks_of_a_cooperative_launch_wait_for_each_other
        .except(OPENCL, LACKS)
        .needs_on(Target::Host, Need::Nvrtc)
        .needs_on(Target::Mock, Need::Nvrtc),
    grid_sync_of_an_ordinary_launch_is_a_fault
        .only(SIM, "the CPU allows it, and a GPU would be lost"),
    cooperative_grid_is_limited_to_the_resident_blocks.except(OPENCL, LACKS),
    clusters_divide_the_grid_and_have_8_blocks_at_most.except(OPENCL, LACKS),
    what_cannot_keep_blocks_resident_refuses_by_name
        .only(&[Target::Host, Target::OpenCl], "it can keep them resident")
        .on_engine("native"),
    programmatic_launches_keep_their_order,
    kernel_for_an_older_gpu_does_not_overlap.except(OPENCL, "it runs no PTX"),
    large_blocks_are_fewer_on_the_engine.only(&Target::CPU, "it is about the engine's memory"),
    gpu_before_sm_90_has_no_clusters_and_does_not_overlap
        .only(SIM, DRIVER)
        .prepare(|environment| {
            environment.set("CUDA_SIM_ARCHITECTURE", "89");
            Ok(())
        }),
];

async fn rotate(device: &Device) -> Result<Kernel> {
    let spec = ModuleSpec::cuda(include_str!("../kernels/rotate.cu")).named("rotate.cu");
    device.load(spec).await?.kernel("rotate").await
}

async fn advance_of_ptx(device: &Device) -> Result<Kernel> {
    let module = device.load(ModuleSpec::ptx(ADVANCE_PTX)).await?;
    module.kernel("advance").await
}

/// Steps the first element of `x`, whatever `dims` are.
fn step(
    stream: &Stream,
    advance: &Kernel,
    dims: LaunchDims,
    x: &Buffer<u32>,
) -> Result<Completion<()>> {
    // SAFETY: with a count of 1 and a grid along x, one thread touches the first element.
    unsafe { stream.launch(advance, dims, (1u32, 1u32, x)) }
}

async fn blocks_of_a_cooperative_launch_wait_for_each_other(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, x) = (
        rotate(&device).await?,
        device.alloc_from([0u32, 1, 2, 3, 4, 5, 6]).await?,
    );
    let dims = LaunchDims::new(7, 40).cooperative();
    let (mut stream, mut builder) = (device.stream(), device.graph());
    let salt = builder.scalar(0u32);
    // SAFETY: each of the 7 blocks touches elements of `x`, with barriers between, whatever the salt.
    unsafe {
        stream.add_launch(&kernel, dims, (3u32, 10u32, &x))?;
        assert_eq!(read(&device, &x).await?, [33, 34, 35, 36, 30, 31, 32]);
        builder.add_launch(&kernel, dims, (2u32, salt, &x))?;
        let graph = builder.build().await?;
        stream.replay(&graph)?;
        stream.replay_with(&graph, [salt.bind(100)])?;
    }
    assert_eq!(
        read(&device, &x).await?,
        [230, 231, 232, 233, 234, 235, 236]
    );
    Ok(())
}

async fn grid_sync_of_an_ordinary_launch_is_a_fault(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (kernel, x) = (rotate(&device).await?, device.alloc::<u32>(2).await?);
    // SAFETY: the kernel reads `x`, and then traps.
    let launched = unsafe { device.stream().launch(&kernel, (2, 32), (1u32, 0u32, &x)) };
    assert_error(failure_of(launched).await, DeviceLost, &[]);
    Ok(())
}

async fn cooperative_grid_is_limited_to_the_resident_blocks(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, x) = (advance_of_ptx(&device).await?, device.alloc(1).await?);
    let limit = advance.max_resident_blocks(256, 0).await?;
    assert!(advance.max_resident_blocks(512, 0).await? < limit);
    assert_error(
        advance.max_resident_blocks(2048, 0).await,
        InvalidArgument,
        &["2048", "1024"],
    );

    let dims = |blocks| LaunchDims::new(blocks, 256).cooperative();
    step(&device.stream(), &advance, dims(limit), &x)?.await?;
    assert_eq!(read(&device, &x).await?, [1]);
    let too_large = step(&device.stream(), &advance, dims(limit + 1), &x);
    assert_error(
        failure_of(too_large).await,
        InvalidArgument,
        &["advance", "cooperative"],
    );
    assert!(!device.is_lost());
    Ok(())
}

async fn clusters_divide_the_grid_and_have_8_blocks_at_most(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, x) = (advance_of_ptx(&device).await?, device.alloc(1).await?);
    let (stream, dims) = (device.stream(), LaunchDims::new(24, 32));
    for (cluster, words) in [
        ((0, 1), ["cluster's x size is 0", "8"]),
        ((12, 1), ["cluster's x size is 12", "8"]),
        ((4, 4), ["cluster of 16 blocks", "8"]),
        ((5, 1), ["[24, 1, 1]", "[5, 1, 1]"]),
    ] {
        assert_error(
            step(&stream, &advance, dims.cluster(cluster), &x),
            InvalidArgument,
            &words,
        );
    }
    let launched = step(&stream, &advance, dims.cluster(8), &x);
    if device
        .description()
        .compute_capability()
        .is_some_and(|it| it < (9, 0))
    {
        assert_error(launched, Unsupported, &["clusters", "9.0"]);
        return Ok(());
    }
    launched?;
    let mut builder = device.graph();
    // SAFETY: one thread touches the first element.
    unsafe { builder.launch(&advance, dims.cluster(2), (1u32, 1u32, &x))? };
    stream.replay(&builder.build().await?)?;
    assert_eq!(read(&device, &x).await?, [stepped(1, 1)]);
    if cx.target == Target::Sim {
        let calls = ["cuLaunchKernelEx", "cuGraphKernelNodeSetAttribute"];
        assert_eq!(calls.map(|name| sim::control().calls(name)), [1, 1]);
    }
    Ok(())
}

async fn what_cannot_keep_blocks_resident_refuses_by_name(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, x) = (plain(&device, "advance").await?, device.alloc(1).await?);
    let (stream, dims) = (device.stream(), LaunchDims::new(2, 32));
    let way_out = if cx.target == Target::Host {
        "CpuEngine::Ptx"
    } else {
        "OpenCL"
    };
    let words = ["cooperative", "clusters", way_out];
    for dims in [dims.cooperative(), dims.cluster(2)] {
        assert_error(step(&stream, &advance, dims, &x), Unsupported, &words);
    }
    assert_error(
        advance.max_resident_blocks(32, 0).await,
        Unsupported,
        &words,
    );
    Ok(stream.synchronize().await?)
}

async fn programmatic_launches_keep_their_order(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let spec = ModuleSpec::cuda(include_str!("../kernels/overlap.cu")).named("overlap.cu");
    let spec = spec.with(ModuleSpec::opencl(include_str!("../kernels/plain.cl")));
    let (advance, x) = (
        device.load(spec).await?.kernel("advance").await?,
        device.alloc(1).await?,
    );
    let (stream, mut builder) = (device.stream(), device.graph());
    let dims = LaunchDims::new(1, 32).programmatic();
    // SAFETY: one thread touches the first element, once the kernel ahead has ended.
    unsafe { builder.launch(&advance, dims, (1u32, 1u32, &x))? };
    stream.replay(&builder.build().await?)?;
    for _ in 0..50 {
        step(&stream, &advance, dims, &x)?;
    }
    assert_eq!(
        read(&device, &x).await?,
        [(0..51).fold(0, |x, _| stepped(x, 1))]
    );
    if cx.target == Target::Sim {
        assert_eq!(sim::control().calls("cuLaunchKernelEx"), 50);
    }
    Ok(())
}

/// PTX for sm_75 has no instruction to wait with.
async fn kernel_for_an_older_gpu_does_not_overlap(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, x) = (advance_of_ptx(&device).await?, device.alloc(1).await?);
    let stream = device.stream();
    for _ in 0..50 {
        step(&stream, &advance, LaunchDims::new(1, 32).programmatic(), &x)?;
    }
    assert_eq!(
        read(&device, &x).await?,
        [(0..50).fold(0, |x, _| stepped(x, 1))]
    );
    Ok(())
}

async fn large_blocks_are_fewer_on_the_engine(cx: Context) -> Outcome {
    let with_array = ADVANCE_PTX.replace(
        "    .reg .pred",
        "    .local .b8 array[65536];\n    .reg .pred",
    );
    let module = cx.device().await?.load(ModuleSpec::ptx(with_array)).await?;
    let limit = module
        .kernel("advance")
        .await?
        .max_resident_blocks(256, 0)
        .await?;
    // Each block has 16 MiB of arrays, and the engine starts blocks within 2 GiB.
    assert!((100..=128).contains(&limit), "{limit}");
    Ok(())
}

/// The simulated driver ends the process if it is given an attribute that its GPU lacks.
async fn gpu_before_sm_90_has_no_clusters_and_does_not_overlap(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (advance, x) = (advance_of_ptx(&device).await?, device.alloc(1).await?);
    let (stream, dims) = (device.stream(), LaunchDims::new(2, 32));
    assert_error(
        step(&stream, &advance, dims.cluster(2), &x),
        Unsupported,
        &["9.0", "8.9"],
    );
    step(&stream, &advance, dims.programmatic().cooperative(), &x)?;
    assert_eq!(read(&device, &x).await?, [1]);
    Ok(())
}
