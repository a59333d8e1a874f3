//! A stand-in for cuBLAS: SGEMM, plain or batched, as a checked entry of the handle's stream.

use cuda_sim::code::Code;
use cuda_sim::twin::{Dims, Launch, Trap, Twin};

use crate::call::call;
use crate::ffi::{In, Out};
use crate::graph::Task;
use crate::kernel::Body;
use crate::state::{Handle, stale};
use crate::violation::require;
use crate::work::{Kernel, Work};

/// A `cublasStatus_t`.
type Status = u32;
const INVALID_VALUE: Status = 7;
const EXECUTION_FAILED: Status = 13;

/// `CUBLAS_OP_N` and `CUBLAS_OP_T`.
const AS_IT_IS: u32 = 0;
const TRANSPOSED: u32 = 1;

fn status(code: Code) -> Status {
    if code == 0 { 0 } else { EXECUTION_FAILED }
}

/// Its arguments are m, n, k, the number of products, alpha and beta. Then each of the three matrices has
/// four: its address, its leading dimension, its distance to the next, and whether it is transposed.
static SGEMM: Twin = Twin {
    name: "cublasSgemm",
    run: sgemm,
};

/// Matrices are stored by columns. With a beta of 0, C is not read.
fn sgemm(launch: &mut Launch<'_>) -> Result<(), Trap> {
    let [m, n, k, count] = [0, 1, 2, 3].map(|at| launch.arg::<u64>(at) as usize);
    let [alpha, beta] = [4, 5].map(|at| launch.arg::<f32>(at));
    for product in 0..count {
        let [a, b, c] = [6, 10, 14].map(|at| {
            let [lead, stride, turn] = [1, 2, 3].map(|next| launch.arg::<u64>(at + next) as usize);
            (launch.ptr::<f32>(at).at(product * stride), lead, turn != 0)
        });
        // The columns of each factor, as the product takes it.
        let [a, b] = [(a, m, k), (b, k, n)].map(|((start, lead, is_turned), rows, columns)| {
            let (len, count) = if is_turned {
                (columns, rows)
            } else {
                (rows, columns)
            };
            let stored = Vec::from_iter((0..count).map(|at| launch.read(start.at(at * lead), len)));
            let row = |at: usize| Vec::from_iter(stored.iter().map(|column| column[at]));
            match is_turned {
                true => Vec::from_iter((0..len).map(row)),
                false => stored,
            }
        });
        for (column, b) in b.iter().enumerate() {
            let (to, mut sums) = (c.0.at(column * c.1), vec![0.0; m]);
            if beta != 0.0 {
                sums = launch.read(to, m);
                sums.iter_mut().for_each(|sum| *sum *= beta);
            }
            for (a, b) in a.iter().zip(b) {
                for (sum, a) in sums.iter_mut().zip(a) {
                    *sum += alpha * a * b;
                }
            }
            launch.write(to, &sums);
        }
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
    cublasSgemmStridedBatched(
        handle, turn_a, turn_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1,
    )
}

/// Its kernels use no workspace, so this only checks the one that it is given.
#[unsafe(no_mangle)]
extern "C" fn cublasSetWorkspace_v2(handle: Handle, address: u64, len: usize) -> Status {
    if !address.is_multiple_of(256) {
        return INVALID_VALUE;
    }
    status(call(c"cublasSetWorkspace", |sim| {
        let known = sim.blas_streams.get(&handle);
        known.unwrap_or_else(|| stale("cuBLAS handle", handle));
        sim.memory.locate(address, len, "the workspace");
        Ok(())
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cublasSgemmStridedBatched(
    handle: Handle,
    turn_a: u32,
    turn_b: u32,
    m: i32,
    n: i32,
    k: i32,
    alpha: In<f32>,
    a: u64,
    lda: i32,
    stride_a: i64,
    b: u64,
    ldb: i32,
    stride_b: i64,
    beta: In<f32>,
    c: u64,
    ldc: i32,
    stride_c: i64,
    count: i32,
) -> Status {
    let rows_of_a = if turn_a == AS_IT_IS { m } else { k };
    let rows_of_b = if turn_b == AS_IT_IS { k } else { n };
    let leads = [(lda, rows_of_a), (ldb, rows_of_b), (ldc, m)];
    if m.min(n).min(k).min(count) < 0 || leads.iter().any(|&(lead, rows)| lead < rows.max(1)) {
        return INVALID_VALUE;
    }
    status(call(c"cublasSgemm", |sim| {
        require!(
            turn_a.max(turn_b) <= TRANSPOSED,
            "conjugates are not simulated"
        );
        let stream = sim.blas_streams.get(&handle).copied();
        let index =
            sim.stream_with_room(stream.unwrap_or_else(|| stale("cuBLAS handle", handle)))?;
        let word = |value: u64| value.to_ne_bytes().to_vec();
        let sizes = [m, n, k, count].map(|size| word(size as u64));
        let factors = [alpha, beta].map(|factor| factor.get(0).to_ne_bytes().to_vec());
        let matrices = [
            (a, lda, stride_a, turn_a),
            (b, ldb, stride_b, turn_b),
            (c, ldc, stride_c, AS_IT_IS),
        ]
        .map(|(start, lead, stride, turn)| {
            [start, lead as u64, stride as u64, turn.into()].map(word)
        });
        let kernel = Kernel {
            body: Body::Twin(&SGEMM),
            module: 0,
            dims: Dims {
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
            },
            args: [&sizes[..], &factors, matrices.as_flattened()].concat(),
            max_resident_blocks: 1,
            is_cooperative: false,
            target: sim.config.architecture,
        };
        if sim.is_capturing(index)? {
            return sim.capture(index, Task::Kernel(kernel));
        }
        let origin = sim.next_origin(index, "an SGEMM");
        sim.submit(origin, Work::Kernel(kernel));
        Ok(())
    }))
}
