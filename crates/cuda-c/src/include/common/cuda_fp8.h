// 8-bit floats, alone and in twos and fours. They are only stored and converted.
#pragma once

#include <cuda_bf16.h>
#include <se_rounding.h>

#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

#define SE_FUNCTION inline SE_DEVICE

// E4M3 has no infinity. Its top binade holds numbers, but for the last, which is NaN.
SE_FUNCTION __nv_fp8_storage_t __nv_cvt_double_to_fp8(double arg, __nv_saturation_t saturation,
                                                      __nv_fp8_interpretation_t format) {
    if (isnan(arg)) {
        return 0x7f;
    }
    const bool is_e4m3 = format == __NV_E4M3;
    const unsigned magnitude = stream_executor::round_magnitude(
        arg, is_e4m3 ? 3 : 2, is_e4m3 ? 7 : 15, stream_executor::Rounding::nearest);
    const unsigned largest = (is_e4m3 ? 0x7eU : 0x7bU) + (saturation == __NV_NOSAT ? 1 : 0);
    return (signbit(arg) ? 0x80U : 0) | min(magnitude, largest);
}

SE_FUNCTION __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t arg,
                                               __nv_fp8_interpretation_t format) {
    const unsigned magnitude = arg & 0x7fU;
    if (magnitude > (format == __NV_E4M3 ? 0x7eU : 0x7cU)) {
        return {0x7fff};
    }
    if (format == __NV_E5M2) {
        return {static_cast<unsigned short>(arg << 8U)};
    }
    // With its fields in the places of a half's, it lacks only the difference of the biases.
    const __half scaled = __ushort_as_half((arg & 0x80U) << 8U | magnitude << 7U);
    return __float2half(__half2float(scaled) * 256);
}

// E8M0 is a power of two, or NaN. It has no sign, no zero and no infinity.
SE_FUNCTION __nv_fp8_storage_t __nv_cvt_double_to_e8m0(double arg, __nv_saturation_t saturation,
                                                       cudaRoundMode rounding) {
    if (isnan(arg)) {
        return 0xff;
    }
    const unsigned long long bits = __double_as_longlong(arg);
    const bool carries = rounding == cudaRoundPosInf && bits << 12U != 0;
    const int exponent = static_cast<int>(bits >> 52U & 0x7ffU) - 1023 + 127 + (carries ? 1 : 0);
    const bool may_overflow = rounding == cudaRoundPosInf || isinf(arg);
    return min(max(exponent, 0), saturation == __NV_NOSAT && may_overflow ? 0xff : 0xfe);
}

SE_FUNCTION __nv_bfloat16_raw __nv_cvt_e8m0_to_bf16raw(__nv_fp8_storage_t arg) {
    return {static_cast<unsigned short>(arg == 0xff ? 0x7fff : (arg == 0 ? 0x40 : arg << 7U))};
}

// Defines the conversion of one `Lane` of a `Pair`, which a double holds exactly.
#define SE_NARROW(name, to, Option, Lane, exact)                                                   \
    SE_FUNCTION __nv_fp8_storage_t __nv_cvt_##name##_to_##to(                                      \
        Lane arg, __nv_saturation_t saturation, Option option) {                                   \
        return __nv_cvt_double_to_##to(exact, saturation, option);                                 \
    }
#define SE_NARROW_PAIR(pair_name, name, to, Option, Pair, Lane)                                    \
    SE_FUNCTION __nv_fp8x2_storage_t __nv_cvt_##pair_name##_to_##to##x2(                           \
        Pair arg, __nv_saturation_t saturation, Option option) {                                   \
        return __nv_cvt_##name##_to_##to(Lane{arg.y}, saturation, option) << 8U |                  \
               __nv_cvt_##name##_to_##to(Lane{arg.x}, saturation, option);                         \
    }
