// One 16-bit float type, its pair, and their conversions. It is included once for each type, after
// these macros, which it undefines:
//
//   SE_SMALL, SE_PAIR, SE_SMALL_RAW, SE_PAIR_RAW   the types
//   SE_FRACTION_BITS                               the format
//   SE_NAMED, SE_NAMED_TWICE                       paste the type's word into a function's name
//   SE_SMALL_OPERATORS, SE_PAIR_OPERATORS          defined if operators are wanted

#include <se_rounding.h>

#define SE_FORMAT stream_executor::SmallFormat<SE_FRACTION_BITS>
#define SE_FUNCTION inline SE_DEVICE

struct SE_SMALL_RAW {
    unsigned short x;
};

struct alignas(4) SE_PAIR_RAW {
    unsigned short x, y;
};

struct SE_SMALL {
    unsigned short __x;

    SE_SMALL() = default;
    constexpr SE_DEVICE SE_SMALL(SE_SMALL_RAW raw) : __x(raw.x) {}
    SE_DEVICE operator SE_SMALL_RAW() const { return {__x}; }

    SE_DEVICE SE_SMALL(double number)
        : __x(SE_FORMAT::narrow(number, stream_executor::Rounding::nearest)) {}
    SE_DEVICE SE_SMALL(float number) : SE_SMALL(static_cast<double>(number)) {}
    SE_DEVICE operator float() const { return SE_FORMAT::widen(__x); }
    SE_DEVICE operator bool() const { return (__x & 0x7fffU) != 0; }

#define SE_TO(Integer)                                                                             \
    SE_DEVICE operator Integer() const {                                                           \
        return stream_executor::small_to_integer<Integer>(truncf(SE_FORMAT::widen(__x)));          \
    }
#define SE_FROM_AND_TO(Integer)                                                                    \
    SE_DEVICE SE_SMALL(Integer number) : SE_SMALL(stream_executor::to_odd_double(number)) {}       \
    SE_TO(Integer)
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

SE_FUNCTION float SE_NAMED(__, 2float)(SE_SMALL arg) { return arg; }
SE_FUNCTION SE_SMALL SE_NAMED(__float2, )(float arg) { return arg; }
SE_FUNCTION SE_SMALL SE_NAMED(__double2, )(double arg) { return arg; }

#define SE_FROM(before, after, Number, rounding)                                                   \
    SE_FUNCTION SE_SMALL SE_NAMED(before, after)(Number arg) {                                     \
        return SE_SMALL_RAW{SE_FORMAT::narrow(stream_executor::to_odd_double(arg),                 \
                                              stream_executor::Rounding::rounding)};               \
    }
#define SE_TO(after, Integer, whole)                                                               \
    SE_FUNCTION Integer SE_NAMED(__, after)(SE_SMALL arg) {                                        \
        return stream_executor::small_to_integer<Integer>(whole(arg));                             \
    }
#define SE_FROM_EACH_WAY(before, Number)                                                           \
    SE_FROM(before, _rn, Number, nearest)                                                          \
    SE_FROM(before, _rz, Number, to_zero)                                                          \
    SE_FROM(before, _ru, Number, up)                                                               \
    SE_FROM(before, _rd, Number, down)
#define SE_INTEGER(word, Integer)                                                                  \
    SE_FROM_EACH_WAY(__##word##2, Integer)                                                         \
    SE_TO(2##word##_rn, Integer, rintf)                                                            \
    SE_TO(2##word##_rz, Integer, truncf)                                                           \
    SE_TO(2##word##_ru, Integer, ceilf)                                                            \
    SE_TO(2##word##_rd, Integer, floorf)
SE_FROM_EACH_WAY(__float2, float)
SE_INTEGER(short, short)
SE_INTEGER(ushort, unsigned short)
SE_INTEGER(int, int)
SE_INTEGER(uint, unsigned)
SE_INTEGER(ll, long long)
SE_INTEGER(ull, unsigned long long)
SE_TO(2char_rz, signed char, truncf)
SE_TO(2uchar_rz, unsigned char, truncf)
#undef SE_INTEGER
#undef SE_FROM_EACH_WAY
#undef SE_TO
#undef SE_FROM

SE_FUNCTION SE_PAIR SE_NAMED(make_, 2)(SE_SMALL low, SE_SMALL high) { return {low, high}; }
SE_FUNCTION SE_PAIR SE_NAMED(__halves2, 2)(SE_SMALL low, SE_SMALL high) { return {low, high}; }
SE_FUNCTION SE_PAIR SE_NAMED_TWICE(__, 2, 2)(SE_SMALL arg) { return {arg, arg}; }
SE_FUNCTION SE_PAIR SE_NAMED(__float2, 2_rn)(float arg) { return {arg, arg}; }
SE_FUNCTION SE_PAIR SE_NAMED(__floats2, 2_rn)(float low, float high) { return {low, high}; }
SE_FUNCTION SE_PAIR SE_NAMED(__float22, 2_rn)(float2 arg) { return {arg.x, arg.y}; }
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
#undef SE_FRACTION_BITS
#undef SE_NAMED
#undef SE_NAMED_TWICE
#undef SE_SMALL_OPERATORS
#undef SE_PAIR_OPERATORS
