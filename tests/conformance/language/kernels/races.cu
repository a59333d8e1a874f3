// Each kernel is correct if `is_right`, and has a race in shared memory otherwise. A comment names
// each line that a fault should give.

__shared__ int words[64];

__global__ void reads_too_soon(bool is_right, int* out) {
    words[threadIdx.x] = 1; // soon: write
    if (is_right) {
        __syncthreads();
    }
    out[threadIdx.x] = words[threadIdx.x % 32]; // soon: read
}

__global__ void overwrites_too_soon(bool is_right, int* out) {
    extern __shared__ int dynamic[];
    dynamic[threadIdx.x] = 1;
    __syncthreads();
    out[threadIdx.x] = dynamic[63]; // overwrite: read
    if (is_right) {
        __syncthreads();
    }
    dynamic[threadIdx.x] = 2; // overwrite: write
}

__global__ void writes_bytes(bool is_right, int* out) {
    reinterpret_cast<char*>(words)[is_right ? threadIdx.x : threadIdx.x / 2] = 1;
    __syncthreads();
    out[threadIdx.x] = words[0] % 256;
}

__global__ void counts(bool is_right, int* out) {
    __shared__ int count;
    if (threadIdx.x == 0) {
        count = -63;
    }
    if (is_right) {
        __syncthreads();
    }
    atomicAdd(&count, 1); // counts
    __syncthreads();
    out[threadIdx.x] = count;
}

// Each half of a warp meets alone, and a lane reads from its own half or from the other.
__global__ void syncs_halves(bool is_right, int* out) {
    words[threadIdx.x] = 1;
    __syncwarp((threadIdx.x & 16U) != 0 ? 0xffff0000U : 0xffffU);
    out[threadIdx.x] = words[threadIdx.x ^ (is_right ? 1U : 16U)];
}

// Lane 0 meets lane 1, which then meets lane 2.
__global__ void syncs_in_a_chain(bool is_right, int* out) {
    const unsigned lane = threadIdx.x;
    int seen = 1;
    if (lane == 0) {
        words[0] = 1;
    }
    if (lane <= 1 && is_right) {
        __syncwarp(0b011);
    }
    if (lane == 1 || lane == 2) {
        __syncwarp(0b110);
        seen = words[0];
    }
    __syncthreads();
    out[lane] = seen;
}

__global__ void shuffles(bool is_right, int* out) {
    words[threadIdx.x] = 1;
    const unsigned other = __shfl_xor_sync(~0U, threadIdx.x, 1);
    out[threadIdx.x] = words[is_right ? other : other ^ 32U];
}

__global__ void steps_together(bool is_right, int* out) {
    words[threadIdx.x] = 1;
    const volatile int* shown = words;
    if (threadIdx.x % 2 == 0) {
        out[threadIdx.x] = out[threadIdx.x + 1] = shown[threadIdx.x ^ (is_right ? 1U : 32U)];
    }
}

__global__ void takes_a_lock(bool is_right, int* out) {
    __shared__ int lock, count;
    if (threadIdx.x == 0) {
        lock = 0;
        count = -63;
    }
    __syncthreads();
    for (bool is_done = false; !is_done;) {
        if (!is_right || atomicCAS(&lock, 0, 1) == 0) {
            count += 1;
            __threadfence_block();
            if (is_right) {
                atomicExch(&lock, 0);
            }
            is_done = true;
        }
    }
    __syncthreads();
    out[threadIdx.x] = count;
}