#define SE_NARROW_ALL(to, Option, bfloat_pair_name)                                                \
    SE_NARROW(float, to, Option, float, arg)                                                       \
    SE_NARROW(bfloat16raw, to, Option, __nv_bfloat16_raw, __bfloat162float(arg))                   \
    SE_NARROW_PAIR(double2, double, to, Option, double2, double)                                   \
    SE_NARROW_PAIR(float2, float, to, Option, float2, float)                                       \
    SE_NARROW_PAIR(bfloat_pair_name, bfloat16raw, to, Option, __nv_bfloat162_raw, __nv_bfloat16_raw)
SE_NARROW_ALL(fp8, __nv_fp8_interpretation_t, bfloat16raw2)
SE_NARROW_ALL(e8m0, cudaRoundMode, bfloat162raw)
SE_NARROW(halfraw, fp8, __nv_fp8_interpretation_t, __half_raw, __half2float(arg))
SE_NARROW_PAIR(halfraw2, halfraw, fp8, __nv_fp8_interpretation_t, __half2_raw, __half_raw)
#undef SE_NARROW_ALL
#undef SE_NARROW_PAIR
#undef SE_NARROW

SE_FUNCTION __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t arg,
                                                   __nv_fp8_interpretation_t format) {
    return {__nv_cvt_fp8_to_halfraw(arg, format).x, __nv_cvt_fp8_to_halfraw(arg >> 8U, format).x};
}
SE_FUNCTION __nv_bfloat162_raw __nv_cvt_e8m0x2_to_bf162raw(__nv_fp8x2_storage_t arg) {
    return {__nv_cvt_e8m0_to_bf16raw(arg).x, __nv_cvt_e8m0_to_bf16raw(arg >> 8U).x};
}
#undef SE_FUNCTION

#define SE_FROM(Type, Number, exact)                                                               \
    explicit SE_DEVICE Type(Number arg) : __x(narrow(exact)) {}
#define SE_TO_INTEGER(Integer)                                                                     \
    explicit SE_DEVICE operator Integer() const {                                                  \
        return stream_executor::small_to_integer<Integer>(truncf(widen(__x)));                     \
    }
#define SE_FROM_AND_TO(Type, Integer)                                                              \
    SE_FROM(Type, Integer, stream_executor::to_odd_float(arg))                                     \
    SE_TO_INTEGER(Integer)

// `narrowed` makes the bits of a double `arg`, and `widened` makes a float of `bits`.
#define SE_SINGLE(Type, narrowed, widened)                                                         \
    struct Type {                                                                                  \
        __nv_fp8_storage_t __x;                                                                    \
                                                                                                   \
        static SE_DEVICE unsigned narrow(double arg) { return narrowed; }                          \
        static SE_DEVICE float widen(__nv_fp8_storage_t bits) { return widened; }                  \
                                                                                                   \
        Type() = default;                                                                          \
        SE_FROM(Type, __half, __half2float(arg))                                                   \
        SE_FROM(Type, __nv_bfloat16, __bfloat162float(arg))                                        \
        SE_FROM(Type, float, arg)                                                                  \
        SE_FROM(Type, double, arg)                                                                 \
        SE_FROM_AND_TO(Type, short)                                                                \
        SE_FROM_AND_TO(Type, unsigned short)                                                       \
        SE_FROM_AND_TO(Type, int)                                                                  \
        SE_FROM_AND_TO(Type, unsigned)                                                             \
        SE_FROM_AND_TO(Type, long)                                                                 \
        SE_FROM_AND_TO(Type, unsigned long)                                                        \
        SE_FROM_AND_TO(Type, long long)                                                            \
        SE_FROM_AND_TO(Type, unsigned long long)                                                   \
        SE_TO_INTEGER(char)                                                                        \
        SE_TO_INTEGER(signed char)                                                                 \
        SE_TO_INTEGER(unsigned char)                                                               \
        explicit SE_DEVICE operator __half() const { return __float2half(widen(__x)); }            \
        explicit SE_DEVICE operator __nv_bfloat16() const { return __float2bfloat16(widen(__x)); } \
        explicit SE_DEVICE operator float() const { return widen(__x); }                           \
        explicit SE_DEVICE operator double() const { return widen(__x); }                          \
        explicit SE_DEVICE operator bool() const { return widen(__x) != 0; }                       \
    };

