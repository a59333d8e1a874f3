// The arithmetic of one 16-bit float type and its pair: a part of <se_small_float.h>.
//
// A float has over twice the digits of either type, so working in float and rounding the result
// gives the correctly rounded sum, difference, product, quotient and square root.

#define SE_FLOAT(small) SE_NAMED(__, 2float)(small)
#define SE_OF_BITS(bits) SE_NAMED(__ushort_as_, )(bits)
#define SE_TWICE(small) SE_NAMED_TWICE(__, 2, 2)(small)
#define SE_ZERO SE_OF_BITS(0)
#define SE_ONE SE_OF_BITS(SE_FORMAT::one)

// Most macros here define a function and its form for pairs. Both use `instruction` if it
// `is_there`. If not, `result` gives the value for one lane.

#define SE_UNARY(name, pair_name, is_there, has_pair, instruction, result)                         \
    SE_FUNCTION SE_SMALL name(SE_SMALL small) {                                                    \
        SE_PTX_SMALL(is_there, instruction SE_X1 " %0, %1;", SE_IN_SMALL(small));                  \
        const float arg = SE_FLOAT(small);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR pair_name(SE_PAIR arg) {                                                   \
        SE_PTX_PAIR((is_there) && (has_pair), instruction SE_X2 " %0, %1;", SE_IN_PAIR(arg));      \
        return {name(arg.x), name(arg.y)};                                                         \
    }
SE_UNARY(__hneg, __hneg2, SE_SINCE(53, 80), true, "neg", -arg)
SE_UNARY(__habs, __habs2, SE_SINCE(53, 80), true, "abs", fabsf(arg))
SE_UNARY(htanh_approx, h2tanh_approx, SE_SINCE(75, 90), true, "tanh.approx", tanhf(arg))
SE_UNARY(hceil, h2ceil, SE_SINCE(50, 90), false, "cvt.rpi" SE_X1, ceilf(arg))
SE_UNARY(hfloor, h2floor, SE_SINCE(50, 90), false, "cvt.rmi" SE_X1, floorf(arg))
SE_UNARY(hrint, h2rint, SE_SINCE(50, 90), false, "cvt.rni" SE_X1, rintf(arg))
SE_UNARY(htrunc, h2trunc, SE_SINCE(50, 90), false, "cvt.rzi" SE_X1, truncf(arg))
#define SE_IN_FLOAT(name, result) SE_UNARY(h##name, h2##name, false, false, "", result)
SE_IN_FLOAT(sqrt, sqrtf(arg))
SE_IN_FLOAT(rsqrt, rsqrtf(arg))
SE_IN_FLOAT(rcp, 1 / arg)
SE_IN_FLOAT(exp, expf(arg))
SE_IN_FLOAT(exp2, exp2f(arg))
SE_IN_FLOAT(exp10, exp10f(arg))
SE_IN_FLOAT(log, logf(arg))
SE_IN_FLOAT(log2, log2f(arg))
SE_IN_FLOAT(log10, log10f(arg))
SE_IN_FLOAT(sin, sinf(arg))
SE_IN_FLOAT(cos, cosf(arg))
SE_IN_FLOAT(tanh, tanhf(arg))
#undef SE_IN_FLOAT
#undef SE_UNARY

#define SE_PTX_BINARY(is_there, instruction, lhs, rhs)                                             \
    SE_PTX_SMALL(is_there, instruction SE_X1 " %0, %1, %2;", SE_IN_SMALL(lhs), SE_IN_SMALL(rhs))
#define SE_PTX_BINARY_PAIR(is_there, instruction, lhs, rhs)                                        \
    SE_PTX_PAIR(is_there, instruction SE_X2 " %0, %1, %2;", SE_IN_PAIR(lhs), SE_IN_PAIR(rhs))
#define SE_BINARY(name, pair_name, is_there, instruction, result)                                  \
    SE_FUNCTION SE_SMALL name(SE_SMALL left, SE_SMALL right) {                                     \
        SE_PTX_BINARY(is_there, instruction, left, right);                                         \
        const float lhs = SE_FLOAT(left);                                                          \
        const float rhs = SE_FLOAT(right);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR pair_name(SE_PAIR lhs, SE_PAIR rhs) {                                      \
        SE_PTX_BINARY_PAIR(is_there, instruction, lhs, rhs);                                       \
        return {name(lhs.x, rhs.x), name(lhs.y, rhs.y)};                                           \
    }
SE_BINARY(__hdiv, __h2div, false, "", lhs / rhs)
// Of two zeros, the positive one is the greater.
SE_BINARY(__hmax, __hmax2, SE_SINCE(80, 80), "max",
          lhs == 0 && rhs == 0 ? lhs + rhs : fmaxf(lhs, rhs))
SE_BINARY(__hmin, __hmin2, SE_SINCE(80, 80), "min",
          lhs == 0 && rhs == 0 ? -(-lhs - rhs) : fminf(lhs, rhs))
SE_BINARY(__hmax_nan, __hmax2_nan, SE_SINCE(80, 80), "max.NaN",
          isnan(lhs) || isnan(rhs) ? SE_OF_BITS(SE_FORMAT::not_a_number) : __hmax(left, right))
SE_BINARY(__hmin_nan, __hmin2_nan, SE_SINCE(80, 80), "min.NaN",
          isnan(lhs) || isnan(rhs) ? SE_OF_BITS(SE_FORMAT::not_a_number) : __hmin(left, right))
#undef SE_BINARY

// Clamps to the range from 0 to 1. NaN becomes 0.
#define SE_SATURATED(small) __hmin(__hmax(small, SE_ZERO), SE_ONE)
#define SE_SATURATED_PAIR(pair) __hmin2(__hmax2(pair, SE_TWICE(SE_ZERO)), SE_TWICE(SE_ONE))

#define SE_FMA(suffix, is_there, instruction, result, pair_result)                                 \
    SE_FUNCTION SE_SMALL __hfma##suffix(SE_SMALL lhs, SE_SMALL rhs, SE_SMALL addend) {             \
        SE_PTX_SMALL(is_there, instruction SE_X1 " %0, %1, %2, %3;", SE_IN_SMALL(lhs),             \
                     SE_IN_SMALL(rhs), SE_IN_SMALL(addend));                                       \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR __hfma2##suffix(SE_PAIR lhs, SE_PAIR rhs, SE_PAIR addend) {                \
        SE_PTX_PAIR(is_there, instruction SE_X2 " %0, %1, %2, %3;", SE_IN_PAIR(lhs),               \
                    SE_IN_PAIR(rhs), SE_IN_PAIR(addend));                                          \
        return pair_result;                                                                        \
    }
SE_FMA(, SE_SINCE(53, 80), "fma.rn",
       stream_executor::to_odd_fma(SE_FLOAT(lhs), SE_FLOAT(rhs), SE_FLOAT(addend)),
       SE_PAIR(__hfma(lhs.x, rhs.x, addend.x), __hfma(lhs.y, rhs.y, addend.y)))
SE_FMA(_sat, SE_SINCE(53, SE_NEVER), "fma.rn.sat", SE_SATURATED(__hfma(lhs, rhs, addend)),
       SE_SATURATED_PAIR(__hfma2(lhs, rhs, addend)))
SE_FMA(_relu, SE_SINCE(80, 80), "fma.rn.relu", __hmax_nan(__hfma(lhs, rhs, addend), SE_ZERO),
       __hmax2_nan(__hfma2(lhs, rhs, addend), SE_TWICE(SE_ZERO)))
#undef SE_FMA

// Each pair is a complex number.
SE_FUNCTION SE_PAIR __hcmadd(SE_PAIR lhs, SE_PAIR rhs, SE_PAIR addend) {
    return {__hfma(__hneg(lhs.y), rhs.y, __hfma(lhs.x, rhs.x, addend.x)),
            __hfma(lhs.y, rhs.x, __hfma(lhs.x, rhs.y, addend.y))};
}

// From sm_80 until sm_90, `fma` is the only arithmetic on `__nv_bfloat16`. `as_fma` gives its
// operands.
#define SE_ROUNDED(name, pair_name, instruction, symbol, as_fma)                                   \
    SE_FUNCTION SE_SMALL name(SE_SMALL lhs, SE_SMALL rhs) {                                        \
        SE_PTX_BINARY(SE_SINCE(53, 90), instruction, lhs, rhs);                                    \
        if constexpr (SE_SINCE(53, 80)) {                                                          \
            return __hfma(as_fma(SE_SMALL));                                                       \
        }                                                                                          \
        return SE_FLOAT(lhs) symbol SE_FLOAT(rhs);                                                 \
    }                                                                                              \
    SE_FUNCTION SE_PAIR pair_name(SE_PAIR lhs, SE_PAIR rhs) {                                      \
        SE_PTX_BINARY_PAIR(SE_SINCE(53, 90), instruction, lhs, rhs);                               \
        if constexpr (SE_SINCE(53, 80)) {                                                          \
            return __hfma2(as_fma(SE_TWICE));                                                      \
        }                                                                                          \
        return {name(lhs.x, rhs.x), name(lhs.y, rhs.y)};                                           \
    }
#define SE_ADD_AS_FMA(spread) lhs, spread(SE_ONE), rhs
#define SE_SUB_AS_FMA(spread) rhs, spread(SE_OF_BITS(SE_FORMAT::one | 0x8000U)), lhs
// Adding -0 keeps the sign of a zero product.
#define SE_MUL_AS_FMA(spread) lhs, rhs, spread(SE_OF_BITS(0x8000U))
// As for floats, a GPU may fuse a product and a sum unless they ask for a rounding.
#define SE_ARITHMETIC(name, instruction, symbol, as_fma)                                           \
    SE_ROUNDED(name, name##2, instruction, symbol, as_fma)                                         \
    SE_ROUNDED(name##_rn, name##2_rn, instruction ".rn", symbol, as_fma)                           \
    SE_FUNCTION SE_SMALL name##_sat(SE_SMALL lhs, SE_SMALL rhs) {                                  \
        SE_PTX_BINARY(SE_SINCE(53, SE_NEVER), instruction ".sat", lhs, rhs);                       \
        return SE_SATURATED(name##_rn(lhs, rhs));                                                  \
    }                                                                                              \
    SE_FUNCTION SE_PAIR name##2_sat(SE_PAIR lhs, SE_PAIR rhs) {                                    \
        SE_PTX_BINARY_PAIR(SE_SINCE(53, SE_NEVER), instruction ".sat", lhs, rhs);                  \
        return SE_SATURATED_PAIR(name##2_rn(lhs, rhs));                                            \
    }
SE_ARITHMETIC(__hadd, "add", +, SE_ADD_AS_FMA)
SE_ARITHMETIC(__hsub, "sub", -, SE_SUB_AS_FMA)
SE_ARITHMETIC(__hmul, "mul", *, SE_MUL_AS_FMA)
#undef SE_ARITHMETIC
#undef SE_MUL_AS_FMA
#undef SE_SUB_AS_FMA
#undef SE_ADD_AS_FMA
#undef SE_ROUNDED
#undef SE_SATURATED_PAIR
#undef SE_SATURATED

// PTX has the same name for each test. For pairs: each lane as 1 or 0, each lane as a mask, and
// whether it holds in both.
#define SE_TEST(name, result)                                                                      \
    SE_FUNCTION bool __h##name(SE_SMALL left, SE_SMALL right) {                                    \
        SE_PTX(SE_SINCE(53, 90), bool, unsigned, "=r",                                             \
               "{ .reg .pred holds; setp." #name SE_X1                                             \
               " holds, %1, %2; selp.u32 %0, 1, 0, holds; }",                                      \
               SE_IN_SMALL(left), SE_IN_SMALL(right));                                             \
        const float lhs = SE_FLOAT(left);                                                          \
        const float rhs = SE_FLOAT(right);                                                         \
        return result;                                                                             \
    }                                                                                              \
    SE_FUNCTION SE_PAIR __h##name##2(SE_PAIR lhs, SE_PAIR rhs) {                                   \
        SE_PTX_BINARY_PAIR(SE_SINCE(53, 90), "set." #name SE_X2, lhs, rhs);                        \
        return {__h##name(lhs.x, rhs.x) ? SE_ONE : SE_ZERO,                                        \
                __h##name(lhs.y, rhs.y) ? SE_ONE : SE_ZERO};                                       \
    }                                                                                              \
    SE_FUNCTION unsigned __h##name##2_mask(SE_PAIR lhs, SE_PAIR rhs) {                             \
        SE_PTX(SE_SINCE(53, 90), unsigned, unsigned, "=r",                                         \
               "set." #name ".u32" SE_X2 " %0, %1, %2;", SE_IN_PAIR(lhs), SE_IN_PAIR(rhs));        \
        return (__h##name(lhs.x, rhs.x) ? 0xffffU : 0) | (__h##name(lhs.y, rhs.y) ? ~0xffffU : 0); \
    }                                                                                              \
    SE_FUNCTION bool __hb##name##2(SE_PAIR lhs, SE_PAIR rhs) {                                     \
        return __h##name##2_mask(lhs, rhs) == ~0U;                                                 \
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
#undef SE_PTX_BINARY_PAIR
#undef SE_PTX_BINARY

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
SE_OPERATORS(SE_SMALL, __h, , __hdiv, SE_ONE)
#endif
#if defined(SE_PAIR_OPERATORS)
SE_OPERATORS(SE_PAIR, __hb, 2, __h2div, SE_TWICE(SE_ONE))
#endif
#undef SE_OPERATORS
#undef SE_STEP
#undef SE_RELATION
#undef SE_OPERATOR
#undef SE_ONE
#undef SE_ZERO
#undef SE_TWICE
#undef SE_FLOAT

#define SE_WORD(pair) stream_executor::same_bits<unsigned>(pair)
#define SE_OF_WORD(bits) stream_executor::same_bits<SE_PAIR>(bits)

SE_FUNCTION SE_PAIR atomicAdd(SE_PAIR* address, SE_PAIR addend) {
#if SE_SINCE(60, 90)
    unsigned old;
    asm volatile("atom.add.noftz" SE_X2 " %0, [%1], %2;"
                 : "=r"(old)
                 : "l"(address), SE_IN_PAIR(addend)
                 : "memory");
    return SE_OF_WORD(old);
#else
    const auto with_addend = [=](unsigned old) {
        return SE_WORD(__hadd2(SE_OF_WORD(old), addend));
    };
    return SE_OF_WORD(
        stream_executor::update_atomically(reinterpret_cast<unsigned*>(address), with_addend));
#endif
}

SE_FUNCTION SE_SMALL atomicAdd(SE_SMALL* address, SE_SMALL addend) {
#if SE_SINCE(70, 90)
    unsigned short old;
    asm volatile("atom.add.noftz" SE_X1 " %0, [%1], %2;"
                 : "=h"(old)
                 : "l"(address), SE_IN_SMALL(addend)
                 : "memory");
    return SE_OF_BITS(old);
#elif defined(__STREAM_EXECUTOR_HOST__) || __CUDA_ARCH__ >= 700
    const auto with_addend = [=](unsigned short old) {
        return __hadd(SE_OF_BITS(old), addend).__x;
    };
    return SE_OF_BITS(stream_executor::update_atomically(&address->__x, with_addend));
#else
    // The GPU swaps no less than 32 bits, so the other half of the word is written back unchanged.
    const bool is_high = (reinterpret_cast<size_t>(address) & 2U) != 0;
    const auto with_addend = [=](unsigned old) {
        const SE_PAIR both = SE_OF_WORD(old);
        const SE_SMALL sum = __hadd(is_high ? both.y : both.x, addend);
        return SE_WORD(is_high ? SE_PAIR(both.x, sum) : SE_PAIR(sum, both.y));
    };
    auto* const word = reinterpret_cast<unsigned*>(is_high ? address - 1 : address);
    const SE_PAIR old = SE_OF_WORD(stream_executor::update_atomically(word, with_addend));
    return is_high ? old.y : old.x;
#endif
}

// On the CPU these are templates that take any type.
#if !defined(__STREAM_EXECUTOR_HOST__)
#define SE_SHUFFLE(name, Operand)                                                                  \
    SE_FUNCTION SE_PAIR name(unsigned mask, SE_PAIR arg, Operand operand, int lanes = 32) {        \
        return SE_OF_WORD(name(mask, SE_WORD(arg), operand, lanes));                               \
    }                                                                                              \
    SE_FUNCTION SE_SMALL name(unsigned mask, SE_SMALL arg, Operand operand, int lanes = 32) {      \
        return name(mask, SE_PAIR(arg, arg), operand, lanes).x;                                    \
    }
#define SE_LOAD(name)                                                                              \
    SE_FUNCTION SE_SMALL name(const SE_SMALL* address) {                                           \
        return SE_SMALL_RAW{name(&address->__x)};                                                  \
    }                                                                                              \
    SE_FUNCTION SE_PAIR name(const SE_PAIR* address) {                                             \
        return SE_OF_WORD(name(reinterpret_cast<const unsigned*>(address)));                       \
    }
#define SE_STORE(name)                                                                             \
    SE_FUNCTION void name(SE_SMALL* address, SE_SMALL arg) { name(&address->__x, arg.__x); }       \
    SE_FUNCTION void name(SE_PAIR* address, SE_PAIR arg) {                                         \
        name(reinterpret_cast<unsigned*>(address), SE_WORD(arg));                                  \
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

#undef SE_OF_WORD
#undef SE_WORD
#undef SE_OF_BITS
