// Kernels that go wrong, in the thread of block 2 whose x is `culprit`.
#include <cassert>
#include <cstdio>

__device__ bool is_culprit(unsigned culprit) { return blockIdx.x == 2 && threadIdx.x == culprit; }

__global__ void asserts(unsigned culprit) {
    __syncthreads();
    assert(!is_culprit(culprit) && "at fault");
}

__global__ void traps(unsigned culprit) {
    if (is_culprit(culprit)) {
        __trap();
    }
}

__global__ void divides(unsigned culprit) {
    __shared__ volatile int quotient;
    quotient = 100 / static_cast<int>(!is_culprit(culprit));
}

__global__ void shifts(unsigned culprit) {
    __shared__ volatile unsigned mask;
    unsigned bit = 1;
    bit <<= is_culprit(culprit) ? 32 : 31;
    mask = bit - 1;
}

__global__ void casts(unsigned culprit) {
    __shared__ volatile int whole;
    whole = static_cast<int>(is_culprit(culprit) ? 3e9F : 2e9F);
}

__device__ int lock;

// Whichever block takes the lock keeps it until others spin on it, and then faults.
__global__ void dies_with_a_lock(unsigned culprit) {
    if (threadIdx.x == culprit) {
        while (atomicCAS(&lock, 0, 1) != 0) {
        }
        for (const long long start = clock64(); clock64() - start < 200'000'000;) {
        }
        assert(!"the lock is given back");
    }
}

__global__ void misses_a_barrier(unsigned culprit) {
    if (!is_culprit(culprit)) {
        __syncwarp();
    }
    __syncthreads();
}

__global__ void leaves_itself_out(unsigned culprit) {
    __syncwarp(blockIdx.x == 2 ? ~(1U << culprit) : ~0U);
}

__global__ void prints(unsigned culprit) {
    if (is_culprit(culprit)) {
        printf("thread %u says %s and %.2f\n", threadIdx.x, "hello", 2.5F);
    }
}

// Every thread keeps 100 KB of locals across a barrier.
__global__ void large_locals(unsigned step, unsigned* out) {
    unsigned locals[25'000];
    for (unsigned nth = 0; nth < 25'000; ++nth) {
        locals[nth * step % 25'000] = nth + threadIdx.x;
    }
    __syncthreads();
    out[threadIdx.x] = locals[step];
}
