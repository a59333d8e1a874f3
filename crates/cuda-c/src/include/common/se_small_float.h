// One 16-bit float type, its pair, and their conversions. It is included once for each type, after
// these macros, which it undefines:
//
//   SE_SMALL, SE_PAIR, SE_SMALL_RAW, SE_PAIR_RAW   the types
//   SE_BY_TYPE                                     picks the first of two for `__half`
//   SE_NAMED, SE_NAMED_TWICE                       paste the type's word into a function's name
//   SE_SMALL_OPERATORS, SE_PAIR_OPERATORS          defined if operators are wanted

#include <se_rounding.h>
#include <se_small_float_ptx.h>

#define SE_FORMAT stream_executor::SmallFormat<SE_BY_TYPE(10, 7)>
#define SE_FUNCTION inline SE_DEVICE

struct SE_SMALL_RAW {
    unsigned short x;
};

struct alignas(4) SE_PAIR_RAW {
    unsigned short x, y;
};

struct SE_BY_TYPE(__nv_bfloat16, __half);

struct SE_SMALL {
    unsigned short __x;

    SE_SMALL() = default;
    constexpr SE_DEVICE SE_SMALL(SE_SMALL_RAW raw) : __x(raw.x) {}
    SE_DEVICE operator SE_SMALL_RAW() const { return {__x}; }
    // <cuda_bf16.h> defines it, for both types.
    explicit SE_FUNCTION SE_SMALL(SE_BY_TYPE(__nv_bfloat16, __half) other);

    // A volatile one is copied by way of its raw form. Templates leave `= {}` with one meaning.
    SE_DEVICE operator SE_SMALL_RAW() const volatile { return {__x}; }
    template <class From, stream_executor::IfEither<From, SE_SMALL, SE_SMALL_RAW> = 0>
    SE_DEVICE SE_SMALL& operator=(From from) {
        __x = SE_SMALL(from).__x;
        return *this;
    }
    template <class From, stream_executor::IfEither<From, SE_SMALL, SE_SMALL_RAW> = 0>
    SE_DEVICE volatile SE_SMALL& operator=(From from) volatile {
        __x = SE_SMALL(from).__x;
        return *this;
    }
    SE_DEVICE volatile SE_SMALL& operator=(const volatile SE_SMALL_RAW& raw) volatile {
        __x = raw.x;
        return *this;
    }

    SE_DEVICE operator bool() const { return (__x & 0x7fffU) != 0; }

    // These are defined below, by the functions that name each conversion.
#define SE_TO(Number) SE_FUNCTION operator Number() const;
#define SE_FROM_AND_TO(Number)                                                                     \
    SE_FUNCTION SE_SMALL(Number arg);                                                              \
    SE_TO(Number)
    SE_FUNCTION SE_SMALL(double arg);
    SE_FROM_AND_TO(float)
    SE_TO(char)
    SE_TO(signed char)
    SE_TO(unsigned char)
    SE_FROM_AND_TO(short)
    SE_FROM_AND_TO(unsigned short)
    SE_FROM_AND_TO(int)
    SE_FROM_AND_TO(unsigned)
    SE_FROM_AND_TO(long)
    SE_FROM_AND_TO(unsigned long)
    SE_FROM_AND_TO(long long)
    SE_FROM_AND_TO(unsigned long long)
#undef SE_FROM_AND_TO
#undef SE_TO
};

struct alignas(4) SE_PAIR {
    SE_SMALL x, y;

    SE_PAIR() = default;
    constexpr SE_DEVICE SE_PAIR(SE_SMALL low, SE_SMALL high) : x(low), y(high) {}
    constexpr SE_DEVICE SE_PAIR(SE_PAIR_RAW raw) : x(SE_SMALL_RAW{raw.x}), y(SE_SMALL_RAW{raw.y}) {}
    SE_DEVICE operator SE_PAIR_RAW() const { return {x.__x, y.__x}; }
};

SE_FUNCTION unsigned short SE_NAMED(__, _as_ushort)(SE_SMALL arg) { return arg.__x; }
SE_FUNCTION short SE_NAMED(__, _as_short)(SE_SMALL arg) { return static_cast<short>(arg.__x); }
SE_FUNCTION SE_SMALL SE_NAMED(__ushort_as_, )(unsigned short bits) { return SE_SMALL_RAW{bits}; }
SE_FUNCTION SE_SMALL SE_NAMED(__short_as_, )(short bits) { return SE_NAMED(__ushort_as_, )(bits); }

