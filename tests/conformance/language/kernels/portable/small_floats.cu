// grid 1, block 1; expected out[0..] = [0]
#include "expect.cuh"
#include <cuda_fp8.h>

template <class Small> __device__ Small from_bits(unsigned bits) {
    Small small;
    small.__x = bits;
    return small;
}

// Whether each of the first `count` values survives a trip through a float, and what lies halfway
// to the next goes to the even one.
template <class Small> __device__ bool rounds_to_even(unsigned count) {
    bool does = true;
    for (unsigned bits = 0; bits + 1 < count; ++bits) {
        const float low = float(from_bits<Small>(bits));
        const float middle = (low + float(from_bits<Small>(bits + 1))) / 2;
        does &= Small(low).__x == bits && Small(-middle).__x == 0x80 + bits + bits % 2;
        does &= Small(middle * (1 + 1e-12)).__x == bits + 1;
    }
    return does;
}

__global__ void k(int* out) {
    EXPECT(rounds_to_even<__nv_fp8_e4m3>(OPAQUE(0x7f)) &&
           rounds_to_even<__nv_fp8_e5m2>(OPAQUE(0x7c)));
    const float huge = OPAQUE(1e9f);
    EXPECT(float(__nv_fp8_e4m3(huge)) == 448 && int(__nv_fp8_e5m2(-huge)) == -57344);
    EXPECT(float(from_bits<__nv_fp8_e4m3>(1)) == 0x1p-9f &&
           float(from_bits<__nv_fp8_e5m2>(1)) == 0x1p-16f);
    EXPECT(__nv_cvt_float_to_fp8(huge, __NV_NOSAT, __NV_E4M3) == 0x7f);
    EXPECT(__nv_cvt_float_to_fp8(-huge, __NV_NOSAT, __NV_E5M2) == 0xfc);
    EXPECT(isnan(float(__nv_fp8_e4m3(sqrtf(-huge)))) && !bool(__nv_fp8_e5m2(-1 / huge)));
    EXPECT(static_cast<signed char>(__nv_fp8_e4m3(huge)) == 127);

    const __nv_fp8x4_e4m3 four(make_float4(1, -2, 0.5f, huge));
    EXPECT(four.__x == 0x7e30c038 && float4(four).z == 0.5f);
    const __nv_fp8x2_e5m2 two(__floats2half2_rn(1, huge));
    EXPECT(two.__x == 0x7b3c && __low2float(__half2(two)) == 1);
#if defined(__STREAM_EXECUTOR_HOST__)
    // NVIDIA's header has this format only from CUDA 12.8 on.
    EXPECT(float(__nv_fp8_e8m0(-5)) == 8 &&
           __nv_cvt_float_to_e8m0(5, __NV_NOSAT, cudaRoundZero) == 129);
#endif

    // (1 + 2i)(3 + 4i) + (5 + 6i)
    const __half2 sum = __hcmadd(__floats2half2_rn(OPAQUE(1.0f), 2), __floats2half2_rn(3, 4),
                                 __floats2half2_rn(5, 6));
    EXPECT(__low2float(sum) == 0 && __high2float(sum) == 16);

    __shared__ __nv_bfloat16 slots[2];
    volatile __nv_bfloat16* const shared = slots;
    shared[0] = __float2bfloat16(huge);
    shared[1] = shared[0];
    __nv_bfloat16 copy;
    copy = shared[1];
    EXPECT(__bfloat162float(shared[1]) == 0x1.dcp29f && float(copy) == 0x1.dcp29f);
    EXPECT(__hisinf(__half(copy)) == 1);
}
