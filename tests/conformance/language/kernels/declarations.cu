// The ways in which people declare kernels, and the qualifiers that they put on things.
// Instance: constant<int>
// Instance: bounded<16>
#include <algorithm>
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cublas_v2.h>
#include <cuda/std/limits>
#include <cuda_runtime.h>
#include <float.h>
#include <limits>
#include <math.h>
#include <stdint.h>
#include <stream_executor.h>
#include <type_traits>

#if !defined(__CUDACC__) || __CUDA_ARCH__ < 500
#error "the compiler does not say that it compiles CUDA"
#endif

// Each of these kernels writes its own number.
namespace outer::inner {
__global__ void nested(int* out) { *out = 1; }
} // namespace outer::inner

namespace {
__global__ void anonymous(int* out) { *out = 2; }
} // namespace

static __global__ void internal(int* out);
static __global__ void internal(int* out) { *out = 3; }

#define STAMP(name, number)                                                                        \
    extern "C" __global__ void stamped_##name(int* __restrict__ out) { *out = number; }
STAMP(four, 4)
STAMP(five, 5)

namespace outer {
extern "C" {
__global__ void select(int* out) { *out = 6; }
}
__global__ void defined_outside(int* out);
} // namespace outer
void __global__ outer::defined_outside(int* out) { *out = 7; }

template <class Number, unsigned Value = 8> __global__ void constant(Number* out) { *out = Value; }
template __global__ void constant<int, 9>(int*);
template <> __global__ void constant<int, 0>(int* out) { *out = 10; }

__global__ void overloaded(int* out) { *out = 11; }
__global__ void overloaded(float* out, float value = 0) { *out = value; }

template <int Threads> __global__ void __launch_bounds__(Threads * 2, 1) bounded(int* out) {
    __shared__ int tile[Threads * 100];
    tile[threadIdx.x * 7] = static_cast<int>(threadIdx.x);
    __syncthreads();
    *out = tile[7 * (blockDim.x - 1)];
}

struct __align__(16) Particle {
    char tag;
    double mass;
    float3 position;
};

enum class Mode { add, subtract };

__host__ __device__ __forceinline__ double weigh(const Particle& particle) {
    return particle.mass * particle.position.z + particle.tag;
}

__noinline__ __device__ double apply(Mode mode, double a, double b) {
    return mode == Mode::add ? a + b : a - b;
}

__global__ void by_value(char small, Particle particle, Mode mode, dim3 extent, short2 pair,
                         bool negate, double* out) {
    const double total = apply(mode, weigh(particle), extent.x * extent.z) + small + pair.y;
    *out = negate ? -total : total;
}

__constant__ int primes[4] = {2, 3, 5, 7};
static __device__ unsigned calls;

__global__ void count_calls(int* out) { *out = primes[calls++ % 4]; }

__global__ void coordinates(uint3* threads, uint3* blocks, uint3* sizes) {
    const dim3 block = cuda_builtin::blockDim;
    const unsigned nth_block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const unsigned rank = threadIdx.x + block.x * (threadIdx.y + block.y * threadIdx.z);
    CUDA_ASSUME(rank < 1024);
    const unsigned nth = nth_block * block.x * block.y * block.z + rank;
    threads[nth] = threadIdx;
    // Odd blocks stop being a plain loop part of the way through. A GPU needs a whole warp to reach
    // a barrier or to pass it by.
    if (nth_block % 2 == 1 && rank >= 32) {
        cuda_builtin::__syncthreads();
    }
    blocks[nth] = cuda_builtin::blockIdx;
    sizes[nth] = make_uint3(threadIdx.z, gridDim.z, cuda_builtin::warpSize);
}

template <class Vector> __device__ int2 layout() {
    return make_int2(sizeof(Vector), alignof(Vector));
}

#define LAYOUTS(name) layout<name##1>(), layout<name##2>(), layout<name##3>(), layout<name##4>()

__global__ void vectors(int2* layouts, const float4* in, float4* out) {
    const int2 all[] = {LAYOUTS(char),  LAYOUTS(uchar),  LAYOUTS(short),    LAYOUTS(ushort),
                        LAYOUTS(int),   LAYOUTS(uint),   LAYOUTS(float),    LAYOUTS(long),
                        LAYOUTS(ulong), LAYOUTS(double), LAYOUTS(longlong), LAYOUTS(ulonglong)};
    layouts[threadIdx.x] = all[threadIdx.x];
    *out = make_float4(in->w, in->z, in->y, in->x);
}

__global__ void standard_names(int64_t big, uint8_t little, double* out) {
    static_assert(std::is_same_v<std::conditional_t<std::is_integral_v<uint32_t>, int, void>, int>);
    out[0] = static_cast<double>(std::max<int64_t>(big, little));
    out[1] = std::sqrt(static_cast<double>(little));
    out[2] = FLT_MAX;
    out[3] = cuda::std::numeric_limits<short>::min();
    out[4] = M_PI;
    out[5] = -INFINITY;
    out[6] = UINT32_MAX;
}
