//! A stand-in for cuBLAS: one SGEMM, as a checked entry of the handle's stream.

use cuda_sim::code::Code;
use cuda_sim::twin::{Dims, Launch, Trap, Twin};

use crate::call::call;
use crate::ffi::{In, Out};
use crate::kernel::Body;
use crate::state::{Handle, stale};
use crate::violation::require;
use crate::work::{Kernel, Work};

/// A `cublasStatus_t`.
type Status = u32;
const INVALID_VALUE: Status = 7;
const EXECUTION_FAILED: Status = 13;

/// `CUBLAS_OP_N`.
const AS_IT_IS: u32 = 0;

fn status(code: Code) -> Status {
    if code == 0 { 0 } else { EXECUTION_FAILED }
}

/// Its arguments are m, n, k, the three leading dimensions, alpha, beta, and the three matrices.
static SGEMM: Twin = Twin {
    name: "cublasSgemm",
    run: sgemm,
};

/// Matrices are stored by columns. With a beta of 0, C is not read.
fn sgemm(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let [m, n, k, lda, ldb, ldc] = [0, 1, 2, 3, 4, 5].map(|at| launch.arg::<i32>(at) as usize);
    let [alpha, beta] = [6, 7].map(|at| launch.arg::<f32>(at));
    let [a, b, c] = [8, 9, 10].map(|at| launch.ptr::<f32>(at));
    let a = Vec::from_iter((0..k).map(|column| launch.read(a.at(column * lda), m)));
    for column in 0..n {
        let mut sums = vec![0.0; m];
        if beta != 0.0 {
            sums = launch.read(c.at(column * ldc), m);
            sums.iter_mut().for_each(|sum| *sum *= beta);
        }
        for (a, b) in a.iter().zip(launch.read(b.at(column * ldb), k)) {
            for (sum, a) in sums.iter_mut().zip(a) {
                *sum += alpha * a * b;
            }
        }
        launch.write(c.at(column * ldc), &sums);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(out: Out<Handle>) -> Status {
    status(call(c"cublasCreate", |sim| {
        sim.healthy_current()?;
        let handle = sim.new_handle();
        sim.blas_streams.insert(handle, 0);
        out.set(handle);
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cublasDestroy_v2(handle: Handle) -> Status {
    status(call(c"cublasDestroy", |sim| {
        let stream = sim.blas_streams.remove(&handle);
        stream.unwrap_or_else(|| stale("cuBLAS handle", handle));
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: Handle, stream: Handle) -> Status {
    status(call(c"cublasSetStream", |sim| {
        sim.stream(stream)?;
        let known = sim.blas_streams.get_mut(&handle);
        *known.unwrap_or_else(|| stale("cuBLAS handle", handle)) = stream;
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSgemm_v2(
    handle: Handle,
    turn_a: u32,
    turn_b: u32,
    m: i32,
    n: i32,
    k: i32,
    alpha: In<f32>,
    a: u64,
    lda: i32,
    b: u64,
    ldb: i32,
    beta: In<f32>,
    c: u64,
    ldc: i32,
) -> Status {
    if m.min(n).min(k) < 0 || lda.min(ldc) < m.max(1) || ldb < k.max(1) {
        return INVALID_VALUE;
    }
    status(call(c"cublasSgemm", |sim| {
        require!(
            [turn_a, turn_b] == [AS_IT_IS; 2],
            "transposes are not simulated"
        );
        let stream = sim.blas_streams.get(&handle).copied();
        let index =
            sim.stream_with_room(stream.unwrap_or_else(|| stale("cuBLAS handle", handle)))?;
        require!(
            sim.streams[index].capture.is_none(),
            "cuBLAS in a capture is not simulated"
        );
        let sizes = [m, n, k, lda, ldb, ldc].map(|size| size.to_ne_bytes().to_vec());
        let factors = [alpha, beta].map(|factor| factor.get(0).to_ne_bytes().to_vec());
        let matrices = [a, b, c].map(|address| address.to_ne_bytes().to_vec());
        let kernel = Kernel {
            body: Body::Twin(&SGEMM),
            module: 0,
            dims: Dims {
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
            },
            args: [&sizes[..], &factors, &matrices].concat(),
            max_resident_blocks: 1,
            is_cooperative: false,
            target: sim.config.architecture,
        };
        let origin = sim.next_origin(index, "an SGEMM");
        sim.submit(origin, Work::Kernel(kernel));
        Ok(())
    }))
}
