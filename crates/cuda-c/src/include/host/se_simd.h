// The SIMD intrinsics, which treat a word as four bytes or as two halves, and the DPX functions.
//
// They are templates, so that the many that a source does not call cost little time, and so that
// they give way to a source's own definition.
#pragma once

#include <se_math.h>

namespace stream_executor {

enum class LaneOperation {
    add,
    add_saturated,
    subtract,
    subtract_saturated,
    average,
    halve_sum,
    distance,
    distance_saturated,
    minimum,
    maximum,
    // The comparisons give 1 or 0.
    equal,
    unequal,
    less,
    at_most,
    greater,
    at_least,
};

// The exact result, which is yet to be cut down to the lane.
constexpr int operate(LaneOperation operation, int a, int b, int lowest, int highest) {
    const auto saturated = [=](int x) { return x < lowest ? lowest : (x > highest ? highest : x); };
    switch (operation) {
    case LaneOperation::add:
        return a + b;
    case LaneOperation::add_saturated:
        return saturated(a + b);
    case LaneOperation::subtract:
        return a - b;
    case LaneOperation::subtract_saturated:
        return saturated(a - b);
    case LaneOperation::average:
        // A half rounds away from zero.
        return (a + b + (a + b < 0 ? -1 : 1)) / 2;
    case LaneOperation::halve_sum:
        return (a + b) / 2;
    case LaneOperation::distance:
        return a < b ? b - a : a - b;
    case LaneOperation::distance_saturated:
        return saturated(a < b ? b - a : a - b);
    case LaneOperation::minimum:
        return a < b ? a : b;
    case LaneOperation::maximum:
        return a < b ? b : a;
    case LaneOperation::equal:
        return a == b;
    case LaneOperation::unequal:
        return a != b;
    case LaneOperation::less:
        return a < b;
    case LaneOperation::at_most:
        return a <= b;
    case LaneOperation::greater:
        return a > b;
    case LaneOperation::at_least:
        return a >= b;
    }
    return 0;
}

template <class Lane> unsigned each_lane(LaneOperation operation, unsigned a, unsigned b) {
    constexpr unsigned width = 8 * sizeof(Lane);
    constexpr int mask = (1 << width) - 1;
    constexpr int highest = std::is_signed_v<Lane> ? mask / 2 : mask;
    unsigned lanes = 0;
    for (unsigned shift = 0; shift < 32; shift += width) {
        const int exact = operate(operation, static_cast<Lane>(a >> shift),
                                  static_cast<Lane>(b >> shift), highest - mask, highest);
        lanes |= static_cast<unsigned>(exact & mask) << shift;
    }
    return lanes;
}

template <class Lane> unsigned sum_of_distances(unsigned a, unsigned b) {
    unsigned sum = 0;
    for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(Lane)) {
        sum += abs(static_cast<Lane>(a >> shift) - static_cast<Lane>(b >> shift));
    }
    return sum;
}

} // namespace stream_executor

#define SE_LANES(operation, a, b)                                                                  \
    stream_executor::each_lane<Lane>(stream_executor::LaneOperation::operation, a, b)
#define SE_BINARY(name, Type, result)                                                              \
    template <class Lane = Type> unsigned name(unsigned a, unsigned b) { return result; }
#define SE_UNARY(name, Type, operation)                                                            \
    template <class Lane = Type> unsigned name(unsigned a) { return SE_LANES(operation, 0, a); }
