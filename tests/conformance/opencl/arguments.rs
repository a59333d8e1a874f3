//! What argument info gives: checks, access, metadata and local memory.

use stream_executor::{Arg, ErrorKind, LaunchDims, ModuleSpec, Null};

use super::kernel;
use crate::harness::{Context, Outcome, cases};
use crate::support::{Gate, assert_error, assert_pending, read, settle};

cases![
    typedefs_structs_and_vectors_are_checked,
    constant_pointers_are_reads,
    metadata_leaves_out_local_parameters.needs(crate::harness::Need::Pocl),
    each_local_parameter_gets_the_shared_bytes,
    required_work_group_size_is_used_and_enforced,
    images_and_bare_addresses_are_unsupported,
];

async fn typedefs_structs_and_vectors_are_checked(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source = "typedef float real; typedef struct { int a; short b[4]; } Pair; struct Hidden;
        __kernel void k(real r, Pair p, float3 v, __global const float4* in, __global real* out) {
            *out = r + p.a + p.b[3] + v.z + in->w;
        }
        __kernel void hidden(Pair p, __global struct Hidden* h) {}";
    let k = kernel(&device, source).await?;
    let input = device.alloc_from([0.0f32, 0.0, 0.0, 4000.0, 0.0]).await?;
    let (out, stream) = (device.alloc::<f32>(1).await?, device.stream());
    let good = [
        Arg::new(0.5f32),
        Arg::new([1, 0, 0x14_0014]),
        Arg::new([0.0f32, 0.0, 300.0, 0.0]),
        Arg::new(&input),
        Arg::new(&out),
    ];
    let mistakes: [(usize, Arg, &str); 6] = [
        (0, Arg::new(1), "i32, but the kernel takes real"),
        (0, Arg::new(1.0), "f64, but the kernel takes real"),
        (1, Arg::new([1, 2]), "Pair (12 bytes)"),
        (2, Arg::new([0f32; 3]), "float3 (16 bytes)"),
        (3, Arg::new(input.slice(1..)?), "aligned to 16"),
        (
            4,
            Arg::new(out.cast::<u32>()?),
            "u32, but the kernel takes __global real*",
        ),
    ];
    for (index, arg, words) in mistakes {
        let mut args = good.to_vec();
        args[index] = arg;
        // SAFETY: the launch is refused, or the process ends here.
        let launch = unsafe { stream.launch(&k, (1, 1), args) };
        assert_error(launch, ErrorKind::InvalidArgument, &[words]);
    }
    // SAFETY: the kernel reads four elements of `input`, and writes one of `out`.
    unsafe { stream.launch(&k, (1, 1), good.to_vec())? };
    assert_eq!(read(&device, &out).await?, [4321.5]);

    // A pointee with no size leaves the values checked.
    let hidden = device.load(ModuleSpec::opencl(source)).await?;
    let hidden = hidden.kernel("hidden").await?;
    // SAFETY: the kernel touches nothing.
    let short = unsafe { stream.launch(&hidden, (1, 1), (1, Null)) };
    assert_error(short, ErrorKind::InvalidArgument, &["Pair (12 bytes)"]);
    Ok(())
}

async fn constant_pointers_are_reads(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source =
        "__kernel void k(__constant int* a, __global const int* b, __global int* const c) {
        *c = *a + *b;
    }";
    let k = kernel(&device, source).await?;
    let (a, b) = (
        device.alloc_from([0, 1]).await?,
        device.alloc_from([2]).await?,
    );
    let (c, stream) = (device.alloc::<i32>(1).await?, device.stream());
    let gate = Gate::on(&stream)?;
    // SAFETY: the kernel touches one element of each buffer.
    unsafe { stream.launch(&k, (1, 1), (a.slice(1..)?, &b, &c))? };
    assert_eq!(read(&device, &a).await?, [0, 1]);
    assert_eq!(read(&device, &b).await?, [2]);
    let mut sum = device.stream().download(&c)?;
    settle().await;
    assert_pending(&mut sum);
    gate.open();
    assert_eq!(sum.await?, [3]);
    Ok(())
}

