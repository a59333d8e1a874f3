//! cudarc's cuBLAS wrappers on our buffers, over the simulator's stand-in for cuBLAS.

use std::sync::{Arc, Mutex};

use cuda_sim::Nvrtc;
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};

use crate::harness::programs::{build_examples, run, succeed};
use crate::harness::{Context, Environment, Outcome, Target, cases, sim};
use crate::support::read;

const SIMULATED: &str = "a GPU host need not have cuBLAS; the bundle runs the example if it has";

cases![
    one_handle_serves_streams_that_share_native_queues
        .only(&[Target::Sim], SIMULATED)
        .prepare(add_cublas),
    example_equals_the_cpu
        .only(&[Target::Sim], SIMULATED)
        .prepare(|environment| add_cublas(environment).and(build_examples(environment))),
    example_says_that_cublas_is_missing
        .only(&[Target::Sim], SIMULATED)
        .needs(crate::harness::Need::NoCublas)
        .prepare(build_examples),
    example_says_that_cuda_is_missing
        .only(&[Target::Host], "it is about a machine with no CUDA")
        .prepare(build_examples),
];

fn add_cublas(environment: &mut Environment) -> Outcome {
    let installed = cuda_sim::install(environment.scratch.join("driver"), Nvrtc::Simulated)?;
    installed.add_cublas()?;
    environment
        .library_path
        .insert(0, installed.folder().into());
    Ok(())
}

async fn one_handle_serves_streams_that_share_native_queues(cx: Context) -> Outcome {
    let device = cx.device().await?;
    let shear = device.alloc_from([1.0f32, 0.0, 1.0, 1.0]).await?;
    let mut vector = device.alloc_from([0.0f32, 1.0]).await?;
    // SAFETY: it queues nothing.
    let made = unsafe {
        (device.stream()).then_do_cuda((), |cuda| Ok(CudaBlas::new(cuda.stream().clone())?))?
    };
    let blas = Arc::new(Mutex::new(made.await?));
    let config = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_N,
        m: 2,
        n: 1,
        k: 2,
        alpha: 1.0,
        lda: 2,
        ldb: 2,
        beta: 0.0,
        ldc: 2,
    };
    let mut next = device.alloc::<f32>(2).await?;
    for _ in 0..20 {
        let (blas, a, b, c) = (blas.clone(), shear.clone(), vector.clone(), next.clone());
        // SAFETY: the sizes fit, the handle is moved to the lent stream, and all of `c` is written.
        unsafe {
            let buffers = (a.as_read(), b.as_read(), c.as_write());
            device.stream().then_do_cuda(buffers, move |cuda| {
                let mut blas = blas.lock().unwrap();
                blas.set_stream(cuda.stream().clone())?;
                let (a, b, mut c) = (cuda.view(&a)?, cuda.view(&b)?, cuda.view_mut(&c)?);
                Ok(blas.gemm(config, &a, &b, &mut c)?)
            })?
        };
        std::mem::swap(&mut vector, &mut next);
    }
    assert_eq!(read(&device, &vector).await?, [20.0, 1.0]);
    assert_eq!(sim::control().calls("cuStreamSynchronize"), 0);
    Ok(device
        .stream()
        .then_do_host_callback(|| drop(blas))?
        .await?)
}

fn example_equals_the_cpu(cx: Context) -> Outcome {
    let printed = succeed(cx, "cublas", &[])?;
    let positive = printed
        .strip_prefix("all 6144 outputs equal the CPU's, and ")
        .and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok());
    assert!(
        positive.is_some_and(|count| (1000..5000).contains(&count)),
        "{printed}"
    );
    assert!(printed.contains("Simulated"), "{printed}");
    Ok(())
}

fn assert_explains(cx: Context, words: &str) -> Outcome {
    let output = run(cx, "cublas", &[])?;
    let said = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1), "{said}");
    assert!(
        said.starts_with(words) && said.lines().count() == 1,
        "{said}"
    );
    Ok(())
}

fn example_says_that_cublas_is_missing(cx: Context) -> Outcome {
    assert_explains(cx, "cublas: no cuBLAS: install it")
}

fn example_says_that_cuda_is_missing(cx: Context) -> Outcome {
    assert_explains(cx, "cublas: opening CUDA: ")
}
