// Like `advance` of plain.cu, for one block. It lets the next kernel start at once, and waits for
// the one ahead.
extern "C" __global__ void advance(unsigned count, unsigned salt, unsigned* x) {
#if __CUDA_ARCH__ >= 900 && !defined(__STREAM_EXECUTOR_HOST__)
    asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
    if (threadIdx.x < count) {
        x[threadIdx.x] = x[threadIdx.x] * 31 + salt;
    }
}