/// Reverses a block's values through each of two local arrays and one local variable in turn.
const LOCALS: &str = "__kernel void k(__local int* a, __global int* x, __local int* b, int add) {
    __local int fixed[64];
    size_t i = get_local_id(0), other = get_local_size(0) - 1 - i;
    a[i] = x[i];
    b[i] = 100 * x[i];
    fixed[i] = add;
    barrier(CLK_LOCAL_MEM_FENCE);
    x[i] = a[other] + b[other] + fixed[other];
}";

async fn metadata_leaves_out_local_parameters(cx: Context) -> Outcome {
    let k = kernel(&cx.device().await?, LOCALS).await?;
    assert_eq!((k.name(), k.symbol(), k.arity()), ("k", "k", Some(2)));
    assert_eq!(k.param_types().unwrap(), ["__global int*", "int"]);
    assert_eq!(k.static_shared_bytes(), Some(256));
    assert_eq!(k.registers_per_thread(), None);
    assert_eq!(k.max_threads_per_block(), 1024);
    Ok(())
}

async fn each_local_parameter_gets_the_shared_bytes(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let (k, stream) = (kernel(&device, LOCALS).await?, device.stream());
    let x = device.alloc_from(Vec::from_iter(0..64)).await?;
    let launch = |bytes| {
        // SAFETY: there are 64 threads and elements, and every size below has room for them.
        unsafe { stream.launch(&k, LaunchDims::new(1, 64).shared_bytes(bytes), (&x, 7)) }
    };
    let half = device.description().max_shared_bytes() / 2;
    let words = [&half.to_string(), "each of 2", "limit"];
    assert_error(launch(half), ErrorKind::InvalidArgument, &words);
    launch(256)?;
    let expected = Vec::from_iter((0..64).rev().map(|value| 101 * value + 7));
    assert_eq!(read(&device, &x).await?, expected);

    let unused = kernel(&device, "__kernel void k(__local int* a) {}").await?;
    // SAFETY: the kernel touches nothing.
    Ok(unsafe { stream.launch(&unused, (1, 1), ())? }.await?)
}

async fn required_work_group_size_is_used_and_enforced(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let source = "__kernel __attribute__((reqd_work_group_size(512, 1, 1)))
        void k(__global int* out) {
            if (get_global_id(0) == 0) vstore2((int2)(get_local_size(0), get_num_groups(0)), 0, out);
        }";
    let (k, stream) = (kernel(&device, source).await?, device.stream());
    let out = device.alloc::<i32>(2).await?;
    // SAFETY: one thread writes two elements.
    let launch = |dims: LaunchDims| unsafe { stream.launch(&k, dims, (&out,)) };
    let words = ["[64, 1, 1]", "requires [512, 1, 1]"];
    assert_error(launch((1, 64).into()), ErrorKind::InvalidArgument, &words);
    launch(LaunchDims::for_len(1025))?;
    assert_eq!(read(&device, &out).await?, [512, 3]);
    assert_eq!(k.best_block_size(0).await?, 512);
    Ok(())
}

async fn images_and_bare_addresses_are_unsupported(cx: Context) -> Outcome {
    let device = cx.device().await?;
    for (parameter, name) in [
        ("__read_only image2d_t i", "image2d_t"),
        ("sampler_t s", "sampler_t"),
    ] {
        let found = kernel(
            &device,
            &format!("__kernel void k(int a, {parameter}) {{}}"),
        )
        .await;
        assert_error(found, ErrorKind::Unsupported, &["parameter 2", name]);
    }
    let k = kernel(&device, "__kernel void k(__global int* x) {}").await?;
    let x = device.alloc::<i32>(1).await?;
    assert_eq!(x.device_ptr(), None);
    // SAFETY: the kernel touches nothing.
    let launch = unsafe {
        device
            .stream()
            .launch(&k, (1, 1), (Arg::new(8u64).writes(&x),))
    };
    assert_error(launch, ErrorKind::Unsupported, &["argument 1", "address"]);
    Ok(())
}
