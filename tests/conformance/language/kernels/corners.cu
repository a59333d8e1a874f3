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

#define FOLD(sums, lane)                                                                           \
    for (int step = 16; step > 0; step /= 2)                                                       \
    (sums)[lane] += (sums)[(lane) + step]

typedef volatile int VolatileInt;
using VolatilePointer = VolatileInt*;

__device__ auto fold_with_trailing_type(volatile int* sums, unsigned lane) -> void {
    FOLD(sums, lane);
}
__device__ void fold_with_typedef(VolatileInt* sums, unsigned lane) { FOLD(sums, lane); }
__device__ void fold_with_alias(VolatilePointer sums, unsigned lane) { FOLD(sums, lane); }
template <class Value> __device__ void fold_inner(Value* sums, unsigned lane) { FOLD(sums, lane); }
template <class Pointer> __device__ void fold_template(Pointer sums) {
    fold_inner(sums, threadIdx.x);
}
__device__ volatile int* as_volatile(int* row) { return row; }

// Each row is summed by the warp in step, with its `volatile` out of plain sight in another way.
__global__ void hidden_volatiles(const int* in, int* out) {
    constexpr int ways = 9;
    __shared__ int rows[ways][48];
    const unsigned lane = threadIdx.x;
    for (auto& row : rows) {
        row[lane] = in[lane];
        if (lane < 16) {
            row[32 + lane] = 0;
        }
    }
    __syncthreads();
    fold_with_trailing_type(rows[0], lane);
    fold_with_typedef(rows[1], lane);
    fold_with_alias(rows[2], lane);
    volatile int* first = rows[3];
    fold_template(first);
    auto deduced = first + 48;
    FOLD(deduced, lane);
    volatile int* captured = rows[5];
    const auto fold = [&] { FOLD(captured, lane); };
    fold();
    [=](auto* sums) { FOLD(sums, lane); }(captured + 48);
    auto* returned = as_volatile(rows[7]);
    FOLD(returned, lane);
    fold_inner<volatile int>(rows[8], lane);
    __syncthreads();
    if (lane == 0) {
        volatile int* next = out;
        for (const auto& row : rows) {
            *next++ = row[0];
        }
    }
}

// The C library has functions of these names.
__constant__ float gamma = 1.5F;
__device__ int time = 20;

__global__ void names_and_scopes(int way, int* out) {
    extern __shared__ int copied[];
    const auto store = [=](int nth, int value) { copied[nth] = value; };
    store(0, static_cast<int>(gamma * 2));
    store(1, time);
    switch (way) {
    case 0:
        extern __shared__ int labelled[];
        *out = labelled[0];
        break;
    default:
        *out = labelled[0] + labelled[1];
    }
}

template <class T> struct Box { T value; };

template <int Bits> __device__ int size_of_table() {
    const int table[1 << Bits] = {};
    return sizeof table;
}

enum Flag { first_flag = 1 };

struct Packed {
    unsigned low : 8;
};

// No kernel calls it, so Host takes its PTX out, shift and all.
__device__ unsigned bits_left(unsigned word, int count) {
    unsigned bits = 0;
    asm("popc.b32 %0, %1;" : "=r"(bits) : "r"(word << count));
    return bits;
}

// Thread `n` shifts by `n`, in each way that a count of the full width or more can show.
__global__ void wide_shifts(unsigned word, long long* out) {
    const unsigned n = threadIdx.x;
    const Box<Box<int>> negative = {{-static_cast<int>(word >> 1)}};
    long long* row = &out[6 * static_cast<size_t>(n)];
    row[0] = (1U << n) - 1;
    row[1] = word << n | word >> (32 - n);
    row[2] = negative.value.value >> n;
    row[3] = static_cast<long long>(static_cast<unsigned long long>(word) << n >> 1 >> (n / 2));
    row[4] = n < 100 ? first_flag << n : 0;
    const Packed packed = {word & 255};
    row[5] = (packed.low >> n % 4) - (static_cast<unsigned char>(word) << size_of_table<1>());
}

__global__ void constant_lambda(volatile int* out) {
    constexpr auto square = [](auto side) { return side * side; };
    const int table[square(4)] = {};
    out[0] = sizeof table;
}
