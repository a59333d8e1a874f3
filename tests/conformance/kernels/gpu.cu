// Kernels that use the GPU's own clock and trap. Host runs Rust kernels of the same names.

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// For one thread. It touches memory only once the time is up.
__global__ void slow_copy(unsigned milliseconds, unsigned n, const unsigned* from, unsigned* to) {
    unsigned long long start = nanoseconds();
    while (nanoseconds() - start < milliseconds * 1000000ull) {
    }
    asm volatile("" ::: "memory");
    for (unsigned i = 0; i < n; ++i)
        to[i] = from[i];
}

__global__ void fault() { __trap(); }
