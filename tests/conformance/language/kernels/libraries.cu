// The toolkit's headers: 16-bit floats and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

// Before sm_80, NVIDIA's header for bfloats has only conversions of floats, until the
// version that brought this constant. The kernels then work in float, as that header's users do.
#if __CUDA_ARCH__ >= 800 || defined(CUDART_ONE_BF16)
#define HAS_BFLOAT_ARITHMETIC 1
#else
#define HAS_BFLOAT_ARITHMETIC 0
#endif

template <class Small> __device__ Small multiply_add(Small a, Small b, Small c) {
    return __hfma(a, b, c);
}

// No version of that header has `__hfma` before sm_80.
#if __CUDA_ARCH__ < 800
__device__ nv_bfloat16 multiply_add(nv_bfloat16 a, nv_bfloat16 b, nv_bfloat16 c) {
    return __float2bfloat16(fmaf(__bfloat162float(a), __bfloat162float(b), __bfloat162float(c)));
}
#endif

__device__ unsigned global_rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <class Small, class Pair>
__device__ void arithmetic(const Small* in, Small* out, Small* total) {
    const Small a = in[global_rank()];
    const Small b = __ldg(&in[global_rank() ^ 0x5a5aU]);
    const Pair both = __hmul2(Pair(a, b), Pair(b, Small(3)));
    out += 10 * global_rank();
    out[0] = a + b;
    out[1] = a - b;
    out[2] = both.x;
    out[3] = both.y;
    out[4] = multiply_add(a, Small(0.5F), a);
    out[5] = __hmax(a, b);
    out[6] = -a;
    out[7] = Small(a < b ? 1 : 0);
    out[8] = Small(static_cast<float>(a) * 1.37F);
    out[9] = __shfl_xor_sync(~0U, a, 1);
    if (threadIdx.x == 0) {
        atomicAdd(total, Small(1));
    }
}

__global__ void half_arithmetic(const half* in, half* out, half* total) {
    arithmetic<half, half2>(in, out, total);
}

#if HAS_BFLOAT_ARITHMETIC
__global__ void bfloat_arithmetic(const nv_bfloat16* in, nv_bfloat16* out, nv_bfloat16* total) {
    arithmetic<nv_bfloat16, nv_bfloat162>(in, out, total);
}
#else
__global__ void bfloat_arithmetic(const nv_bfloat16* in, nv_bfloat16* out, nv_bfloat16* total) {
    const float a = __bfloat162float(in[global_rank()]);
    const float b = __bfloat162float(in[global_rank() ^ 0x5a5aU]);
    out += 10 * global_rank();
    out[0] = __float2bfloat16(a + b);
    out[1] = __float2bfloat16(a - b);
    out[2] = __float2bfloat16(a * b);
    out[3] = __float2bfloat16(b * 3);
    out[4] = __float2bfloat16(fmaf(a, 0.5F, a));
    out[5] = __float2bfloat16(fmaxf(a, b));
    out[6] = __float2bfloat16(-a);
    out[7] = __float2bfloat16(a < b ? 1 : 0);
    out[8] = __float2bfloat16(a * 1.37F);
    out[9] = __float2bfloat16(__shfl_xor_sync(~0U, a, 1));
    for (unsigned short seen = 0; threadIdx.x == 0;) {
        const unsigned short assumed = seen;
        const float sum = __bfloat162float(__nv_bfloat16_raw{assumed}) + 1;
        const __nv_bfloat16_raw next = __float2bfloat16(sum);
        seen = atomicCAS(reinterpret_cast<unsigned short*>(total), assumed, next.x);
        if (seen == assumed) {
            break;
        }
    }
}
#endif

__global__ void small_conversions(half bias, const float* in, float* out) {
    const float x = in[threadIdx.x];
    const float2 pair = __half22float2(__hadd2(__floats2half2_rn(x, -x), __half2half2(bias)));
    // It is just past the middle between two bfloats, by less than a float can hold.
    const long long wide = -(((257LL + 2 * threadIdx.x) << 32U) + 1);
    out += 11 * threadIdx.x;
    out[0] = __half2float(__float2half_rd(x));
    out[1] = __half2float(__float2half_ru(x));
    out[2] = __half2float(__float2half_rz(x));
    out[3] = __bfloat162float(__float2bfloat16_rz(x));
    out[4] = static_cast<float>(__half2int_rn(__float2half(x)));
    out[5] = pair.x;
    out[6] = pair.y;
    out[7] = __bfloat162float(__float2bfloat16_rd(x));
    out[8] = __bfloat162float(__float2bfloat16_ru(x));
#if HAS_BFLOAT_ARITHMETIC
    out[9] = __bfloat162float(__int2bfloat16_rn(__float2int_rz(x)));
    out[10] = __bfloat162float(__ll2bfloat16_rn(wide));
#else
    out[9] = __bfloat162float(__float2bfloat16(truncf(x)));
    out[10] = __bfloat162float(__double2bfloat16(static_cast<double>(wide)));
#endif
}

__device__ int sum_over(cg::thread_group group, int* scratch, int own) {
    scratch[group.thread_rank()] = own;
    group.sync();
    int sum = 0;
    for (unsigned rank = 0; rank < group.size(); ++rank) {
        sum += scratch[rank];
    }
    cg::sync(group);
    return sum;
}

__global__ void groups(const int* in, int* out) {
    __shared__ int scratch[64];
    const cg::thread_block block = cg::this_thread_block();
    const auto warp = cg::tiled_partition<32>(block);
    const cg::thread_block_tile<8> tile = cg::tiled_partition<8>(warp);
    const int own = in[cg::this_grid().thread_rank()];
    out += 14 * cg::this_grid().thread_rank();
    out[0] = sum_over(block, scratch, own);
    out[1] = sum_over(cg::tiled_partition(block, 16), scratch + block.thread_rank() / 16 * 16, own);
    out[2] = cg::reduce(warp, own, cg::plus<int>());
    out[3] = cg::reduce(tile, own, cg::greater<int>());
    out[4] = static_cast<int>(cg::reduce(tile, static_cast<float>(own), cg::less<float>()));
    out[5] = cg::inclusive_scan(tile, own);
    out[6] = cg::exclusive_scan(warp, own);
    out[7] = tile.shfl(own, 3);
    out[8] = tile.shfl_down(own, 2);
    out[9] = static_cast<int>(tile.shfl_xor(make_int4(0, 0, 0, own), 5).w);
    out[10] = static_cast<int>(tile.ballot(own % 2));
    out[11] = static_cast<int>(warp.meta_group_rank() * 100 + tile.meta_group_rank() * 10 +
                               block.group_index().x);
    out[12] = cg::reduce(cg::binary_partition(warp, own % 2 != 0), own, cg::plus<int>());
    if (own % 2 != 0) {
        const cg::coalesced_group odd = cg::coalesced_threads();
        out[13] = static_cast<int>(odd.size() * 100 + odd.thread_rank());
    }
}
