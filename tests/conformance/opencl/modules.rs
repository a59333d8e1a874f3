//! Source, binaries, and the choice between forms.

use stream_executor::{Device, ErrorKind, LaunchShape, ModuleSpec};

use super::kernel;
use crate::harness::{Context, Outcome, cases};
use crate::kernels::{assert_advances, plain_spec};
use crate::support::{assert_error, other_device, read};

cases![
    binary_loads_again_on_either_device_and_before_source
        .needs(crate::harness::Need::TwoOpenClDevices),
    binary_that_the_driver_refuses_is_passed_over.needs(crate::harness::Need::Pocl),
    cuda_c_is_not_translated,
    other_platforms_name_the_opencl_forms,
    defines_reach_both_languages,
    odd_source_gives_a_module_or_a_typed_error,
    source_cannot_run_code_as_it_loads.needs(crate::harness::Need::Pocl),
];

const ADVANCE: &str = "__kernel void advance(uint n, uint salt, __global uint* data) {
    uint i = get_global_id(0);
    if (i < n) data[i] = data[i] * 31u + salt;
}";

/// The binary of `source`, as a spec.
pub(super) async fn compiled(device: &Device, source: &str) -> Outcome<ModuleSpec> {
    let binary = device
        .load(ModuleSpec::opencl(source))
        .await?
        .binary()
        .await?;
    // SAFETY: the binary is the driver's own, of source that it has accepted.
    Ok(unsafe { ModuleSpec::opencl_binary(binary) })
}

async fn binary_loads_again_on_either_device_and_before_source(cx: Context) -> Outcome {
    let platform = cx.platform().await?;
    let (first, second) = (platform.device(0).await?, platform.device(1).await?);
    let spec = compiled(&second, ADVANCE).await?;
    assert_advances(&second, spec.clone()).await?;
    assert_advances(&first, ModuleSpec::opencl("not C").with(spec.clone())).await?;

    let module = first.load(spec).await?;
    let types = ["uint", "uint", "__global uint*"];
    assert_eq!(
        module.kernel("advance").await?.param_types().unwrap(),
        types
    );
    // SAFETY: the binary is the driver's own.
    assert_advances(&first, unsafe {
        ModuleSpec::opencl_binary(module.binary().await?)
    })
    .await
}

async fn binary_that_the_driver_refuses_is_passed_over(cx: Context) -> Outcome {
    let device = cx.device().await?;
    // SAFETY: PoCL compares the first bytes with those of the formats that it knows.
    let (foreign, empty) = unsafe {
        (
            ModuleSpec::opencl_binary([7; 256]),
            ModuleSpec::opencl_binary([]),
        )
    };
    let words = ["opencl:0", "CL_INVALID_BINARY"];
    assert_error(
        device.load(foreign.clone()).await,
        ErrorKind::Compile,
        &words,
    );
    assert_error(
        device.load(empty.clone()).await,
        ErrorKind::InvalidArgument,
        &["empty"],
    );
    let both = foreign.clone().with(ModuleSpec::opencl("wrong_type x;"));
    assert_error(
        device.load(both).await,
        ErrorKind::Compile,
        &["CL_INVALID_BINARY", "wrong_type"],
    );
    assert_advances(
        &device,
        foreign.with(empty).with(ModuleSpec::opencl(ADVANCE)),
    )
    .await
}

async fn cuda_c_is_not_translated(cx: Context) -> Outcome {
    let spec =
        ModuleSpec::cuda("__global__ void k() {}").with(ModuleSpec::rust("k", |_: LaunchShape| ()));
    let words = [
        "has CUDA C and Rust kernels",
        "needs OpenCL C or an OpenCL binary",
    ];
    assert_error(
        cx.device().await?.load(spec).await,
        ErrorKind::Unsupported,
        &words,
    );
    Ok(())
}

async fn other_platforms_name_the_opencl_forms(_: Context) -> Outcome {
    let host = other_device().await?;
    let loaded = host.load(ModuleSpec::opencl(ADVANCE)).await;
    assert_error(loaded, ErrorKind::Unsupported, &["has OpenCL C", "CUDA C"]);
    let binary = host.load(plain_spec()).await?.binary().await;
    assert_error(binary, ErrorKind::Unsupported, &["host:0", "OpenCL"]);
    Ok(())
}

async fn defines_reach_both_languages(cx: Context) -> Outcome {
    let cuda = "__global__ void advance(unsigned n, unsigned salt, unsigned* data) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) data[i] = STEP(data[i]);
    }";
    let opencl = ADVANCE.replace("data[i] * 31u + salt", "STEP(data[i])");
    let spec = ModuleSpec::cuda(cuda).with(ModuleSpec::opencl(opencl));
    let defined = spec
        .clone()
        .define("STEP(x)", 0)
        .define("STEP(x)", "x * 31u + salt");
    for device in [cx.device().await?, other_device().await?] {
        assert_advances(&device, defined.clone()).await?;
        let loaded = device.load(spec.clone().define("A", "1\n2")).await;
        assert_error(loaded, ErrorKind::InvalidArgument, &["A"]);
    }
    Ok(())
}

async fn odd_source_gives_a_module_or_a_typed_error(cx: Context) -> Outcome {
    let device = cx.device().await?;
    assert_error(
        kernel(&device, "").await,
        ErrorKind::InvalidArgument,
        &["no kernel"],
    );
    assert_error(
        kernel(&device, "\n\0").await,
        ErrorKind::Compile,
        &["kernel.cl:2", "NUL"],
    );
    let unlinked = kernel(
        &device,
        "void absent(void); __kernel void k(void) { absent(); }",
    );
    assert_error(unlinked.await, ErrorKind::Compile, &["absent"]);
    let named = ModuleSpec::opencl("\nwrong").named("a \"b\"\\\nc.cl");
    assert_error(
        device.load(named).await,
        ErrorKind::Compile,
        &["a \"b\"\\ c.cl:2"],
    );

    // A byte order mark, a warning, and a comment that ends in a line splice.
    let source = "\u{feff}__kernel void k(__global int* x) { 1 == 2; *x = 3; } // \\";
    let (odd, x) = (
        kernel(&device, source).await?,
        device.alloc::<i32>(1).await?,
    );
    // SAFETY: the kernel writes one element.
    unsafe { device.stream().launch(&odd, (1, 1), (&x,))? };
    assert_eq!(read(&device, &x).await?, [3]);
    Ok(())
}

async fn source_cannot_run_code_as_it_loads(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for source in [
        "__attribute__((constructor)) void f(void) {}",
        "#define JOIN(a, b) a##b\n__attribute__((JOIN(de, structor))) void f(void) {}",
        "__attribute__((section(\".init\"))) void f(void) {}",
        "_Pragma(\"clang section text=\\\".init\\\"\") void f(void) {}",
        "void f(void) { __asm__(\"nop\"); }",
    ] {
        let loaded = device.load(ModuleSpec::opencl(source)).await;
        assert_error(loaded, ErrorKind::Compile, &["could run code as it loads"]);
    }
    kernel(
        &device,
        "// A constructor's section.\n__kernel void k(int sections) {}",
    )
    .await?;
    Ok(())
}
