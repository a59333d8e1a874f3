// grid 1, block 1; expected out[0..] = [0]
#include "expect.cuh"
#include <cmath>
#include <cuda_bf16.h>
#include <math_constants.h>

// A source's own template is preferred to a built-in overload for 16-bit floats.
template <class Number> __device__ Number erfc(Number) { return 9; }

__device__ bool is_near(double found, double exact) { return fabs(found / exact - 1) < 1e-6; }

__global__ void k(int* out) {
    const float x = OPAQUE(1.1f);
    const __half four = OPAQUE(4.0f);
    EXPECT_TYPE(float, fmax(x, 0));
    EXPECT_TYPE(float, std::fmin(2u, x));
    EXPECT_TYPE(float, pow(2, x));
    EXPECT_TYPE(float, std::pow(x, short(2)));
    EXPECT_TYPE(float, fma(x, 2, x));
    EXPECT_TYPE(float, fma(1, 2, x));
    EXPECT_TYPE(float, j0(x));
    EXPECT_TYPE(double, pow(x * 1.0, 2));
    EXPECT_TYPE(float, rsqrt(four));
    EXPECT(sqrt(four) == 2 && fmax(four, 5) == 5 && pow(four, -2) == 0.0625f);
    EXPECT(log2(__nv_bfloat16(four)) == 2 && float(erfc(four)) == 9);
    EXPECT(pow(x, 5) == __fmul_rn(x, __fmul_rn(x * x, x * x)) && pow(-x, 0) == 1);

    const double huge = OPAQUE(1e300);
    const long long highest = 0x7fffffffffffffff;
    EXPECT(lrint(huge) == highest && std::llround(huge) == highest && llroundf(huge) == highest);
    EXPECT(llrint(-huge) == -highest - 1 && lrintf(OPAQUE(CUDART_NAN_F)) == -highest - 1);
    EXPECT(lrint(OPAQUE(2.5f)) == 2 && lround(OPAQUE(-2.5)) == -3 && lrint(four) == 4);
    EXPECT(__signbit(-huge) == 1 && __signbitf(-x) == 1 && __isinf(-huge * huge) == 1);

    EXPECT(is_near(cyl_bessel_i0(OPAQUE(2.0)), 2.2795853023360673));
    EXPECT(is_near(cyl_bessel_i1f(OPAQUE(-20.0f)), -42454973.38512778));
    const float sides[] = {OPAQUE(2.0f), 3, 6};
    EXPECT(is_near(normf(3, sides), 7) && is_near(rnormf(3, sides), 1.0 / 7));
    EXPECT(dadd(1, 1 / huge, cudaRoundPosInf) > 1 && dadd(1, 1 / huge) == 1);
    EXPECT(double2int(-x) == -1 && double2int(-x, cudaRoundMinInf) == -2);
    EXPECT(__fmaf_ieee_rd(x, -1e-30f, 1) < 1 && fdivide(huge, huge) == 1);
    EXPECT(CUDART_PI_HI == CUDART_PI && is_near(sin(OPAQUE(CUDART_PI_HI)), CUDART_PI_LO));
}
