// Ends a launch from inside a kernel, and leaves the process alive.
#pragma once

#include <se_fiber.h>

namespace stream_executor {

// The strings must be literals, or null.
[[noreturn, gnu::cold, gnu::noinline, maybe_unused]] static void
fail(const char* what, const char* expression, const char* file, unsigned line) {
    stop_checking();
    launch->fault = {what, expression, file, line, {threadIdx.x, threadIdx.y, threadIdx.z}};
    switch_fiber(current, &launch->home);
    __builtin_unreachable();
}

// How the record of each of the compiler's checks begins.
struct CheckedPlace {
    const char* file;
    unsigned line;
};

[[noreturn]] static inline void fail_check(const char* what, const void* record) {
    stop_checking();
    const auto* place = static_cast<const CheckedPlace*>(record);
    fail(what, nullptr, place->file, place->line);
}

} // namespace stream_executor

[[noreturn]] static inline void __trap(const char* file = __builtin_FILE(),
                                       unsigned line = __builtin_LINE()) {
    stream_executor::fail("`__trap()`", nullptr, file, line);
}
#define __builtin_trap() __trap()
#define __brkpt() __trap()

#if defined(SE_CHECKED)
// The checker calls this once it has recorded an access that must not happen.
extern "C" [[noreturn, gnu::used]] inline void stream_executor_abandon() {
    stream_executor::fail("a check failed", nullptr, nullptr, 0);
}
#endif

// The compiler calls these for the checks that `compile::host::toolchain` turns on.
extern "C" [[gnu::used]] inline void
__ubsan_handle_divrem_overflow_abort(void* record, void* /*dividend*/, void* /*divisor*/) {
    stream_executor::fail_check("integer division by zero", record);
}
extern "C" [[gnu::used]] inline void __ubsan_handle_missing_return(void* record) {
    stream_executor::fail_check("a function ended without returning its value", record);
}
extern "C" [[gnu::used]] inline void
__ubsan_handle_shift_out_of_bounds_abort(void* record, void* /*value*/, void* /*count*/) {
    stream_executor::fail_check("a shift by a negative count, or by the width of its type or more",
                                record);
}
extern "C" [[gnu::used]] inline void __ubsan_handle_float_cast_overflow_abort(void* record,
                                                                              void* /*value*/) {
    stream_executor::fail_check("a cast of NaN or an out-of-range float to an integer", record);
}
