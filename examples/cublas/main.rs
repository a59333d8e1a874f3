//! A dense layer, `relu(W (X - mean) + bias)`: a kernel, an SGEMM from cuBLAS, and another kernel.
//! The three are on two streams with no event between them; the declared buffers order them. That
//! costs a wake-up on the host: where speed matters, launch the kernels on cuBLAS's stream.
//!
//! ```sh
//! cargo run --release --example cublas
//! ```
//!
//! It has not been run on a GPU, only on the simulated driver with a stand-in for cuBLAS.

use std::process::ExitCode;
use std::sync::Arc;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{self, CudaBlas, Gemm, GemmConfig};
use stream_executor::{Buffer, Completion, Device, LaunchDims, ModuleSpec, Stream, StreamConfig};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const OUTPUTS: usize = 96;
const INPUTS: usize = 128;
const BATCH: usize = 64;
const MEAN: f32 = 5.0;

/// A cuBLAS handle is slow to make and is bound to a native stream, so this makes one, once, on a
/// stream that keeps its native stream.
struct Blas {
    stream: Stream,
    handle: Arc<CudaBlas>,
}

impl Blas {
    async fn new(device: &Device) -> Result<Self> {
        // cudarc panics if the library is missing, so ask first.
        // SAFETY: loading cuBLAS has no preconditions.
        let is_present = || unsafe { cublas::sys::is_culib_present() };
        if !tokio::task::spawn_blocking(is_present).await? {
            return Err("no cuBLAS: install it, and put libcublas.so on the library path".into());
        }
        let stream = device.dedicated_stream(StreamConfig::new().label("cublas"))?;
        // SAFETY: it touches no buffer, and the handle is used only in this stream's closures.
        let made =
            unsafe { stream.then_do_cuda((), |cuda| Ok(CudaBlas::new(cuda.stream().clone())?))? };
        let handle = Arc::new(made.await?);
        Ok(Self { stream, handle })
    }

    /// Queues `c = a b`, for matrices that are stored by columns. `a` has `m` rows.
    fn multiply(
        &self,
        m: usize,
        [a, b, c]: [&Buffer<f32>; 3],
    ) -> stream_executor::Result<Completion<()>> {
        let (k, n) = (a.len() / m, c.len() / m);
        assert_eq!([a.len(), b.len(), c.len()], [m * k, k * n, m * n]);
        let [m, n, k] = [m, n, k].map(|size| i32::try_from(size).expect("cuBLAS counts in i32"));
        let config = GemmConfig {
            transa: CUBLAS_OP_N,
            transb: CUBLAS_OP_N,
            m,
            n,
            k,
            alpha: 1.0,
            lda: m,
            ldb: k,
            beta: 0.0,
            ldc: m,
        };
        let buffers = (a.as_read(), b.as_read(), c.as_write());
        let (handle, a, b, c) = (self.handle.clone(), a.clone(), b.clone(), c.clone());
        // SAFETY: the sizes fit the buffers, and the handle is on the lent stream. With a beta of 0,
        // the product writes all of `c` and reads none of it.
        unsafe {
            self.stream.then_do_cuda(buffers, move |cuda| {
                let (a, b, mut c) = (cuda.view(&a)?, cuda.view(&b)?, cuda.view_mut(&c)?);
                Ok(handle.gemm(config, &a, &b, &mut c)?)
            })
        }
    }

    /// Destroying a handle waits for the GPU, so a blocking thread does it. A callback would not do,
    /// since a stream that has failed refuses one.
    async fn close(self) -> Result<()> {
        self.stream.synchronize().await.ok();
        Ok(tokio::task::spawn_blocking(|| drop(self)).await?)
    }
}

/// Small whole numbers, whose products and sums are exact in any order.
fn numbers(len: usize, period: usize, least: f32) -> Vec<f32> {
    Vec::from_iter((0..len).map(|index| (index * 7 % period) as f32 + least))
}

async fn run() -> Result<()> {
    let device = Device::open("cuda").await?;
    let blas = Blas::new(&device).await?;
    // No `?` comes between, so the handle is never dropped on the runtime's thread.
    let outcome = check_layer(&device, &blas).await;
    outcome.and(blas.close().await)
}

async fn check_layer(device: &Device, blas: &Blas) -> Result<()> {
    let spec = ModuleSpec::cuda(include_str!("kernels.cu")).named("kernels.cu");
    let module = device.load(spec).await?;
    let center = module.kernel("center").await?;
    let bias_relu = module.kernel("bias_relu").await?;

    let weights = numbers(OUTPUTS * INPUTS, 13, -6.0);
    let (inputs, biases) = (numbers(INPUTS * BATCH, 11, 0.0), numbers(OUTPUTS, 5, -2.0));
    let w = device.alloc_from(weights.clone()).await?;
    let bias = device.alloc_from(biases.clone()).await?;

    let stream = device.stream();
    let x = stream.alloc_from(inputs.clone()).await?;
    let y = stream.alloc::<f32>(OUTPUTS * BATCH).await?;
    // SAFETY: the kernel touches every element of `x`, and no more.
    unsafe {
        stream.launch(
            &center,
            LaunchDims::for_len(x.len()),
            (x.len() as i32, MEAN, &x),
        )?
    };
    blas.multiply(OUTPUTS, [&w, &x, &y])?;
    let args = (y.len() as i32, OUTPUTS as i32, &bias, &y);
    // SAFETY: it touches every element of `y`, and the `OUTPUTS` biases.
    unsafe { stream.launch(&bias_relu, LaunchDims::for_len(y.len()), args)? };
    let outputs = stream.download(&y)?.await?;

    for (index, &output) in outputs.iter().enumerate() {
        let (row, column) = (index % OUTPUTS, index / OUTPUTS);
        let term = |at: usize| weights[at * OUTPUTS + row] * (inputs[column * INPUTS + at] - MEAN);
        let expected = ((0..INPUTS).map(term).sum::<f32>() + biases[row]).max(0.0);
        if output != expected {
            return Err(format!("output {index} is {output}, but the CPU has {expected}").into());
        }
    }
    let active = outputs.iter().filter(|&&output| output > 0.0).count();
    let (count, name) = (outputs.len(), device.description().name());
    println!("all {count} outputs equal the CPU's, and {active} are positive ({device}, {name})");
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cublas: {error}");
            ExitCode::FAILURE
        }
    }
}
