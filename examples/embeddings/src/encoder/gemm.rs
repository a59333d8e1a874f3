//! Matrix products: by cuBLAS on a GPU, and by the `gemm` crate in a Rust kernel on the CPU.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm as _, GemmConfig, StridedBatchedConfig, sys};
use stream_executor::{
    Buffer, Commands, Device, Error, ErrorKind, Kernel, LaunchShape, ModuleSpec, PlatformKind,
    Result,
};

/// What NVIDIA recommends for Hopper, which is the most.
const WORKSPACE_BYTES: usize = 32 << 20;

/// For up to this many tokens, packing a layer's weight would take longer than the product.
const FEW_ROWS: usize = 128;

/// Where some matrices of one size lie in a buffer. They are stored by rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Layout {
    /// From one row to the next.
    pub(super) pitch: usize,
    /// From one matrix to the next.
    pub(super) stride: usize,
}

impl Layout {
    /// Returns how many elements `count` such matrices of this size need.
    fn len(self, count: usize, (rows, columns): (usize, usize)) -> usize {
        (count - 1) * self.stride + (rows - 1) * self.pitch + columns
    }
}

/// `count` products `c = scale a b`, in which `a` is `m` by `k`, and `b` is `k` by `n`. No size is 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Product {
    pub(super) count: usize,
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) a: Layout,
    pub(super) b: Layout,
    pub(super) c: Layout,
    pub(super) scale: f32,
    /// 1 if `b` is stored as its transpose, and else 0.
    pub(super) is_b_transposed: u32,
}

impl Product {
    /// The product of a linear layer, whose weight has a row for each output.
    pub(super) fn linear(tokens: usize, inputs: usize, outputs: usize) -> Self {
        let [a, b, c] = [inputs, inputs, outputs].map(|pitch| Layout { pitch, stride: 0 });
        Self {
            count: 1,
            m: tokens,
            n: outputs,
            k: inputs,
            a,
            b,
            c,
            scale: 1.0,
            is_b_transposed: 1,
        }
    }

    /// Whether the factors are within buffers of these lengths, and the results fill theirs.
    fn fits(&self, [a, b, c]: [usize; 3]) -> bool {
        let Self { count, m, n, k, .. } = *self;
        let stored = if self.is_b_transposed == 1 {
            (n, k)
        } else {
            (k, n)
        };
        self.a.len(count, (m, k)) <= a
            && self.b.len(count, stored) <= b
            && self.c.len(count, (m, n)) == c
            && count * m * n == c
    }
}

/// Only one batch uses it at a time.
pub(super) enum Gemm {
    Cpu(Kernel),
    /// Destroying a handle waits for the GPU, which may be stuck, so none is destroyed.
    Cublas(Arc<Mutex<ManuallyDrop<CudaBlas>>>, Buffer<u8>),
}

impl Gemm {
    pub(super) async fn new(device: &Device) -> Result<Self> {
        if device.kind() != PlatformKind::Cuda {
            let module = device.load(ModuleSpec::rust("sgemm", sgemm)).await?;
            return Ok(Self::Cpu(module.kernel("sgemm").await?));
        }
        // SAFETY: the closure touches no buffer, and each use of the handle sets its stream first.
        let handle = unsafe {
            device.stream().then_do_cuda((), |cuda| {
                // cudarc panics if the library is missing.
                if !sys::is_culib_present() {
                    let advice =
                        "no cuBLAS: put libcublas.so on the library path, or give `--host 1`";
                    return Err(Error::new(ErrorKind::Unavailable, advice).into());
                }
                Ok(ManuallyDrop::new(CudaBlas::new(cuda.stream().clone())?))
            })?
        };
        let handle = Arc::new(Mutex::new(handle.await?));
        Ok(Self::Cublas(handle, device.alloc(WORKSPACE_BYTES).await?))
    }

