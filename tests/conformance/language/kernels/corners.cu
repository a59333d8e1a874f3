// Valid CUDA C that a compiler for the CPU is apt to get wrong.

static __device__ __noinline__ void barrier() { __syncthreads(); }

static __device__ int take_turns() {
    __shared__ int count;
    if (threadIdx.x == 0) {
        count = 0;
    }
    __syncwarp();
    for (unsigned turn = 0; turn < 32; ++turn) {
        if (threadIdx.x == turn) {
            count += 1;
        }
        __syncwarp();
    }
    return count;
}

// Nothing outside this file can name these shared variables, and their addresses are never taken.
static __global__ void private_shared(int* out) {
    __shared__ int value;
    if (threadIdx.x == 0) {
        value = 1;
    }
    barrier();
    const int first = value;
    barrier();
    if (threadIdx.x == 1) {
        value = 5;
    }
    barrier();
    out[threadIdx.x] = first * 1000 + value * 100 + take_turns();
}

__device__ bool is_raised(int* flag, unsigned way) {
    switch (way) {
    case 0:
        return atomicMax(flag, 0) != 0;
    case 1:
        return atomicMin(flag, 1) != 0;
    case 2:
        return atomicAnd(flag, 1) != 0;
    case 3:
        return atomicXor(flag, 0) != 0;
    case 4:
        return atomicSub(flag, 0) != 0;
    case 5:
        return atomicAdd(reinterpret_cast<float*>(flag), 0.0F) != 0;
    default:
        __threadfence();
        return *flag != 0;
    }
}

// In each block the first warp polls, in a way of its own, for a flag that the second raises.
__global__ void polls(int* flags) {
    int* flag = flags + blockIdx.x;
    if (threadIdx.x == 0) {
        while (!is_raised(flag, blockIdx.x)) {
        }
    } else if (threadIdx.x == 32) {
        atomicExch(flag, __float_as_int(1.0F) | 1);
    }
}

__global__ void divide(int dividend, int divisor, long long wide, long long* out) {
    out[0] = dividend / divisor;
    out[1] = dividend % divisor;
    out[2] = wide / divisor;
    out[3] = wide % divisor;
}

__global__ void fast_powers(float base, float* out) {
    out[0] = __powf(base, 2);
    out[1] = __powf(-base, 2);
}
