// Bit casts, and conversions and arithmetic with a stated rounding.
#pragma once

enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };

namespace stream_executor {

template <class To, class From> To cast_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    __builtin_memcpy(&to, &from, sizeof to);
    return to;
}

// Keeps a product from being fused into a later sum, which fast-math would allow.
template <class Value> Value unfused(Value value) {
#if defined(__x86_64__)
    asm("" : "+x"(value));
#else
    asm("" : "+w"(value));
#endif
    return value;
}

// A whole number as an integer, the way a GPU converts: it saturates, and NaN has a fixed result.
template <class Integer, class Float> Integer saturate(Float whole) {
    using Unsigned = std::make_unsigned_t<Integer>;
    constexpr Unsigned top_bit = Unsigned{1} << (8 * sizeof(Integer) - 1);
    constexpr Integer lowest = std::is_signed_v<Integer> ? top_bit : 0;
    constexpr Integer highest = ~lowest;
    if (isnan(whole)) {
        return sizeof(Integer) == 8 || sizeof(Float) == 8 ? top_bit : 0;
    }
    if (whole <= static_cast<Float>(lowest)) {
        return lowest;
    }
    return whole >= static_cast<Float>(highest) ? highest : static_cast<Integer>(whole);
}

// Compilers assume that the rounding mode never changes, so the operands and the result go through
// volatile memory, which pins the operation between the two changes.
template <class Result, class Operation, class... Operands>
[[gnu::noinline]] Result rounded(int mode, Operation operation, volatile Operands... operands) {
    const int saved = fegetround();
    fesetround(mode);
    const volatile auto result = static_cast<Result>(operation(operands...));
    fesetround(saved);
    return result;
}

} // namespace stream_executor

#define SE_CAST(name, To, From)                                                                    \
    inline To name(From x) { return stream_executor::cast_bits<To>(x); }
SE_CAST(__float_as_int, int, float)
SE_CAST(__float_as_uint, unsigned, float)
SE_CAST(__int_as_float, float, int)
SE_CAST(__uint_as_float, float, unsigned)
SE_CAST(__double_as_longlong, long long, double)
SE_CAST(__longlong_as_double, double, long long)
#undef SE_CAST

inline int __double2hiint(double x) { return static_cast<int>(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return static_cast<int>(__double_as_longlong(x)); }
inline double __hiloint2double(unsigned high, unsigned low) {
    return stream_executor::cast_bits<double>(static_cast<unsigned long long>(high) << 32U | low);
}

// They are templates only so that the many that a source does not call cost no time.
#define SE_TO_INTEGER(name, Integer, Float)                                                        \
    template <class To = Integer> To name##_rn(Float x) {                                          \
        return stream_executor::saturate<To>(rint(x));                                             \
    }                                                                                              \
    template <class To = Integer> To name##_rz(Float x) {                                          \
        return stream_executor::saturate<To>(trunc(x));                                            \
    }                                                                                              \
    template <class To = Integer> To name##_ru(Float x) {                                          \
        return stream_executor::saturate<To>(ceil(x));                                             \
    }                                                                                              \
    template <class To = Integer> To name##_rd(Float x) {                                          \
        return stream_executor::saturate<To>(floor(x));                                            \
    }
SE_TO_INTEGER(__float2int, int, float)
SE_TO_INTEGER(__float2uint, unsigned, float)
SE_TO_INTEGER(__float2ll, long long, float)
SE_TO_INTEGER(__float2ull, unsigned long long, float)
SE_TO_INTEGER(__double2int, int, double)
SE_TO_INTEGER(__double2uint, unsigned, double)
SE_TO_INTEGER(__double2ll, long long, double)
SE_TO_INTEGER(__double2ull, unsigned long long, double)
#undef SE_TO_INTEGER

// `params` and `operands` are lists in parentheses.
#define SE_UNWRAP(...) __VA_ARGS__
#define SE_DIRECTED(name, mode, Float, params, operands, expression)                               \
    template <class Result = Float> Result name params {                                           \
        return stream_executor::rounded<Result>(                                                   \
            mode, [] params { return static_cast<Result>(expression); }, SE_UNWRAP operands);      \
    }
