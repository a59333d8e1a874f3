// The math functions that CUDA has and C may not.
//
// They are templates, so that they give way to a C library that does have one, and to a source's
// own definition.
#pragma once

#include <se_conversions.h>

#define SE_MIN_MAX(Result, First, Second)                                                          \
    constexpr Result min(First a, Second b) {                                                      \
        return static_cast<Result>(b) < static_cast<Result>(a) ? b : a;                            \
    }                                                                                              \
    constexpr Result max(First a, Second b) {                                                      \
        return static_cast<Result>(a) < static_cast<Result>(b) ? b : a;                            \
    }
#define SE_INTEGER_MIN_MAX(Integer)                                                                \
    SE_MIN_MAX(Integer, Integer, Integer)                                                          \
    SE_MIN_MAX(unsigned Integer, unsigned Integer, unsigned Integer)                               \
    SE_MIN_MAX(unsigned Integer, Integer, unsigned Integer)                                        \
    SE_MIN_MAX(unsigned Integer, unsigned Integer, Integer)
SE_INTEGER_MIN_MAX(int)
SE_INTEGER_MIN_MAX(long)
SE_INTEGER_MIN_MAX(long long)
#undef SE_INTEGER_MIN_MAX
#undef SE_MIN_MAX

// Unlike the C library's, these vectorise, order zeros by sign and skip every kind of NaN, as a GPU
// does.
inline float stream_executor_fminf(float a, float b) {
    const float tie = __uint_as_float(__float_as_uint(a) | __float_as_uint(b));
    return a == b ? tie : (a < b || isnan(b) ? a : b);
}
inline float stream_executor_fmaxf(float a, float b) {
    const float tie = __uint_as_float(__float_as_uint(a) & __float_as_uint(b));
    return a == b ? tie : (a > b || isnan(b) ? a : b);
}
namespace std {
using ::stream_executor_fmaxf, ::stream_executor_fminf;
} // namespace std
#define fminf stream_executor_fminf
#define fmaxf stream_executor_fmaxf

inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline double min(float a, double b) { return fmin(a, b); }
inline double max(float a, double b) { return fmax(a, b); }
inline double min(double a, float b) { return fmin(a, b); }
inline double max(double a, float b) { return fmax(a, b); }

template <class = void> unsigned umin(unsigned a, unsigned b) { return min(a, b); }
template <class = void> unsigned umax(unsigned a, unsigned b) { return max(a, b); }
template <class = void> long long llmin(long long a, long long b) { return min(a, b); }
template <class = void> long long llmax(long long a, long long b) { return max(a, b); }
template <class = void> unsigned long long ullmin(unsigned long long a, unsigned long long b) {
    return min(a, b);
}
template <class = void> unsigned long long ullmax(unsigned long long a, unsigned long long b) {
    return max(a, b);
}

namespace stream_executor {

// The sine of `x` half turns plus `quarters` quarter turns. The reduction is exact, so whole and
// half values of `x` give exactly 0 and 1.
inline double sine_of_half_turns(double x, int quarters) {
    if (!isfinite(x)) {
        return NAN;
    }
    const double within_turn = fmod(x, 2);
    const double nearest = rint(2 * within_turn);
    const double angle = M_PI * (within_turn - nearest / 2);
    const unsigned quadrant = static_cast<int>(nearest) + quarters;
    if (angle == 0 && quadrant % 2 == 0) {
        return quarters == 0 ? copysign(0, x) : 0;
    }
    const double size = quadrant % 2 == 0 ? sin(angle) : cos(angle);
    return (quadrant & 2U) == 0 ? size : -size;
}

// exp(x * x) * erfc(x)
inline double scaled_erfc(double x) {
    if (x < 10) {
        // The rounding error of the square would be magnified by exp.
        const double square = x * x;
        return x < -27 ? INFINITY : exp(square) * (1 + fma(x, x, -square)) * erfc(x);
    }
    // Laplace's continued fraction, which is exact to a double from here on.
    double tail = x;
    for (int depth = 16; depth > 0; --depth) {
        tail = x + depth / (2 * tail);
    }
    return M_2_SQRTPI / (2 * tail);
}

// Newton's method, for |x| up to 1/2.
inline double central_erfinv(double x) {
    double root = x / M_2_SQRTPI;
    for (int step = 0; step < 5; ++step) {
        root -= (erf(root) - x) * exp(root * root) / M_2_SQRTPI;
    }
    return x == 0 ? x : root;
}

// Newton's method on log erfc, which is concave and does not underflow, for x up to 1/2.
inline double tail_erfcinv(double x) {
    if (!(x > 0)) {
        return x == 0 ? INFINITY : NAN;
    }
    const double target = log(x);
    double root = sqrt(-target);
    for (int step = 0; step < 6; ++step) {
        const double scaled = scaled_erfc(root);
        root += (log(scaled) - fma(root, root, target)) * scaled / M_2_SQRTPI;
    }
    return root;
}

inline double inverse_erf(double x) {
    return fabs(x) <= 0.5 ? central_erfinv(x) : copysign(tail_erfcinv(1 - fabs(x)), x);
}

inline double inverse_erfc(double x) { return x < 0.5 ? tail_erfcinv(x) : inverse_erf(1 - x); }

// The modified Bessel function of the first kind, of order 0 or 1. No term of its series cancels.
inline double bessel_i(int order, double x) {
    double term = order == 0 ? 1 : x / 2;
    double sum = term;
    for (int nth = 1; isfinite(sum) && fabs(term) > fabs(sum) * 0x1p-54; ++nth) {
        term *= x * x / (4.0 * nth * (nth + order));
        sum += term;
    }
    return sum;
}

} // namespace stream_executor