SE_FUNCTION float SE_NAMED(__, 2float)(SE_SMALL arg) {
    SE_PTX(SE_SINCE(50, 90), float, float, "=f", "cvt.f32" SE_X1 " %0, %1;", SE_IN_SMALL(arg));
    return SE_FORMAT::widen(arg.__x);
}
SE_FUNCTION SE_SMALL SE_NAMED(__double2, )(double arg) {
    SE_PTX_SMALL(SE_SINCE(50, 90), "cvt.rn" SE_X1 ".f64 %0, %1;", "d"(arg));
    return SE_SMALL_RAW{SE_FORMAT::narrow(arg, stream_executor::Rounding::nearest)};
}

// `mode` is PTX's name for the rounding.
#define SE_FROM_FLOAT(after, mode, rounding, bfloat_since)                                         \
    SE_FUNCTION SE_SMALL SE_NAMED(__float2, after)(float arg) {                                    \
        SE_PTX_SMALL(SE_SINCE(50, bfloat_since), "cvt" mode SE_X1 ".f32 %0, %1;", "f"(arg));       \
        return SE_SMALL_RAW{SE_FORMAT::narrow(arg, stream_executor::Rounding::rounding)};          \
    }
SE_FROM_FLOAT(, ".rn", nearest, 80)
SE_FROM_FLOAT(_rn, ".rn", nearest, 80)
SE_FROM_FLOAT(_rz, ".rz", to_zero, 80)
SE_FROM_FLOAT(_ru, ".rp", up, 90)
SE_FROM_FLOAT(_rd, ".rm", down, 90)
#undef SE_FROM_FLOAT

// `type` is PTX's name for the integer, and `held` is the constraint for its register.
#define SE_FROM(before, after, mode, Integer, type, held)                                          \
    SE_FUNCTION SE_SMALL SE_NAMED(before, after)(Integer arg) {                                    \
        SE_PTX_SMALL(SE_SINCE(50, 90), "cvt" mode SE_X1 type " %0, %1;", held(arg));               \
        return SE_NAMED(__float2, after)(stream_executor::to_odd_float(arg));                      \
    }
#define SE_TO(after, mode, whole, Integer, type, held)                                             \
    SE_FUNCTION Integer SE_NAMED(__, after)(SE_SMALL arg) {                                        \
        SE_PTX(SE_SINCE(50, 90), , Integer, "=" held, "cvt" mode "i" type SE_X1 " %0, %1;",        \
               SE_IN_SMALL(arg));                                                                  \
        SE_PTX(true, , Integer, "=" held, "cvt" mode "i" type ".f32 %0, %1;",                      \
               "f"(SE_NAMED(__, 2float)(arg)));                                                    \
        return stream_executor::small_to_integer<Integer>(whole(SE_NAMED(__, 2float)(arg)));       \
    }
// No constraint names a register of 8 bits.
#define SE_TO_BYTE(after, Integer, type)                                                           \
    SE_FUNCTION Integer SE_NAMED(__, after)(SE_SMALL arg) {                                        \
        SE_PTX(SE_SINCE(50, 90), static_cast<Integer>, short, "=h",                                \
               "{ .reg .b8 byte; cvt.rzi" type SE_X1 " byte, %1; cvt.s16" type " %0, byte; }",     \
               SE_IN_SMALL(arg));                                                                  \
        return stream_executor::small_to_integer<Integer>(truncf(SE_NAMED(__, 2float)(arg)));      \
    }
