//! Builds and runs modules directly, with no device around them.

use super::*;
use crate::types::signature::ParamKind;

fn built(text: &str) -> Library {
    build(&CudaSource::inline(text)).unwrap()
}

/// Runs a kernel that takes one `int*`.
fn run(
    library: &Library,
    name: &str,
    grid: u32,
    block: u32,
    data: &mut [i32],
) -> Result<(), String> {
    let kernel = (library
        .kernels()
        .iter()
        .position(|kernel| kernel.name == name))
    .unwrap();
    let shape = LaunchShape {
        grid: [grid, 1, 1],
        block: [block, 1, 1],
        shared_bytes: 1024,
    };
    let pointer = data.as_mut_ptr();
    // SAFETY: each test's kernel stays within its data.
    unsafe {
        library.run(
            kernel,
            &shape,
            &[(&raw const pointer).cast()],
            0..grid.into(),
        )
    }
}

#[test]
fn kernels_are_described_and_run() {
    let library = built(
        r#"namespace ns { __global__ void iota(int* out) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            out[i] = i;
        } }
        __constant__ int offset = 7;
        extern "C" __global__ void __launch_bounds__(64) reverse(int* data) {
            __shared__ int tile[64];
            data += blockIdx.x * 64;
            tile[threadIdx.x] = data[threadIdx.x];
            __syncthreads();
            data[threadIdx.x] = tile[63 - threadIdx.x] + offset;
        }
        __global__ void sum(int* data) {
            extern __shared__ int partial[];
            int value = data[threadIdx.x];
            for (int d = 16; d > 0; d /= 2) value += __shfl_down_sync(~0u, value, d);
            if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
            __syncthreads();
            assert(blockIdx.x == 0);
            if (threadIdx.x == 0) data[0] = partial[0] + partial[1];
        }"#,
    );
    let [iota, reverse, _] = library.kernels() else {
        panic!("{:?}", library.kernels());
    };
    assert_eq!((&*iota.name, &*iota.symbol), ("ns::iota", "_ZN2ns4iotaEPi"));
    assert!(matches!(
        iota.params.as_ref().unwrap()[0].kind,
        ParamKind::Pointer { align: 4, .. }
    ));
    assert_eq!(
        (iota.static_shared_bytes, iota.max_threads),
        (Some(0), None)
    );
    assert_eq!(
        (reverse.static_shared_bytes, reverse.max_threads),
        (Some(256), Some(64))
    );
    assert_eq!(library.global("offset").unwrap().1, 4);

    let mut data = [0; 128];
    run(&library, "ns::iota", 2, 64, &mut data).unwrap();
    run(&library, "reverse", 2, 64, &mut data).unwrap();
    assert_eq!(data, std::array::from_fn(|i| (i as i32 ^ 63) + 7));
    run(&library, "sum", 1, 64, &mut data).unwrap();
    assert_eq!(data[0], (7..71).sum::<i32>());
    assert_eq!(
        run(&library, "sum", 2, 64, &mut data).unwrap_err(),
        "assertion `blockIdx.x == 0` failed at kernel.cu:19 in block (1, 0, 0), thread (0, 0, 0)"
    );
}
