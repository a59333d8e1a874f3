// The kernels of gpu.cu for PoCL on Linux. The harness compiles them, and tests load the binary.

// OpenCL C has no clock and no sleep, so this makes the `nanosleep` system call.
void sleep_for(uint milliseconds) {
    long time[2] = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
#if defined(__x86_64__)
    long call = 35;
    __asm__ volatile("syscall" : "+a"(call) : "D"(time), "S"(0L) : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x0, %0; mov x1, 0; mov x8, 101; svc 0"
                     :
                     : "r"(time)
                     : "x0", "x1", "x8", "memory");
#else
#error "no sleep is known for this architecture"
#endif
}

__kernel void slow_copy(uint milliseconds, uint n, __global const uint* from, __global uint* to) {
    sleep_for(milliseconds);
    for (uint i = 0; i < n; ++i) to[i] = from[i];
}

// A real trap would end the process. The disguise reports a launch of this kernel as terminated.
__kernel void fault(void) {}
