// The arithmetic of one 16-bit float type and its pair: a part of <se_small_float.h>.
//
// A float has over twice the digits of either type, so working in float and rounding the result
// gives the correctly rounded sum, difference, product, quotient and square root.

#define SE_FLOAT(small) SE_FORMAT::widen((small).__x)

#define SE_UNARY(name, pair_name, result)                                                          \
    SE_FUNCTION SE_SMALL name(SE_SMALL small) {                                                    \
        const float arg = SE_FLOAT(small);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR pair_name(SE_PAIR arg) { return {name(arg.x), name(arg.y)}; }
SE_UNARY(__hneg, __hneg2, -arg)
SE_UNARY(__habs, __habs2, fabsf(arg))
SE_UNARY(hceil, h2ceil, ceilf(arg))
SE_UNARY(hfloor, h2floor, floorf(arg))
SE_UNARY(hrint, h2rint, rintf(arg))
SE_UNARY(htrunc, h2trunc, truncf(arg))
SE_UNARY(hsqrt, h2sqrt, sqrtf(arg))
SE_UNARY(hrsqrt, h2rsqrt, rsqrtf(arg))
SE_UNARY(hrcp, h2rcp, 1 / arg)
SE_UNARY(hexp, h2exp, expf(arg))
SE_UNARY(hexp2, h2exp2, exp2f(arg))
SE_UNARY(hexp10, h2exp10, exp10f(arg))
SE_UNARY(hlog, h2log, logf(arg))
SE_UNARY(hlog2, h2log2, log2f(arg))
SE_UNARY(hlog10, h2log10, log10f(arg))
SE_UNARY(hsin, h2sin, sinf(arg))
SE_UNARY(hcos, h2cos, cosf(arg))
SE_UNARY(htanh, h2tanh, tanhf(arg))
SE_UNARY(htanh_approx, h2tanh_approx, tanhf(arg))
#undef SE_UNARY

#define SE_BINARY(name, pair_name, result)                                                         \
    SE_FUNCTION SE_SMALL name(SE_SMALL left, SE_SMALL right) {                                     \
        const float lhs = SE_FLOAT(left);                                                          \
        const float rhs = SE_FLOAT(right);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR pair_name(SE_PAIR lhs, SE_PAIR rhs) {                                      \
        return {name(lhs.x, rhs.x), name(lhs.y, rhs.y)};                                           \
    }
#define SE_ARITHMETIC(name, result)                                                                \
    SE_BINARY(name, name##2, result)                                                               \
    SE_BINARY(name##_rn, name##2_rn, result)                                                       \
    SE_BINARY(name##_sat, name##2_sat, __saturatef(result))
SE_ARITHMETIC(__hadd, lhs + rhs)
SE_ARITHMETIC(__hsub, lhs - rhs)
SE_ARITHMETIC(__hmul, (lhs * rhs))
SE_BINARY(__hdiv, __h2div, lhs / rhs)
// Of two zeros, the positive one is the greater.
SE_BINARY(__hmax, __hmax2, lhs == 0 && rhs == 0 ? lhs + rhs : fmaxf(lhs, rhs))
SE_BINARY(__hmin, __hmin2, lhs == 0 && rhs == 0 ? -(-lhs - rhs) : fminf(lhs, rhs))
SE_BINARY(__hmax_nan, __hmax2_nan,
          isnan(lhs) || isnan(rhs) ? lhs + rhs : SE_FLOAT(__hmax(left, right)))
SE_BINARY(__hmin_nan, __hmin2_nan,
          isnan(lhs) || isnan(rhs) ? lhs + rhs : SE_FLOAT(__hmin(left, right)))
#undef SE_ARITHMETIC
#undef SE_BINARY

#define SE_FMA(suffix, result)                                                                     \
    SE_FUNCTION SE_SMALL __hfma##suffix(SE_SMALL lhs, SE_SMALL rhs, SE_SMALL addend) {             \
        const double sum =                                                                         \
            stream_executor::to_odd_fma(SE_FLOAT(lhs), SE_FLOAT(rhs), SE_FLOAT(addend));           \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR __hfma2##suffix(SE_PAIR lhs, SE_PAIR rhs, SE_PAIR addend) {                \
        return {__hfma##suffix(lhs.x, rhs.x, addend.x), __hfma##suffix(lhs.y, rhs.y, addend.y)};   \
    }
SE_FMA(, sum)
SE_FMA(_sat, sum > 0 ? fmin(sum, 1.0) : 0)
SE_FMA(_relu, sum < 0 ? 0 : sum)
#undef SE_FMA

// For pairs: each lane as 1 or 0, each lane as a mask, and whether it holds in both.
#define SE_TEST(name, result)                                                                      \
    SE_FUNCTION bool __h##name(SE_SMALL left, SE_SMALL right) {                                    \
        const float lhs = SE_FLOAT(left);                                                          \
        const float rhs = SE_FLOAT(right);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR __h##name##2(SE_PAIR lhs, SE_PAIR rhs) {                                   \
        return {__h##name(lhs.x, rhs.x) ? 1 : 0, __h##name(lhs.y, rhs.y) ? 1 : 0};                 \
    }                                                                                              \
    SE_FUNCTION unsigned __h##name##2_mask(SE_PAIR lhs, SE_PAIR rhs) {                             \
        return (__h##name(lhs.x, rhs.x) ? 0xffffU : 0) | (__h##name(lhs.y, rhs.y) ? ~0xffffU : 0); \
    }                                                                                              \
    SE_FUNCTION bool __hb##name##2(SE_PAIR lhs, SE_PAIR rhs) {                                     \
        return __h##name(lhs.x, rhs.x) && __h##name(lhs.y, rhs.y);                                 \
    }
// The second form also holds if either operand is NaN.
#define SE_COMPARISON(name, result)                                                                \
    SE_TEST(name, result)                                                                          \
    SE_TEST(name##u, (result) || isnan(lhs) || isnan(rhs))
SE_COMPARISON(eq, lhs == rhs)
SE_COMPARISON(ne, lhs < rhs || rhs < lhs)
SE_COMPARISON(lt, lhs < rhs)
SE_COMPARISON(le, lhs <= rhs)
SE_COMPARISON(gt, lhs > rhs)
SE_COMPARISON(ge, lhs >= rhs)
#undef SE_COMPARISON
#undef SE_TEST

SE_FUNCTION bool __hisnan(SE_SMALL arg) { return (arg.__x & 0x7fffU) > SE_FORMAT::infinity; }
SE_FUNCTION SE_PAIR __hisnan2(SE_PAIR arg) { return __hneu2(arg, arg); }
SE_FUNCTION int __hisinf(SE_SMALL arg) {
    const int sign = arg.__x >> 15U == 0 ? 1 : -1;
    return (arg.__x & 0x7fffU) == SE_FORMAT::infinity ? sign : 0;
}

#define SE_OPERATOR(Type, symbol, function)                                                        \
    SE_FUNCTION Type operator symbol(const Type& lhs, const Type& rhs) {                           \
        return function(lhs, rhs);                                                                 \
    }                                                                                              \
    SE_FUNCTION Type& operator symbol##=(Type& lhs, const Type& rhs) {                             \
        return lhs = function(lhs, rhs);                                                           \
    }
#define SE_RELATION(Type, symbol, function)                                                        \
    SE_FUNCTION bool operator symbol(const Type& lhs, const Type& rhs) {                           \
        return function(lhs, rhs);                                                                 \
    }
#define SE_STEP(Type, symbol, change, one)                                                         \
    SE_FUNCTION Type& operator symbol(Type& arg) { return arg change one; }                        \
    SE_FUNCTION Type operator symbol(Type& arg, int) {                                             \
        const Type old = arg;                                                                      \
        symbol arg;                                                                                \
        return old;                                                                                \
    }
#define SE_OPERATORS(Type, both, two, divide, one)                                                 \
    SE_OPERATOR(Type, +, __hadd##two)                                                              \
    SE_OPERATOR(Type, -, __hsub##two)                                                              \
    SE_OPERATOR(Type, *, __hmul##two)                                                              \
    SE_OPERATOR(Type, /, divide)                                                                   \
    SE_RELATION(Type, ==, both##eq##two)                                                           \
    SE_RELATION(Type, !=, both##neu##two)                                                          \
    SE_RELATION(Type, <, both##lt##two)                                                            \
    SE_RELATION(Type, <=, both##le##two)                                                           \
    SE_RELATION(Type, >, both##gt##two)                                                            \
    SE_RELATION(Type, >=, both##ge##two)                                                           \
    SE_STEP(Type, ++, +=, one)                                                                     \
    SE_STEP(Type, --, -=, one)                                                                     \
    SE_FUNCTION Type operator+(const Type& arg) { return arg; }                                    \
    SE_FUNCTION Type operator-(const Type& arg) { return __hneg##two(arg); }
#if defined(SE_SMALL_OPERATORS)
SE_OPERATORS(SE_SMALL, __h, , __hdiv, SE_SMALL(1))
#endif
#if defined(SE_PAIR_OPERATORS)
SE_OPERATORS(SE_PAIR, __hb, 2, __h2div, SE_PAIR(1, 1))
#endif
#undef SE_OPERATORS
#undef SE_STEP
#undef SE_RELATION
#undef SE_OPERATOR
#undef SE_FLOAT

SE_FUNCTION SE_SMALL atomicAdd(SE_SMALL* address, SE_SMALL addend) {
    SE_SMALL old = *address;
    for (;;) {
        const unsigned short found = atomicCAS(&address->__x, old.__x, __hadd(old, addend).__x);
        if (found == old.__x) {
            return old;
        }
        old.__x = found;
    }
}
SE_FUNCTION SE_PAIR atomicAdd(SE_PAIR* address, SE_PAIR addend) {
    return {atomicAdd(&address->x, addend.x), atomicAdd(&address->y, addend.y)};
}

// On the CPU these are templates that take any type.
#if !defined(__STREAM_EXECUTOR_HOST__)
#define SE_SHUFFLE(name, Operand)                                                                  \
    SE_FUNCTION SE_PAIR name(unsigned mask, SE_PAIR arg, Operand operand, int lanes = 32) {        \
        const unsigned bits = name(mask, arg.x.__x | (0U + arg.y.__x) << 16U, operand, lanes);     \
        return SE_PAIR_RAW{static_cast<unsigned short>(bits),                                      \
                           static_cast<unsigned short>(bits >> 16U)};                              \
    }                                                                                              \
    SE_FUNCTION SE_SMALL name(unsigned mask, SE_SMALL arg, Operand operand, int lanes = 32) {      \
        return name(mask, SE_PAIR(arg, arg), operand, lanes).x;                                    \
    }
#define SE_LOAD(name)                                                                              \
    SE_FUNCTION SE_SMALL name(const SE_SMALL* address) {                                           \
        return SE_SMALL_RAW{name(&address->__x)};                                                  \
    }                                                                                              \
    SE_FUNCTION SE_PAIR name(const SE_PAIR* address) {                                             \
        return {name(&address->x), name(&address->y)};                                             \
    }
#define SE_STORE(name)                                                                             \
    SE_FUNCTION void name(SE_SMALL* address, SE_SMALL arg) { name(&address->__x, arg.__x); }       \
    SE_FUNCTION void name(SE_PAIR* address, SE_PAIR arg) {                                         \
        name(&address->x, arg.x);                                                                  \
        name(&address->y, arg.y);                                                                  \
    }
SE_SHUFFLE(__shfl_sync, int)
SE_SHUFFLE(__shfl_up_sync, unsigned)
SE_SHUFFLE(__shfl_down_sync, unsigned)
SE_SHUFFLE(__shfl_xor_sync, int)
SE_LOAD(__ldg)
SE_LOAD(__ldca)
SE_LOAD(__ldcg)
SE_LOAD(__ldcs)
SE_LOAD(__ldcv)
SE_LOAD(__ldlu)
SE_STORE(__stwb)
SE_STORE(__stcg)
SE_STORE(__stcs)
SE_STORE(__stwt)
#undef SE_STORE
#undef SE_LOAD
#undef SE_SHUFFLE
#endif