#define SE_ROUNDINGS(name, Float, params, operands, expression)                                    \
    template <class Result = Float> Result name##_rn params {                                      \
        return static_cast<Result>(expression);                                                    \
    }                                                                                              \
    SE_DIRECTED(name##_rz, FE_TOWARDZERO, Float, params, operands, expression)                     \
    SE_DIRECTED(name##_ru, FE_UPWARD, Float, params, operands, expression)                         \
    SE_DIRECTED(name##_rd, FE_DOWNWARD, Float, params, operands, expression)
#define SE_ARITHMETIC(prefix, Float)                                                               \
    SE_ROUNDINGS(prefix##add, Float, (Float x, Float y), (x, y),                                   \
                 stream_executor::unfused(x) + stream_executor::unfused(y))                        \
    SE_ROUNDINGS(prefix##sub, Float, (Float x, Float y), (x, y),                                   \
                 stream_executor::unfused(x) - stream_executor::unfused(y))                        \
    SE_ROUNDINGS(prefix##mul, Float, (Float x, Float y), (x, y),                                   \
                 stream_executor::unfused((x * y)))                                                \
    SE_ROUNDINGS(prefix##div, Float, (Float x, Float y), (x, y), x / y)                            \
    SE_ROUNDINGS(prefix##rcp, Float, (Float x), (x), 1 / x)                                        \
    SE_ROUNDINGS(prefix##sqrt, Float, (Float x), (x), sqrt(x))
SE_ARITHMETIC(__f, float)
SE_ARITHMETIC(__d, double)
SE_ROUNDINGS(__fmaf, float, (float x, float y, float z), (x, y, z), fmaf(x, y, z))
SE_ROUNDINGS(__fmaf_ieee, float, (float x, float y, float z), (x, y, z), fmaf(x, y, z))
SE_ROUNDINGS(__fma, double, (double x, double y, double z), (x, y, z), fma(x, y, z))
SE_ROUNDINGS(__int2float, float, (int x), (x), x)
SE_ROUNDINGS(__uint2float, float, (unsigned x), (x), x)
SE_ROUNDINGS(__ll2float, float, (long long x), (x), x)
SE_ROUNDINGS(__ull2float, float, (unsigned long long x), (x), x)
SE_ROUNDINGS(__double2float, float, (double x), (x), x)
SE_ROUNDINGS(__ll2double, double, (long long x), (x), x)
SE_ROUNDINGS(__ull2double, double, (unsigned long long x), (x), x)
#undef SE_ARITHMETIC
#undef SE_ROUNDINGS
#undef SE_DIRECTED

// These take the rounding as their last argument.
#define SE_BY_MODE(name, intrinsic, Result, usual, params, operands)                               \
    template <class To = Result> To name(SE_UNWRAP params, cudaRoundMode mode usual) {             \
        return mode == cudaRoundNearest  ? intrinsic##_rn<To> operands                             \
               : mode == cudaRoundZero   ? intrinsic##_rz<To> operands                             \
               : mode == cudaRoundPosInf ? intrinsic##_ru<To> operands                             \
                                         : intrinsic##_rd<To>                                      \
                                               operands;                                           \
    }
SE_BY_MODE(fma, __fma, double, , (double x, double y, double z), (x, y, z))
SE_BY_MODE(dadd, __dadd, double, = cudaRoundNearest, (double x, double y), (x, y))
SE_BY_MODE(dsub, __dsub, double, = cudaRoundNearest, (double x, double y), (x, y))
SE_BY_MODE(dmul, __dmul, double, = cudaRoundNearest, (double x, double y), (x, y))
SE_BY_MODE(double2int, __double2int, int, = cudaRoundZero, (double x), (x))
SE_BY_MODE(double2uint, __double2uint, unsigned, = cudaRoundZero, (double x), (x))
SE_BY_MODE(double2ll, __double2ll, long long, = cudaRoundZero, (double x), (x))
SE_BY_MODE(double2ull, __double2ull, unsigned long long, = cudaRoundZero, (double x), (x))
SE_BY_MODE(ll2double, __ll2double, double, = cudaRoundNearest, (long long x), (x))
SE_BY_MODE(ull2double, __ull2double, double, = cudaRoundNearest, (unsigned long long x), (x))
#undef SE_BY_MODE
#undef SE_UNWRAP

inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }

#define SE_EXACT(name, From)                                                                       \
    template <class = void> double name(From x, cudaRoundMode /*mode*/ = cudaRoundNearest) {       \
        return x;                                                                                  \
    }
SE_EXACT(int2double, int)
SE_EXACT(uint2double, unsigned)
SE_EXACT(float2double, float)
#undef SE_EXACT
