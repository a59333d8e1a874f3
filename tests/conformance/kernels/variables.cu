// Kernels with module variables, namespaces, bounds and much shared memory.

__constant__ unsigned factors[4] = {1, 2, 3, 4};
__device__ unsigned launches;

namespace tally {

// One block of four threads.
__global__ void apply(unsigned* data) {
    data[threadIdx.x] *= factors[threadIdx.x];
    if (threadIdx.x == 0)
        launches += 1;
}

} // namespace tally

// One block of up to 64 threads reverses its elements, through static shared memory.
extern "C" __global__ void __launch_bounds__(64) mirror(const float* from, float* to) {
    __shared__ float held[64];
    held[threadIdx.x] = from[threadIdx.x];
    __syncthreads();
    to[threadIdx.x] = held[blockDim.x - 1 - threadIdx.x];
}

// One block reverses `n` elements, through as many words of dynamic shared memory.
__global__ void mirror_many(unsigned n, unsigned* data) {
    extern __shared__ unsigned words[];
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x)
        words[i] = data[i];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < n; i += blockDim.x)
        data[i] = words[n - 1 - i];
}