#define SE_COMPARISON(name, Type, operation)                                                       \
    SE_BINARY(__vset##name, Type, SE_LANES(operation, a, b))                                       \
    SE_BINARY(__vcmp##name, Type, SE_LANES(subtract, 0, SE_LANES(operation, a, b)))
// `kind` is `s` or `u`, and then the number of lanes.
#define SE_OF_SIGN(kind, saturating, Type)                                                         \
    SE_BINARY(__vadd##saturating, Type, SE_LANES(add_saturated, a, b))                             \
    SE_BINARY(__vsub##saturating, Type, SE_LANES(subtract_saturated, a, b))                        \
    SE_BINARY(__vavg##kind, Type, SE_LANES(average, a, b))                                         \
    SE_BINARY(__vabsdiff##kind, Type, SE_LANES(distance, a, b))                                    \
    SE_BINARY(__vsad##kind, Type, stream_executor::sum_of_distances<Lane>(a, b))                   \
    SE_BINARY(__vmin##kind, Type, SE_LANES(minimum, a, b))                                         \
    SE_BINARY(__vmax##kind, Type, SE_LANES(maximum, a, b))                                         \
    SE_COMPARISON(lt##kind, Type, less)                                                            \
    SE_COMPARISON(le##kind, Type, at_most)                                                         \
    SE_COMPARISON(gt##kind, Type, greater)                                                         \
    SE_COMPARISON(ge##kind, Type, at_least)
#define SE_OF_WIDTH(count, Signed, Unsigned)                                                       \
    SE_OF_SIGN(s##count, ss##count, Signed)                                                        \
    SE_OF_SIGN(u##count, us##count, Unsigned)                                                      \
    SE_BINARY(__vadd##count, Unsigned, SE_LANES(add, a, b))                                        \
    SE_BINARY(__vsub##count, Unsigned, SE_LANES(subtract, a, b))                                   \
    SE_BINARY(__vhaddu##count, Unsigned, SE_LANES(halve_sum, a, b))                                \
    SE_COMPARISON(eq##count, Unsigned, equal)                                                      \
    SE_COMPARISON(ne##count, Unsigned, unequal)                                                    \
    SE_UNARY(__vabs##count, Signed, distance)                                                      \
    SE_UNARY(__vabsss##count, Signed, distance_saturated)                                          \
    SE_UNARY(__vneg##count, Signed, subtract)                                                      \
    SE_UNARY(__vnegss##count, Signed, subtract_saturated)
SE_OF_WIDTH(2, short, unsigned short)
SE_OF_WIDTH(4, signed char, unsigned char)
#undef SE_OF_WIDTH
#undef SE_OF_SIGN
#undef SE_COMPARISON
#undef SE_UNARY
#undef SE_BINARY
#undef SE_LANES

// `pick` is the function for `min` or `max`, `add` is the wrapping sum of `a` and `b`, and `larger`
// is the function for `max`.
#define SE_DPX(way, type, Word, pick, add)                                                         \
    template <class W = Word> Word __vi##way##3_##type(Word a, Word b, Word c) {                   \
        return pick(pick(W{a}, b), c);                                                             \
    }                                                                                              \
    template <class W = Word> Word __viadd##way##_##type(Word a, Word b, Word c) {                 \
        return pick(static_cast<W>(add), c);                                                       \
    }
#define SE_DPX_RELU(way, type, Word, pick, larger)                                                 \
    template <class W = Word> Word __vi##way##_##type##_relu(Word a, Word b) {                     \
        return larger(pick(W{a}, b), 0);                                                           \
    }                                                                                              \
    template <class W = Word> Word __vi##way##3_##type##_relu(Word a, Word b, Word c) {            \
        return larger(__vi##way##3_##type<W>(a, b, c), 0);                                         \
    }                                                                                              \
    template <class W = Word> Word __viadd##way##_##type##_relu(Word a, Word b, Word c) {          \
        return larger(__viadd##way##_##type<W>(a, b, c), 0);                                       \
    }
// These also say, for each lane, whether the result is the first operand.
#define SE_DPX_WORD(way, type, Word)                                                               \
    SE_DPX(way, type, Word, way, 0U + a + b)                                                       \
    template <class W = Word> Word __vib##way##_##type(Word a, Word b, bool* is_first) {           \
        *is_first = way(W{a}, b) == a;                                                             \
        return way(W{a}, b);                                                                       \
    }
#define SE_DPX_HALVES(way, type, pick)                                                             \
    SE_DPX(way, type, unsigned, pick, __vadd2(W{a}, b))                                            \
    template <class W = unsigned>                                                                  \
    unsigned __vib##way##_##type(unsigned a, unsigned b, bool* is_first_high,                      \
                                 bool* is_first_low) {                                             \
        const unsigned picked = pick(W{a}, b);                                                     \
        *is_first_high = (picked ^ a) >> 16U == 0;                                                 \
        *is_first_low = (picked ^ a) << 16U == 0;                                                  \
        return picked;                                                                             \
    }
#define SE_DPX_WAY(way)                                                                            \
    SE_DPX_WORD(way, s32, int)                                                                     \
    SE_DPX_WORD(way, u32, unsigned)                                                                \
    SE_DPX_HALVES(way, s16x2, __v##way##s2)                                                        \
    SE_DPX_HALVES(way, u16x2, __v##way##u2)                                                        \
    SE_DPX_RELU(way, s32, int, way, max)                                                           \
    SE_DPX_RELU(way, s16x2, unsigned, __v##way##s2, __vmaxs2)
SE_DPX_WAY(min)
SE_DPX_WAY(max)
#undef SE_DPX_WAY
#undef SE_DPX_HALVES
#undef SE_DPX_WORD
#undef SE_DPX_RELU
#undef SE_DPX
