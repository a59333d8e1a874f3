// Shifts that lose every bit to a large count, as a GPU's shift instructions do.
// `compile::host::shifts` turns `a << n` into `a << Clamped{} << n`.
#pragma once

#include <type_traits>

namespace stream_executor {

struct Clamped {};

template <class T> struct Shifted {
    T value;
    static constexpr unsigned width = 8 * sizeof(T);

    template <class Count> [[gnu::always_inline]] constexpr T operator<<(Count count) const {
        const auto bits = static_cast<unsigned>(count);
        return bits < width ? value << bits : 0;
    }

    // Two steps shift out every bit, and keep the sign.
    template <class Count> [[gnu::always_inline]] constexpr T operator>>(Count count) const {
        const auto bits = static_cast<unsigned>(count);
        return bits < width ? value >> bits : value >> (width - 1) >> 1;
    }
};

// A number is promoted, as for any shift. An object, such as a stream, passes through untouched.
#define SE_CLAMPED(sign)                                                                           \
    template <class T, std::enable_if_t<!std::is_class_v<T>, int> = 0>                             \
    [[gnu::always_inline]] constexpr auto operator sign(T value, Clamped /*mark*/) {               \
        return Shifted<decltype(+value)>{+value};                                                  \
    }                                                                                              \
    template <class T, std::enable_if_t<std::is_class_v<std::remove_reference_t<T>>, int> = 0>     \
    constexpr T&& operator sign(T&& object, Clamped /*mark*/) {                                    \
        return static_cast<T&&>(object);                                                           \
    }
SE_CLAMPED(<<)
SE_CLAMPED(>>)
#undef SE_CLAMPED

} // namespace stream_executor
