// The kernels of trouble.cl for NVIDIA's OpenCL, whose compiler takes inline PTX.

ulong nanoseconds(void) {
    ulong time;
    __asm__ volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
}

__kernel void slow_copy(uint milliseconds, uint n, __global const uint* from, __global uint* to) {
    ulong end = nanoseconds() + milliseconds * 1000000UL;
    while (nanoseconds() < end) {
    }
    for (uint i = 0; i < n; ++i) to[i] = from[i];
}

// The disguise reports a launch of this kernel as terminated.
__kernel void fault(void) {}