#define SE_TWO(Type, Single)                                                                       \
    struct Type {                                                                                  \
        __nv_fp8x2_storage_t __x;                                                                  \
                                                                                                   \
        template <class Pair> static SE_DEVICE unsigned narrow(Pair arg) {                         \
            return Single(arg.y).__x << 8U | Single(arg.x).__x;                                    \
        }                                                                                          \
                                                                                                   \
        Type() = default;                                                                          \
        SE_FROM(Type, __half2, arg)                                                                \
        SE_FROM(Type, __nv_bfloat162, arg)                                                         \
        SE_FROM(Type, float2, arg)                                                                 \
        SE_FROM(Type, double2, arg)                                                                \
        explicit SE_DEVICE operator float2() const {                                               \
            return {Single::widen(__x), Single::widen(__x >> 8U)};                                 \
        }                                                                                          \
        explicit SE_DEVICE operator __half2() const {                                              \
            return __float22half2_rn(operator float2());                                           \
        }                                                                                          \
        explicit SE_DEVICE operator __nv_bfloat162() const {                                       \
            return __float22bfloat162_rn(operator float2());                                       \
        }                                                                                          \
    };

// The template is for `float4`, and for `double4` in each of its alignments.
#define SE_FOUR(Type, Two, Single)                                                                 \
    struct Type {                                                                                  \
        __nv_fp8x4_storage_t __x;                                                                  \
                                                                                                   \
        Type() = default;                                                                          \
        explicit SE_DEVICE Type(__half2 low, __half2 high)                                         \
            : __x(Two::narrow(high) << 16U | Two::narrow(low)) {}                                  \
        explicit SE_DEVICE Type(__nv_bfloat162 low, __nv_bfloat162 high)                           \
            : __x(Two::narrow(high) << 16U | Two::narrow(low)) {}                                  \
        template <class Vector = float4, class = decltype(Vector::w)>                              \
        explicit SE_DEVICE Type(Vector arg)                                                        \
            : __x(Two::narrow(double2{arg.z, arg.w}) << 16U | Two::narrow(arg)) {}                 \
        explicit SE_DEVICE operator float4() const {                                               \
            return {Single::widen(__x), Single::widen(__x >> 8U), Single::widen(__x >> 16U),       \
                    Single::widen(__x >> 24U)};                                                    \
        }                                                                                          \
    };

#define SE_FORMAT(name, narrowed, widened)                                                         \
    SE_SINGLE(__nv_fp8_##name, narrowed, widened)                                                  \
    SE_TWO(__nv_fp8x2_##name, __nv_fp8_##name)                                                     \
    SE_FOUR(__nv_fp8x4_##name, __nv_fp8x2_##name, __nv_fp8_##name)
SE_FORMAT(e4m3, __nv_cvt_double_to_fp8(arg, __NV_SATFINITE, __NV_E4M3),
          __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3)))
SE_FORMAT(e5m2, __nv_cvt_double_to_fp8(arg, __NV_SATFINITE, __NV_E5M2),
          __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E5M2)))
SE_FORMAT(e8m0, __nv_cvt_double_to_e8m0(arg, __NV_SATFINITE, cudaRoundPosInf),
          __bfloat162float(__nv_cvt_e8m0_to_bf16raw(bits)))
#undef SE_FORMAT
#undef SE_FOUR
#undef SE_TWO
#undef SE_SINGLE
#undef SE_FROM_AND_TO
#undef SE_TO_INTEGER
#undef SE_FROM
