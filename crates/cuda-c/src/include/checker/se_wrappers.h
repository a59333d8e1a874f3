// The functions of the C library that a kernel may call with a pointer. The linker sends each call
// of `f` to `__wrap_f`, and of `__real_f` to `f` (`WRAPPED` in
// `compile::host::checks::instrument`).
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include <se_hooks.h>

namespace stream_executor {

[[gnu::noinline]] inline void check_range(uintptr_t site, Access access, const void* address,
                                          size_t size) {
    check(site, access, address, size);
}

// Up to its end, or `most` characters.
template <class Character>
void check_string(uintptr_t site, const Character* text, size_t most = SIZE_MAX) {
    for (; most > 0; --most, ++text) {
        check_range(site, Access::read, text, sizeof *text);
        if (*text == 0) {
            return;
        }
    }
}

inline bool is_among(char wanted, const char* characters) {
    while (*characters != 0 && *characters != wanted) {
        ++characters;
    }
    return *characters != 0;
}

// Reads a width or a precision. One that is negative counts as none, and so as huge.
inline size_t read_number(const char*& format, va_list* arguments) {
    if (*format == '*') {
        ++format;
        return static_cast<size_t>(va_arg(*arguments, int));
    }
    size_t number = 0;
    for (; *format >= '0' && *format <= '9'; ++format) {
        number = number * 10 + (*format - '0');
    }
    return number;
}

// Takes the argument of one conversion, which `format` is just inside of and moves to the end of.
inline void check_conversion(uintptr_t site, const char*& format, va_list* arguments) {
    while (is_among(*format, "-+ #0'")) {
        ++format;
    }
    read_number(format, arguments);
    const size_t precision = *format == '.' ? read_number(++format, arguments) : SIZE_MAX;
    size_t size = sizeof(int);
    for (; is_among(*format, "hljztL"); ++format) {
        size = *format == 'h' ? size / 2 : (*format == 'L' ? sizeof(long double) : sizeof(long));
    }
    const bool is_float = is_among(*format, "aAeEfFgG");
    if (is_float && size == sizeof(long double)) {
        [[maybe_unused]] const long double wide = va_arg(*arguments, long double);
    } else if (is_float) {
        [[maybe_unused]] const double plain = va_arg(*arguments, double);
    } else if (is_among(*format, "cdiouxXpns")) {
        // On both processors an integer takes the same place as a pointer.
        const void* pointer = va_arg(*arguments, const void*);
        if (*format == 'n') {
            check_range(site, Access::write, pointer, size);
        } else if (*format == 's' && pointer != nullptr && size == sizeof(long)) {
            check_string(site, static_cast<const wchar_t*>(pointer), precision);
        } else if (*format == 's' && pointer != nullptr) {
            check_string(site, static_cast<const char*>(pointer), precision);
        }
    }
}

inline void check_format(uintptr_t site, const char* format, va_list* arguments) {
    check_string(site, format);
    while (*format != 0) {
        if (*format++ == '%') {
            check_conversion(site, format, arguments);
            format += *format != 0 ? 1 : 0;
        }
    }
}

inline void release(void* block) {
    Checker& checker = *stream_executor_checker;
    if (block != nullptr && !checker.release(block)) {
        stop(checker, Problem::free, Access::write, reinterpret_cast<uintptr_t>(block), 0);
    }
}

} // namespace stream_executor

using stream_executor::check_range;

