// Threads that work together: shared memory, barriers, warps and atomics.

__device__ unsigned global_rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern __shared__ __align__(16) unsigned char outermost[];
__shared__ int block_label;

template <class Element> struct Scratch {
    __device__ operator Element*() const {
        extern __shared__ int raw[];
        return reinterpret_cast<Element*>(raw);
    }
};

template <class Element> __device__ Element from_neighbour(Element own) {
    static __shared__ Element left[64], right[64];
    left[threadIdx.x] = own;
    right[63 - threadIdx.x] = own;
    __syncthreads();
    return left[(threadIdx.x + 1) % 64] + right[threadIdx.x];
}

// Every `extern __shared__` array is the same memory, whatever its name and type.
__global__ void shared_forms(int* __restrict__ out) {
    extern __shared__ int words[], rows[][8];
    __shared__ alignas(32) float aligned[8];
    int* scratch = Scratch<int>();
    words[threadIdx.x] = static_cast<int>(global_rank());
    if (threadIdx.x == 0) {
        block_label = static_cast<int>(blockIdx.x);
    }
    const int both = from_neighbour(static_cast<int>(threadIdx.x)) +
                     static_cast<int>(from_neighbour(1000.0 * threadIdx.x));
    out += 6 * global_rank();
    out[0] = scratch[63 - threadIdx.x];
    out[1] = rows[threadIdx.x % 8][threadIdx.x / 8];
    out[2] = outermost[4];
    out[3] = block_label;
    out[4] = both;
    out[5] = static_cast<int>(reinterpret_cast<size_t>(aligned) % 32);
}

