// Converts to and from floats of 16 bits and fewer, with integer arithmetic alone.
#pragma once

namespace stream_executor {

enum class Rounding { nearest, to_zero, up, down };

// The exponent and fraction fields of `exact` in a binary format whose exponent field has no upper
// limit. `exact` is not NaN.
inline SE_DEVICE unsigned round_magnitude(double exact, int fraction_bits, int bias,
                                          Rounding rounding) {
    const unsigned long long bits = __double_as_longlong(exact);
    const int exponent = static_cast<int>(bits >> 52U & 0x7ffU) - 1023;
    const unsigned long long digits = bits << 12U >> 12U | (exponent == -1023 ? 0 : 1ULL << 52U);
    // Binades above the subnormal one; below it, fewer digits are kept instead.
    const int binade = exponent + bias - 1;
    const int dropped = min(52 - fraction_bits - min(binade, 0), 63);
    const unsigned long long kept = digits >> dropped;
    const unsigned long long rest = digits << (64 - dropped);
    const bool is_outward = rounding == (bits >> 63U == 0 ? Rounding::up : Rounding::down);
    const bool carries = rounding == Rounding::nearest ? (rest | (kept & 1U)) > 1ULL << 63U
                                                       : is_outward && rest != 0;
    // The leading digit, and any carry out of the fraction, add to the exponent.
    return (max(binade, 0) << fraction_bits) + kept + (carries ? 1 : 0);
}

// A binary format of 16 bits, of which `FractionBits` are after the point.
template <int FractionBits> struct SmallFormat {
    static constexpr int bias = (1 << (14 - FractionBits)) - 1;
    static constexpr unsigned infinity = 0x7fffU >> FractionBits << FractionBits;
    static constexpr unsigned short one = bias << FractionBits;
    static constexpr unsigned short not_a_number = 0x7fff;

    static SE_DEVICE float widen(unsigned short bits) {
        const unsigned sign = (bits & 0x8000U) << 16U;
        const unsigned magnitude = bits & 0x7fffU;
        const unsigned shifted = magnitude << (23 - FractionBits);
        if (bias == 127 || magnitude >= infinity) {
            return __uint_as_float(sign | shifted | (bias == 127 ? 0 : 0x7f800000U));
        }
        if (magnitude >> FractionBits == 0) {
            const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
            return __uint_as_float(sign | __float_as_uint(subnormal));
        }
        return __uint_as_float(sign | (shifted + ((127U - bias) << 23U)));
    }

    static SE_DEVICE unsigned short narrow(float exact, Rounding rounding) {
        if constexpr (bias != 127) {
            return narrow(static_cast<double>(exact), rounding);
        }
        // The format is the upper half of a float, and what is added to the lower half carries.
        const unsigned bits = __float_as_uint(exact);
        const bool is_outward = rounding == (bits >> 31U == 0 ? Rounding::up : Rounding::down);
        const unsigned added = rounding == Rounding::nearest ? 0x7fffU + (bits >> 16U & 1U)
                                                             : (is_outward ? 0xffffU : 0);
        return (bits & 0x7fffffffU) > 0x7f800000U ? not_a_number : (bits + added) >> 16U;
    }

    static SE_DEVICE unsigned short narrow(double exact, Rounding rounding) {
        if (isnan(exact)) {
            return not_a_number;
        }
        const bool is_negative = signbit(exact);
        const bool is_outward = rounding == (is_negative ? Rounding::down : Rounding::up);
        const bool may_overflow = rounding == Rounding::nearest || is_outward || isinf(exact);
        const unsigned magnitude = round_magnitude(exact, FractionBits, bias, rounding);
        return (is_negative ? 0x8000U : 0) | min(magnitude, may_overflow ? infinity : infinity - 1);
    }
};

// The functions below round to odd: rounding their result again gives what rounding once would.

template <class Integer> SE_DEVICE float to_odd_float(Integer number) {
    if constexpr (sizeof(Integer) <= 2) {
        return number;
    }
    const bool is_negative = number < 0;
    const unsigned long long magnitude = is_negative ? 0ULL - number : number;
    // A float holds 24 of the 64 digits.
    const int dropped = max(40 - __clzll(magnitude), 0);
    const unsigned long long kept = magnitude >> dropped << dropped;
    const auto rounded = static_cast<float>(kept == magnitude ? kept : kept | 1ULL << dropped);
    return is_negative ? -rounded : rounded;
}

// The factors must be short enough for their product to be exact.
inline SE_DEVICE double to_odd_fma(double left, double right, double addend) {
    const double product = left * right;
    const double sum = product + addend;
    const double added = sum - product;
    const double error = (product - (sum - added)) + (addend - added);
    const long long bits = __double_as_longlong(sum);
    if (!(error < 0 || error > 0) || (bits & 1) != 0) {
        return sum;
    }
    return __longlong_as_double((error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

// A whole number as an integer. It saturates, and NaN has a fixed result.
template <class Integer> SE_DEVICE Integer small_to_integer(float whole) {
    constexpr bool is_signed = static_cast<Integer>(-1) < 0;
    constexpr auto top_bit = static_cast<Integer>(1ULL << (8 * sizeof(Integer) - 1));
    constexpr Integer lowest = is_signed ? top_bit : 0;
    constexpr auto highest = static_cast<Integer>(~lowest);
    if (isnan(whole)) {
        return sizeof(Integer) == 8 ? top_bit : 0;
    }
    if (whole <= static_cast<float>(lowest)) {
        return lowest;
    }
    return whole >= static_cast<float>(highest) ? highest : static_cast<Integer>(whole);
}

} // namespace stream_executor
