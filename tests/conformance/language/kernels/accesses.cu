// Kernels that touch `data` at `at`, each in its own way, in thread 37 of block 2. A comment names
// the line that a fault should give.
#include <cuda_fp16.h>

__device__ bool is_culprit() { return blockIdx.x == 2 && threadIdx.x == 37; }

// `out` keeps a load from being dropped.
#define KERNEL(name, Data, ...)                                                                    \
    __global__ void name(Data* data, int at, int* out) {                                           \
        if (is_culprit()) {                                                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

struct Big {
    int words[25];
};

__noinline__ __device__ int first_of(Big big) { return big.words[0] + big.words[24]; }
__noinline__ __device__ int first_of(int4 vector) { return vector.x + vector.w; }
__noinline__ __device__ int first_of(uchar3 pixel) { return pixel.x + pixel.z; }
__noinline__ __device__ int4 splat(int value) { return make_int4(value, value, value, value); }
__device__ int pointee(const int* pointer) { return *pointer; } // in_helper

template <class To> __device__ To* as(int* data, int byte) {
    return reinterpret_cast<To*>(reinterpret_cast<char*>(data) + byte);
}

// Each stays on one line, which is then the line of its fault.
// clang-format off
KERNEL(reads, const int, *out = data[at])
KERNEL(writes, int, data[at] = 1)
KERNEL(updates, int, data[at] += 1)
KERNEL(reads_volatile, volatile int, *out = data[at])
KERNEL(writes_volatile, volatile int, data[at] = 1)
KERNEL(reads_through_cache, const int, *out = __ldg(data + at))
KERNEL(reads_in_helper, const int, *out = pointee(data + at))
KERNEL(adds_atomically, int, atomicAdd(data + at, 1))
KERNEL(adds_float, int, atomicAdd(as<float>(data, 4 * at), 1.0F))
KERNEL(adds_half, int, atomicAdd(as<__half>(data, 4 * at), __float2half(1)))
KERNEL(swaps, int, atomicCAS(data + at, 0, 1))
KERNEL(matches, int, __match_all_sync(1U << 5U, 1, data + at))
KERNEL(splits_a_float, int, *out = static_cast<int>(4 * frexpf(static_cast<float>(at), data + at)))
KERNEL(takes_a_sine, int, sincosf(static_cast<float>(at), as<float>(data, 4 * at), as<float>(out, 0)))
KERNEL(sets_bytes, int, memset(data, 1, 4 * at + 4))
KERNEL(copies_bytes_in, int, memcpy(data + at, out, 4))
KERNEL(copies_bytes_out, const int, memcpy(out, data + at, 4))
KERNEL(copies_a_struct, int, *as<Big>(data, 4 * (at - 24)) = *as<Big>(data, 0))
KERNEL(clears_a_struct, int, *as<Big>(data, 4 * (at - 24)) = Big{})
KERNEL(passes_a_struct, int, *out = first_of(*as<Big>(data, 4 * (at - 24))))
KERNEL(passes_a_vector, int, *out = first_of(*as<int4>(data, at / 4 * 16)))
KERNEL(passes_a_pixel, int, *out = first_of(*as<uchar3>(data, 4 * at)))
KERNEL(stores_a_result, int, *as<int4>(data, at / 4 * 16) = splat(at))
KERNEL(prints, int, printf("%.0f%*.0s%.4s", 1.0, 0, "", as<char>(data, 4 * at)))

KERNEL(reads_int_at_byte, int, *out = *as<int>(data, at))
KERNEL(writes_volatile_at_byte, int, *as<volatile int>(data, at) = 1)
KERNEL(adds_at_byte, int, atomicAdd(as<int>(data, at), 1))
KERNEL(copies_vector_at_byte, int, *as<int4>(data, 0) = *as<int4>(data, at))
KERNEL(stores_vector_at_byte, int, *as<int4>(data, at) = splat(at))

__shared__ int before[8], tile[8], after[8];
extern __shared__ int dynamic[];
__device__ int counters[8], others[8];
__device__ const int table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
namespace tables {
__device__ constexpr int rows[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
__device__ const Big record = {{1, 2, 3}};
static_assert(rows[1][2] == 7 && sizeof rows[1] == 16);
} // namespace tables

KERNEL(in_shared, int, before[*out] = after[*out] = tile[at] = 1; *out = before[1] + tile[1] + after[1])
KERNEL(in_dynamic, int, dynamic[at] = 1)
KERNEL(in_global, int, others[0] = counters[at] = 1)
KERNEL(in_table, int, *out = table[at])
KERNEL(in_table_by_pointer, int, *out = pointee(&table[at]))
KERNEL(in_rows, int, *out = 2 * tables::rows[1][at])
KERNEL(in_member, int, *out = tables::record.words[at])
KERNEL(in_own_table, int, const int own[4] = {3, 1, 4, 1}; *out = own[at])
KERNEL(in_digits, int, *out = "0123"[at])
KERNEL(in_literal, int, const char* text = *out == 0 ? "text" : "other"; *out = text[at])
KERNEL(in_local, int, int own[8] = {}; own[at] = 1; *out = own[*out])
KERNEL(in_heap, int, int* volatile own = new int[8]; own[at] = 1; delete[] own)
KERNEL(after_free, int, void* volatile own = malloc(8); free(own); if (at > 0) { free(own); })
// clang-format on

__noinline__ __device__ void fill(volatile int* own, int count) {
    for (int nth = 0; nth < count; ++nth) {
        own[nth] = -1; // smashes
    }
}
KERNEL(smashes_its_stack, int, int own[8]; fill(own, at); *out = own[0])

__noinline__ __device__ int descend(int depth) {
    volatile int own[100];
    own[depth % 100] = depth;
    return depth == 0 ? 0 : descend(depth - 1) + own[depth % 100];
}
KERNEL(recurses, int, *out = descend(at))

__noinline__ __device__ int plunge(int depth) {
    volatile int own[100 << 10];
    own[depth] = depth;
    return depth == 0 ? 0 : plunge(depth - 1) + own[depth];
}
KERNEL(recurses_in_strides, int, *out = plunge(at))

// Overruns `tile` by just enough to land on `target`.
__noinline__ __device__ volatile char& landing(const void* target) {
    const volatile long long distance = (long long)target - (long long)tile;
    return reinterpret_cast<char*>(tile)[distance];
}
__device__ void rewrite(volatile char& byte) { byte = +byte; }
// Only on the CPU are these variables in memory, and may a static one have a destructor.
#ifdef __STREAM_EXECUTOR_HOST__
#define ADDRESS_OF(variable) &variable
#define STATIC static
#else
#define ADDRESS_OF(variable) nullptr
#define STATIC
#endif
KERNEL(lands_on_index, int, rewrite(landing(at == 0 ? (void*)tile : ADDRESS_OF(blockDim))))
KERNEL(lands_on_launch, int,
       rewrite(landing(at == 0 ? (void*)tile : ADDRESS_OF(stream_executor::launch))))
KERNEL(lands_on_fiber, int,
       *out = landing(at == 0 ? (void*)tile : ADDRESS_OF(stream_executor::current)))

// Its destructor would end the process.
struct Mine {
    int value;
    int* volatile nowhere;

    __device__ ~Mine() { *nowhere = value; }
};
KERNEL(keeps_in_shared, int, __shared__ Mine mine; mine.value = at; data[0] = mine.value)
KERNEL(keeps_in_static, int, STATIC Mine mine; mine.value = at; data[0] = mine.value)

// Thread 37 reads a local of thread 36, or its own.
__global__ void in_other_stack(int* /*data*/, int at, int* out) {
    __shared__ int* places[64];
    int own = 1;
    places[threadIdx.x] = &own;
    __syncthreads();
    if (is_culprit()) {
        *out = *places[37 - at]; // borrows
    }
    __syncthreads();
}

__global__ void in_lambda(int* data, int at, int* /*out*/) {
    const auto store = [=](int value) {
        data[at] = value; // captured
    };
    if (is_culprit()) {
        store(1);
    }
}

struct Pointers {
    const int* from;
    int* to;
};

__global__ void moves(Pointers pointers, int at) { pointers.to[at] = pointers.from[0]; }

// Long enough for another core to run the other blocks.
__device__ void delay_first_block() {
    const long long start = clock64();
    while (blockIdx.x + threadIdx.x == 0 && clock64() - start < 100'000'000) {
    }
    __syncthreads();
}

__global__ void overruns_in_every_block(int* data, int at, int* /*out*/) {
    delay_first_block();
    data[at + blockIdx.x] = 1;
}

__global__ void takes_tickets(int* data, int at, int* out) {
    delay_first_block();
    data[at + atomicAdd(out, 1)] = 1;
}