__global__ void tree_sum(const int* in, int* sums) {
    extern __shared__ int partial[];
    partial[threadIdx.x] = in[global_rank()];
    for (unsigned stride = blockDim.x / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (threadIdx.x >= stride) {
            return;
        }
        partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    sums[blockIdx.x] = partial[0];
}

__global__ void block_votes(const int* in, int* out) {
    const int own = in[global_rank()];
    out += 5 * global_rank();
    out[0] = __syncthreads_count(own % 3);
    out[1] = __syncthreads_and(own != 0);
    out[2] = __syncthreads_and(own % 3);
    out[3] = __syncthreads_or(own == 0);
    out[4] = __syncthreads_or(own % 3);
}

__global__ void shuffles(int operand, int width, const long long* in, long long* out) {
    const unsigned rank = threadIdx.x + blockDim.x * threadIdx.y;
    const long long own = in[rank];
    out += 8 * rank;
    out[0] = __shfl_sync(~0U, own, operand, width);
    out[1] = __shfl_up_sync(~0U, own, operand, width);
    out[2] = __shfl_down_sync(~0U, own, operand, width);
    out[3] = __shfl_xor_sync(~0U, own, operand, width);
    out[4] = __double_as_longlong(__shfl(__longlong_as_double(own), operand, width));
    out[5] = __shfl_up(own, operand, width);
    out[6] = __shfl_down(own, operand, width);
    out[7] = __shfl_xor(own, operand, width);
}

// The reduction of every textbook: within each warp, then among the warps, then among the blocks.
__device__ int warp_sum(int value) {
    for (int reach = warpSize / 2; reach > 0; reach /= 2)
        value += __shfl_down_sync(~0U, value, reach);
    return value;
}

__global__ void sum_by_shuffles(unsigned n, const int* in, int* total) {
    __shared__ int of_warps[32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int sum = 0;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        sum += in[i];
    sum = warp_sum(sum);
    if (lane == 0)
        of_warps[warp] = sum;
    __syncthreads();
    if (warp == 0)
        sum = warp_sum(lane < blockDim.x / 32 ? of_warps[lane] : 0);
    if (threadIdx.x == 0)
        atomicAdd(total, sum);
}

// The lanes of each warp split in two by their value, and each part votes among itself.
__global__ void warp_votes(const unsigned* in, unsigned* out) {
    const unsigned own = in[threadIdx.x];
    const unsigned present = __activemask();
    const unsigned upper = __ballot_sync(present, static_cast<int>(own & 16U));
    const unsigned part = (own & 16U) != 0 ? upper : present & ~upper;
    out += 9 * threadIdx.x;
    out[0] = part;
    out[1] = __ballot_sync(part, static_cast<int>(own & 32U));
    out[2] = __any_sync(part, static_cast<int>(own & 16U));
    out[3] = __all_sync(part, static_cast<int>(own & 48U));
    out[4] = __shfl_sync(part, own, __ffs(static_cast<int>(part)) - 1);
    out[5] = __match_any_sync(present, own & 96U);
    __syncwarp(present);
    if ((own & 16U) != 0) {
        out[6] = __ballot(static_cast<int>(own & 32U));
        out[7] = __any(static_cast<int>(own & 32U));
        out[8] = __all(static_cast<int>(own & 32U));
    }
}

// One lane takes tickets for all the lanes that are with it.
__device__ unsigned take_ticket(unsigned* counter) {
    const unsigned together = __activemask();
    const int leader = __ffs(static_cast<int>(together)) - 1;
    const unsigned lane = threadIdx.x % 32;
    unsigned first = 0;
    if (static_cast<int>(lane) == leader) {
        first = atomicAdd(counter, __popc(together));
    }
    return __shfl_sync(together, first, leader) + __popc(together & ((1U << lane) - 1));
}

__global__ void split_by_threes(unsigned* counters, unsigned* multiples, unsigned* others) {
    if (global_rank() % 3 == 0) {
        multiples[take_ticket(&counters[0])] = global_rank();
    } else {
        others[take_ticket(&counters[1])] = global_rank() * global_rank();
    }
}

__device__ void fold_warp(volatile int* sums, unsigned lane) {
    sums[lane] += sums[lane + 16];
    sums[lane] += sums[lane + 8];
    sums[lane] = sums[lane] + sums[lane + 4];
    for (int step = 2; step > 0; step /= 2)
        sums[lane] += sums[lane + step];
}

// The style of before Volta: no barrier within a warp.
__global__ void warp_synchronous(const int* in, int* total, int* prefixes) {
    __shared__ int sums[48];
    __shared__ volatile int scan[64];
    const unsigned lane = threadIdx.x % 32;
    if (threadIdx.x < 48) {
        sums[threadIdx.x] = 0;
    }
    __syncthreads();
    if (threadIdx.x < 32) {
        // Lanes leave this loop at different times.
        for (unsigned nth = lane; nth < 40; nth += 32) {
            static_cast<volatile int*>(sums)[lane] += in[nth];
        }
        fold_warp(sums, lane);
    }
    scan[threadIdx.x] = in[threadIdx.x];
    for (unsigned step = 1; step < 32; step *= 2) {
        if (lane >= step)
            scan[threadIdx.x] += scan[threadIdx.x - step];
        else if (lane == 0)
            continue;
    }
    prefixes[threadIdx.x] = scan[threadIdx.x];
    if (threadIdx.x == 0) {
        *total = sums[0];
    }
}

// Warps take turns from last to first, and then every thread takes one lock.
__global__ void spin_waits(int* order, int* lock, volatile int* guarded) {
    __shared__ volatile int turn;
    const int warp = static_cast<int>(threadIdx.x / 32);
    const int warps = static_cast<int>(blockDim.x / 32);
    if (threadIdx.x == 0) {
        turn = warps - 1;
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) {
        while (turn != warp) {
        }
        order[blockIdx.x * warps + warps - 1 - warp] = turn;
        __threadfence_block();
        turn = warp - 1;
    }
    for (bool is_done = false; !is_done;) {
        if (atomicCAS(lock, 0, 1) == 0) {
            *guarded = *guarded + 1;
            __threadfence();
            atomicExch(lock, 0);
            is_done = true;
        }
    }
}

struct Totals {
    unsigned long long wide_sum, wide_max;
    long long wide_min;
    double double_sum;
    float float_sum;
    int sum, difference, least, greatest, swapped, swapped_sum;
    unsigned all_bits, any_bits, parity, ring_up, ring_down, product, by_block;
};

__global__ void atomics(const int* in, Totals* totals) {
    __shared__ unsigned in_block;
    if (threadIdx.x == 0) {
        in_block = 0;
    }
    __syncthreads();
    const int own = in[global_rank()];
    atomicAdd(&totals->wide_sum, static_cast<unsigned long long>(own) << 20U);
    atomicMax(&totals->wide_max, static_cast<unsigned long long>(own));
    atomicMin(&totals->wide_min, own * 5'000'000'000LL);
    atomicAdd(&totals->double_sum, own * 0.25);
    atomicAdd(&totals->float_sum, static_cast<float>(own % 8));
    atomicAdd_system(&totals->sum, own);
    atomicSub(&totals->difference, own);
    atomicMin(&totals->least, own);
    atomicMax(&totals->greatest, own);
    atomicAdd(&totals->swapped_sum, atomicExch(&totals->swapped, own));
    atomicAnd(&totals->all_bits, own | 0x55);
    atomicOr(&totals->any_bits, own & 0x555);
    atomicXor(&totals->parity, own);
    atomicInc(&totals->ring_up, 999);
    atomicDec(&totals->ring_down, 999);
    unsigned seen = 1;
    for (unsigned assumed = 0; assumed != seen;) {
        assumed = seen;
        seen = atomicCAS(&totals->product, assumed, assumed * (own | 1U));
    }
    atomicAdd_block(&in_block, 1U);
    __syncthreads();
    if (threadIdx.x == 0) {
        atomicAdd(&totals->by_block, in_block);
    }
}