    pub(super) fn add(
        &self,
        to: &mut impl Commands,
        product: Product,
        [a, b, c]: [&Buffer<f32>; 3],
    ) -> Result<()> {
        assert!(product.fits([a, b, c].map(Buffer::len)));
        let (handle, workspace) = match self {
            Self::Cpu(kernel) => {
                // SAFETY: the product fits, and writes all of `c`.
                return unsafe { to.add_launch(kernel, (1, 1), (product, a, b, c.as_write())) };
            }
            Self::Cublas(handle, workspace) => (handle.clone(), workspace.clone()),
        };
        let buffers = (
            a.as_read(),
            b.as_read(),
            c.as_write(),
            workspace.as_scratch(),
        );
        let (config, [a, b, c]) = (by_columns(product), [a, b, c].map(Buffer::clone));
        let room = workspace.device_ptr().expect("CUDA has addresses");
        // SAFETY: the product fits, the handle is moved to the lent stream, and the workspace is declared.
        // With a beta of 0, cuBLAS writes all of `c` and reads none of it.
        unsafe {
            to.add_cuda(buffers, move |cuda| {
                let mut blas = handle.lock().unwrap_or_else(PoisonError::into_inner);
                blas.set_stream(cuda.stream().clone())?;
                // Setting the stream forgets the workspace, and with none, a graph would allocate one.
                sys::cublasSetWorkspace_v2(*blas.handle(), room as _, WORKSPACE_BYTES).result()?;
                let (a, b, mut c) = (cuda.view(&a)?, cuda.view(&b)?, cuda.view_mut(&c)?);
                Ok(match config.batch_size {
                    1 => blas.gemm(config.gemm, &b, &a, &mut c),
                    _ => blas.gemm_strided_batched(config, &b, &a, &mut c),
                }?)
            })
        }
    }
}

/// cuBLAS stores matrices by columns, so it is asked for the transpose of `c`, with the factors swapped.
fn by_columns(product: Product) -> StridedBatchedConfig<f32> {
    let Product { a, b, c, .. } = product;
    let gemm = GemmConfig {
        transa: [CUBLAS_OP_N, CUBLAS_OP_T][product.is_b_transposed as usize],
        transb: CUBLAS_OP_N,
        m: product.n as i32,
        n: product.m as i32,
        k: product.k as i32,
        alpha: product.scale,
        lda: b.pitch as i32,
        ldb: a.pitch as i32,
        beta: 0.0,
        ldc: c.pitch as i32,
    };
    StridedBatchedConfig {
        gemm,
        batch_size: product.count as i32,
        stride_a: b.stride as i64,
        stride_b: a.stride as i64,
        stride_c: c.stride as i64,
    }
}

fn sgemm(_: LaunchShape, product: Product, a: &[f32], b: &[f32], c: &mut [f32]) {
    assert!(product.fits([a.len(), b.len(), c.len()]));
    let Product {
        count,
        m,
        n,
        k,
        scale,
        ..
    } = product;
    let [pitch_a, pitch_b, pitch_c] = [product.a, product.b, product.c].map(|it| it.pitch as isize);
    let (down, across) = if product.is_b_transposed == 1 {
        (1, pitch_b)
    } else {
        (pitch_b, 1)
    };
    // The steps of `c` are to its next column, and to its next row.
    let multiply = |a: &[f32], b: &[f32], c: &mut [f32], steps: (isize, isize)| {
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        // SAFETY: the matrices are within their slices, and no two elements of `c` are the same.
        unsafe {
            gemm::gemm(
                m,
                n,
                k,
                c,
                steps.0,
                steps.1,
                false,
                a,
                1,
                pitch_a,
                b,
                across,
                down,
                0.0,
                scale,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    };
    if count == 1 && m <= FEW_ROWS && product.is_b_transposed == 1 {
        // For a result that is stored by columns, the crate packs `a`, and reads `b` where it is.
        let mut columns = vec![0.0; m * n];
        multiply(a, b, &mut columns, (m as isize, 1));
        for (index, row) in c.chunks_mut(product.c.pitch).enumerate() {
            (row.iter_mut().zip(columns.chunks_exact(m)))
                .for_each(|(to, column)| *to = column[index]);
        }
        return;
    }
    for index in 0..count {
        let (a, b) = (
            &a[index * product.a.stride..],
            &b[index * product.b.stride..],
        );
        multiply(a, b, &mut c[index * product.c.stride..], (1, pitch_c));
    }
}
