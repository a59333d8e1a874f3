// The sum of each block's elements, for blocks of up to 256 threads.
__global__ void reduce(int n, const float* values, float* sums) {
    __shared__ float partial[256];
    const int thread = threadIdx.x;
    const int i = blockIdx.x * blockDim.x + thread;
    partial[thread] = i < n ? values[i] : 0;
    __syncthreads();
    for (int reach = blockDim.x / 2; reach > 0; reach /= 2) {
        if (thread < reach) {
            partial[thread] += partial[thread + reach];
        }
        __syncthreads();
    }
    if (thread == 0) {
        sums[blockIdx.x] = partial[0];
    }
}
