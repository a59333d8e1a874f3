// The overloads of C's math functions that CUDA has, where C++ has none or gives another type.
#pragma once

#include <se_math.h>

namespace stream_executor {

// C++ works in double if a float meets an integer. CUDA has overloads only for float and for
// double, and picks the first.
template <class... Numbers>
using IfFloatAndInteger =
    std::enable_if_t<((std::is_same_v<Numbers, float> || std::is_integral_v<Numbers>)&&...) &&
                         (std::is_same_v<Numbers, float> || ...) &&
                         (std::is_integral_v<Numbers> || ...),
                     int>;
template <class Number>
using IfInt =
    std::enable_if_t<std::is_same_v<decltype(+Number()), int> && std::is_integral_v<Number>, int>;
template <class Number> using IfSingle = std::enable_if_t<std::is_same_v<Number, float>, int>;

// By repeated squaring, and so with the roundings that it has on a GPU.
template <class Float> Float integer_power(Float base, int exponent) {
    Float power = 1;
    for (unsigned rest = exponent < 0 ? 0U - exponent : exponent; rest != 0; rest >>= 1U) {
        power = (rest & 1U) != 0 ? power * base : power;
        base *= base;
    }
    return exponent < 0 ? 1 / power : unfused(power);
}

} // namespace stream_executor

// One parameter has a fixed type, so that these are preferred to the C++ library's templates.
#define SE_INTEGER_FIRST(name)                                                                     \
    template <class Integer, stream_executor::IfFloatAndInteger<Integer, float> = 0>               \
    float name(Integer x, float y) {                                                               \
        return name##f(x, y);                                                                      \
    }
#define SE_MIXED(name)                                                                             \
    SE_INTEGER_FIRST(name)                                                                         \
    template <class Integer, stream_executor::IfFloatAndInteger<Integer, float> = 0>               \
    float name(float x, Integer y) {                                                               \
        return name##f(x, y);                                                                      \
    }
SE_MIXED(atan2)
SE_MIXED(fdim)
SE_MIXED(fmax)
SE_MIXED(fmin)
SE_MIXED(fmod)
SE_MIXED(hypot)
SE_MIXED(nextafter)
SE_MIXED(remainder)
SE_INTEGER_FIRST(pow)
#undef SE_MIXED
#undef SE_INTEGER_FIRST

template <class Integer, stream_executor::IfInt<Integer> = 0> float pow(float x, Integer y) {
    return stream_executor::integer_power(x, y);
}
template <class Integer, stream_executor::IfInt<Integer> = 0> double pow(double x, Integer y) {
    return stream_executor::integer_power(x, y);
}

template <class Y, class Z, stream_executor::IfFloatAndInteger<float, Y, Z> = 0>
float fma(float x, Y y, Z z) {
    return fmaf(x, y, z);
}
template <class X, class Z, stream_executor::IfFloatAndInteger<X, float> = 0,
          stream_executor::IfFloatAndInteger<X, float, Z> = 0>
float fma(X x, float y, Z z) {
    return fmaf(x, y, z);
}
template <class X, class Y, stream_executor::IfFloatAndInteger<X, float> = 0,
          stream_executor::IfFloatAndInteger<Y, float> = 0>
float fma(X x, Y y, float z) {
    return fmaf(x, y, z);
}

#define SE_BESSEL(name)                                                                            \
    template <class Float, stream_executor::IfSingle<Float> = 0> float name##0(Float x) {          \
        return name##0(static_cast<double>(x));                                                    \
    }                                                                                              \
    template <class Float, stream_executor::IfSingle<Float> = 0> float name##1(Float x) {          \
        return name##1(static_cast<double>(x));                                                    \
    }                                                                                              \
    template <class Float, stream_executor::IfSingle<Float> = 0> float name##n(int n, Float x) {   \
        return name##n(n, static_cast<double>(x));                                                 \
    }
SE_BESSEL(j)
SE_BESSEL(y)
#undef SE_BESSEL

// On a GPU these saturate. The C library's give one value for all that is out of range.
#define SE_TO_WHOLE(name, Integer, whole)                                                          \
    template <class Number> Integer stream_executor_##name(Number x) {                             \
        return stream_executor::saturate<Integer>(whole(x));                                       \
    }                                                                                              \
    template <class To = Integer> To stream_executor_##name##f(float x) {                          \
        return stream_executor::saturate<To>(whole(x));                                            \
    }                                                                                              \
    namespace std {                                                                                \
    using ::stream_executor_##name, ::stream_executor_##name##f;                                   \
    }
SE_TO_WHOLE(lrint, long, rint)
SE_TO_WHOLE(llrint, long long, rint)
SE_TO_WHOLE(lround, long, round)
SE_TO_WHOLE(llround, long long, round)
#undef SE_TO_WHOLE
#define lrint stream_executor_lrint
#define lrintf stream_executor_lrintf
#define llrint stream_executor_llrint
#define llrintf stream_executor_llrintf
#define lround stream_executor_lround
#define lroundf stream_executor_lroundf
#define llround stream_executor_llround
#define llroundf stream_executor_llroundf

// On a GPU the names in `std` are the global ones (`include/nvrtc/se_c_library.h`).
namespace std {
using ::atan2, ::fdim, ::fma, ::fmax, ::fmin, ::fmod, ::hypot, ::nextafter, ::pow, ::remainder;
} // namespace std
