// grid 8, block 32; expected out[0..] = [8]
// Eight small blocks are all resident on any GPU, so this ends there.
__device__ unsigned arrived;
__global__ void k(int* out) {
    if (!threadIdx.x) {
        atomicAdd(&arrived, 1);
        while (atomicAdd(&arrived, 0) < gridDim.x) {
        }
    }
    __syncthreads();
    if (!threadIdx.x && !blockIdx.x)
        out[0] = arrived;
}