extern "C" {

void* __real_memmove(void* to, const void* from, size_t size);
void* __real_memset(void* to, int byte, size_t size);

// Newer versions of clang call these by their sanitizers' names.
#define SE_COPY(name)                                                                              \
    void* name(void* to, const void* from, size_t size) {                                          \
        check_range(SE_SITE, Access::read, from, size);                                            \
        check_range(SE_SITE, Access::write, to, size);                                             \
        return __real_memmove(to, from, size);                                                     \
    }
#define SE_MEMORY(prefix)                                                                          \
    SE_COPY(prefix##memcpy)                                                                        \
    SE_COPY(prefix##memmove)                                                                       \
    void* prefix##memset(void* to, int byte, size_t size) {                                        \
        check_range(SE_SITE, Access::write, to, size);                                             \
        return __real_memset(to, byte, size);                                                      \
    }
SE_MEMORY(__wrap_)
SE_MEMORY(__tsan_)
SE_MEMORY(__asan_)
#undef SE_COPY
#undef SE_MEMORY

int __wrap_printf(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stream_executor::check_format(SE_SITE, format, &arguments);
    va_end(arguments);
    va_start(arguments, format);
    const int count = vfprintf(stdout, format, arguments);
    va_end(arguments);
    return count;
}

// As on a GPU, the destructor of a shared or static variable never runs. It would do so after the
// launch, with no checker.
int __wrap___cxa_atexit() { return 0; }
int __wrap___cxa_thread_atexit() { return 0; }

#define SE_MATH(suffix, Float)                                                                     \
    Float __real_frexp##suffix(Float x, int* exponent);                                            \
    Float __wrap_frexp##suffix(Float x, int* exponent) {                                           \
        check_range(SE_SITE, Access::write, exponent, sizeof(int));                                \
        return __real_frexp##suffix(x, exponent);                                                  \
    }                                                                                              \
    Float __real_modf##suffix(Float x, Float* whole);                                              \
    Float __wrap_modf##suffix(Float x, Float* whole) {                                             \
        check_range(SE_SITE, Access::write, whole, sizeof(Float));                                 \
        return __real_modf##suffix(x, whole);                                                      \
    }                                                                                              \
    Float __real_remquo##suffix(Float x, Float y, int* quotient);                                  \
    Float __wrap_remquo##suffix(Float x, Float y, int* quotient) {                                 \
        check_range(SE_SITE, Access::write, quotient, sizeof(int));                                \
        return __real_remquo##suffix(x, y, quotient);                                              \
    }                                                                                              \
    void __real_sincos##suffix(Float x, Float* sine, Float* cosine);                               \
    void __wrap_sincos##suffix(Float x, Float* sine, Float* cosine) {                              \
        check_range(SE_SITE, Access::write, sine, sizeof(Float));                                  \
        check_range(SE_SITE, Access::write, cosine, sizeof(Float));                                \
        __real_sincos##suffix(x, sine, cosine);                                                    \
    }
SE_MATH(, double)
SE_MATH(f, float)
#undef SE_MATH

// `malloc`, and `new` for objects and for arrays, with and without an alignment.
#define SE_ALLOCATE(name)                                                                          \
    void* __wrap_##name(size_t size) { return stream_executor_checker->allocate(size, 16); }
#define SE_ALLOCATE_ALIGNED(name)                                                                  \
    void* __wrap_##name##St11align_val_t(size_t size, size_t alignment) {                          \
        return stream_executor_checker->allocate(size, alignment);                                 \
    }
SE_ALLOCATE(malloc)
SE_ALLOCATE(_Znwm)
SE_ALLOCATE(_Znam)
SE_ALLOCATE_ALIGNED(_Znwm)
SE_ALLOCATE_ALIGNED(_Znam)
#undef SE_ALLOCATE
#undef SE_ALLOCATE_ALIGNED

// `free`, and the same forms of `delete`, which may also be told a size.
#define SE_RELEASE(name)                                                                           \
    void __wrap_##name(void* block) { stream_executor::release(block); }
#define SE_DELETE(name)                                                                            \
    SE_RELEASE(name)                                                                               \
    SE_RELEASE(name##m)                                                                            \
    SE_RELEASE(name##St11align_val_t)                                                              \
    SE_RELEASE(name##mSt11align_val_t)
SE_RELEASE(free)
SE_DELETE(_ZdlPv)
SE_DELETE(_ZdaPv)
#undef SE_DELETE
#undef SE_RELEASE
}
