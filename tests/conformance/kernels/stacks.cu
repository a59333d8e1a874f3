// Kernels whose threads each need a stack on the CPU, and one whose threads do not.

extern "C" long read(int descriptor, void* bytes, size_t count);
extern "C" long write(int descriptor, const void* bytes, size_t count);

// Counts the threads whose 64 KiB of locals survive a barrier.
__global__ void count_deep(unsigned* count) {
    volatile unsigned locals[16 << 10];
    for (unsigned nth = 0; nth < 16 << 10; nth += 512) {
        locals[nth] = threadIdx.x;
    }
    __syncthreads();
    atomicAdd(count, locals[512] == threadIdx.x);
}

// Gives the number of threads that have ever started.
__device__ unsigned runs;
__global__ void count_runs(unsigned* count) {
    const unsigned earlier = atomicAdd(&runs, 1);
    __syncthreads();
    atomicMax(count, earlier + 1);
}

__global__ void mark(unsigned* marks) { marks[threadIdx.x] = 1; }

// Stays between two barriers until the pipe `release` is closed, and takes no processor time.
__global__ void hold(int arrive, int release) {
    __syncthreads();
#if defined(__STREAM_EXECUTOR_HOST__)
    if (threadIdx.x == 0) {
        char byte = 0;
        write(arrive, &byte, 1);
        read(release, &byte, 1);
    }
#endif
    __syncthreads();
}