// `name` for double and for float, and `name` + f. The float ones round the double result.
#define SE_UNARY(name, expression)                                                                 \
    template <class = void> double name(double x) { return expression; }                           \
    template <class = void> float name##f(float x) { return name(static_cast<double>(x)); }        \
    template <class Float, std::enable_if_t<std::is_same_v<Float, float>, int> = 0>                \
    float name(Float x) {                                                                          \
        return name##f(x);                                                                         \
    }
SE_UNARY(rsqrt, 1 / sqrt(x))
SE_UNARY(rcbrt, 1 / cbrt(x))
SE_UNARY(exp10, pow(10, x))
SE_UNARY(sinpi, stream_executor::sine_of_half_turns(x, 0))
SE_UNARY(cospi, stream_executor::sine_of_half_turns(x, 1))
SE_UNARY(erfcx, stream_executor::scaled_erfc(x))
SE_UNARY(erfinv, stream_executor::inverse_erf(x))
SE_UNARY(erfcinv, stream_executor::inverse_erfc(x))
SE_UNARY(normcdf, erfc(-x / M_SQRT2) / 2)
SE_UNARY(normcdfinv, -M_SQRT2* stream_executor::inverse_erfc(2 * x))
SE_UNARY(cyl_bessel_i0, stream_executor::bessel_i(0, x))
SE_UNARY(cyl_bessel_i1, stream_executor::bessel_i(1, x))
#undef SE_UNARY

#define SE_SINE_AND_COSINE(name, Float, sine_of, cosine_of)                                        \
    template <class = void> void name(Float x, Float* sine, Float* cosine) {                       \
        *sine = sine_of(x);                                                                        \
        *cosine = cosine_of(x);                                                                    \
    }
SE_SINE_AND_COSINE(sincos, double, sin, cos)
SE_SINE_AND_COSINE(sincos, float, sinf, cosf)
SE_SINE_AND_COSINE(sincosf, float, sinf, cosf)
SE_SINE_AND_COSINE(sincospi, double, sinpi, cospi)
SE_SINE_AND_COSINE(sincospi, float, sinpif, cospif)
SE_SINE_AND_COSINE(sincospif, float, sinpif, cospif)
#undef SE_SINE_AND_COSINE

#define SE_NORMS(suffix, Float)                                                                    \
    template <class = void> Float rhypot##suffix(Float x, Float y) { return 1 / hypot(x, y); }     \
    template <class = void> Float norm3d##suffix(Float x, Float y, Float z) {                      \
        return hypot(hypot(x, y), z);                                                              \
    }                                                                                              \
    template <class = void> Float rnorm3d##suffix(Float x, Float y, Float z) {                     \
        return rhypot##suffix(hypot(x, y), z);                                                     \
    }                                                                                              \
    template <class = void> Float norm4d##suffix(Float x, Float y, Float z, Float w) {             \
        return hypot(hypot(x, y), hypot(z, w));                                                    \
    }                                                                                              \
    template <class = void> Float rnorm4d##suffix(Float x, Float y, Float z, Float w) {            \
        return rhypot##suffix(hypot(x, y), hypot(z, w));                                           \
    }
SE_NORMS(, double)
SE_NORMS(f, float)
#undef SE_NORMS

// Were these templates, they would make `&norm<float>` ambiguous for a kernel of that name.
#define SE_VECTOR_NORMS(suffix, Float)                                                             \
    inline Float norm##suffix(int count, const Float* values) {                                    \
        double length = 0;                                                                         \
        for (int nth = 0; nth < count; ++nth) {                                                    \
            length = hypot(length, static_cast<double>(values[nth]));                              \
        }                                                                                          \
        return length;                                                                             \
    }                                                                                              \
    inline Float rnorm##suffix(int count, const Float* values) {                                   \
        return 1 / norm##suffix(count, values);                                                    \
    }
SE_VECTOR_NORMS(, double)
SE_VECTOR_NORMS(f, float)
#undef SE_VECTOR_NORMS

template <class = void> float fdividef(float x, float y) { return x / y; }
template <class = void> double fdivide(double x, double y) { return x / y; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

// A GPU computes `exp2(y * log2(x))`, which has no value for a negative base.
inline float stream_executor_fast_powf(float x, float y) {
    return isnan(y * log2f(x)) ? NAN : powf(x, y);
}

// The fast forms are the precise ones here. They are macros because C libraries declare several of
// these names for their own use.
#define __fdividef fdividef
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf stream_executor_fast_powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

// The C library's functions of these names may give any nonzero value.
#define __signbit(x) static_cast<int>(signbit(static_cast<double>(x)))
#define __signbitf(x) static_cast<int>(signbit(static_cast<float>(x)))
#define __isinf(x) static_cast<int>(isinf(static_cast<double>(x)))
#define __isinff(x) static_cast<int>(isinf(static_cast<float>(x)))