#define SE_BOTH_WAYS(word, after, mode, whole, Integer, type, held)                                \
    SE_FROM(__##word##2, after, mode, Integer, type, held)                                         \
    SE_TO(2##word##after, mode, whole, Integer, type, held)
#define SE_INTEGER(word, ...)                                                                      \
    SE_BOTH_WAYS(word, _rn, ".rn", rintf, __VA_ARGS__)                                             \
    SE_BOTH_WAYS(word, _rz, ".rz", truncf, __VA_ARGS__)                                            \
    SE_BOTH_WAYS(word, _ru, ".rp", ceilf, __VA_ARGS__)                                             \
    SE_BOTH_WAYS(word, _rd, ".rm", floorf, __VA_ARGS__)
SE_INTEGER(short, short, ".s16", "h")
SE_INTEGER(ushort, unsigned short, ".u16", "h")
SE_INTEGER(int, int, ".s32", "r")
SE_INTEGER(uint, unsigned, ".u32", "r")
SE_INTEGER(ll, long long, ".s64", "l")
SE_INTEGER(ull, unsigned long long, ".u64", "l")
SE_TO_BYTE(2char_rz, signed char, ".s8")
SE_TO_BYTE(2uchar_rz, unsigned char, ".u8")
#undef SE_INTEGER
#undef SE_BOTH_WAYS
#undef SE_TO_BYTE
#undef SE_TO
#undef SE_FROM

#define SE_FROM(Number, function)                                                                  \
    SE_FUNCTION SE_SMALL::SE_SMALL(Number arg) : SE_SMALL(function(arg)) {}
#define SE_TO(Number, after)                                                                       \
    SE_FUNCTION SE_SMALL::operator Number() const { return SE_NAMED(__, after)(*this); }
#define SE_FROM_AND_TO(Integer, word)                                                              \
    SE_FROM(Integer, SE_NAMED(__##word##2, _rn))                                                   \
    SE_TO(Integer, 2##word##_rz)
SE_FROM(double, SE_NAMED(__double2, ))
SE_FROM(float, SE_NAMED(__float2, ))
SE_TO(float, 2float)
SE_TO(signed char, 2char_rz)
SE_TO(unsigned char, 2uchar_rz)
SE_FROM_AND_TO(short, short)
SE_FROM_AND_TO(unsigned short, ushort)
SE_FROM_AND_TO(int, int)
SE_FROM_AND_TO(unsigned, uint)
SE_FROM_AND_TO(long, ll)
SE_FROM_AND_TO(unsigned long, ull)
SE_FROM_AND_TO(long long, ll)
SE_FROM_AND_TO(unsigned long long, ull)
#undef SE_FROM_AND_TO
#undef SE_TO
#undef SE_FROM
SE_FUNCTION SE_SMALL::operator char() const {
    constexpr bool is_signed = static_cast<char>(-1) < 0;
    return is_signed ? SE_NAMED(__, 2char_rz)(*this) : SE_NAMED(__, 2uchar_rz)(*this);
}

SE_FUNCTION SE_PAIR SE_NAMED(make_, 2)(SE_SMALL low, SE_SMALL high) { return {low, high}; }
SE_FUNCTION SE_PAIR SE_NAMED(__halves2, 2)(SE_SMALL low, SE_SMALL high) { return {low, high}; }
SE_FUNCTION SE_PAIR SE_NAMED_TWICE(__, 2, 2)(SE_SMALL arg) { return {arg, arg}; }
SE_FUNCTION SE_PAIR SE_NAMED(__float2, 2_rn)(float arg) { return SE_NAMED_TWICE(__, 2, 2)(arg); }
SE_FUNCTION SE_PAIR SE_NAMED(__floats2, 2_rn)(float low, float high) {
    SE_PTX_PAIR(SE_SINCE(80, 80), "cvt.rn" SE_X2 ".f32 %0, %1, %2;", "f"(high), "f"(low));
    return {low, high};
}
SE_FUNCTION SE_PAIR SE_NAMED(__float22, 2_rn)(float2 arg) {
    return SE_NAMED(__floats2, 2_rn)(arg.x, arg.y);
}
SE_FUNCTION float2 SE_NAMED(__, 22float2)(SE_PAIR arg) { return make_float2(arg.x, arg.y); }
SE_FUNCTION float __low2float(SE_PAIR arg) { return arg.x; }
SE_FUNCTION float __high2float(SE_PAIR arg) { return arg.y; }
SE_FUNCTION SE_SMALL SE_NAMED(__low2, )(SE_PAIR arg) { return arg.x; }
SE_FUNCTION SE_SMALL SE_NAMED(__high2, )(SE_PAIR arg) { return arg.y; }
SE_FUNCTION SE_PAIR SE_NAMED(__low2, 2)(SE_PAIR arg) { return {arg.x, arg.x}; }
SE_FUNCTION SE_PAIR SE_NAMED(__high2, 2)(SE_PAIR arg) { return {arg.y, arg.y}; }
SE_FUNCTION SE_PAIR SE_NAMED(__lows2, 2)(SE_PAIR lhs, SE_PAIR rhs) { return {lhs.x, rhs.x}; }
SE_FUNCTION SE_PAIR SE_NAMED(__highs2, 2)(SE_PAIR lhs, SE_PAIR rhs) { return {lhs.y, rhs.y}; }
SE_FUNCTION SE_PAIR __lowhigh2highlow(SE_PAIR arg) { return {arg.y, arg.x}; }

#include <se_small_float_math.h>

#undef SE_FUNCTION
#undef SE_FORMAT
#undef SE_SMALL
#undef SE_SMALL_RAW
#undef SE_PAIR
#undef SE_PAIR_RAW
#undef SE_BY_TYPE
#undef SE_NAMED
#undef SE_NAMED_TWICE
#undef SE_SMALL_OPERATORS
#undef SE_PAIR_OPERATORS
