// What a checked module tells the checker (`include/checker/`). In any other it all does nothing.
#pragma once

#include <stddef.h>

#if defined(SE_CHECKED)
extern "C" {
void stream_executor_begin_thread(unsigned rank);
const void* stream_executor_pause();
void stream_executor_unpause(const void* stack_top, unsigned rank);
void stream_executor_misaligned(const void* address, size_t alignment);

// `compile::host::checks::instrument` puts a call of it before each of clang's aggregate copies.
[[gnu::used, gnu::always_inline]] inline void stream_executor_aligned(const void* address,
                                                                      size_t alignment) {
    if ((reinterpret_cast<size_t>(address) & (alignment - 1)) != 0) {
        stream_executor_misaligned(address, alignment);
    }
}
}
#endif

namespace stream_executor {

static inline unsigned thread_rank();

#if defined(SE_CHECKED)
// While one lives, accesses are the library's own, and are not checked. Fibers switch only then.
class Unchecked {
public:
    Unchecked() : stack_top(stream_executor_pause()) {}
    ~Unchecked() { stream_executor_unpause(stack_top, thread_rank()); }
    Unchecked(const Unchecked&) = delete;
    Unchecked& operator=(const Unchecked&) = delete;

private:
    const void* stack_top;
};

template <class Object> [[gnu::always_inline]] inline Object& launder(Object& object) {
    Object* pointer = __builtin_addressof(object);
    asm("" : "+r"(pointer));
    return *pointer;
}

// `compile::host::checks::constants` puts it around each constant that is indexed.
template <class Object> [[gnu::always_inline]] constexpr Object& unknown(Object& object) {
    return __builtin_is_constant_evaluated() ? object : stream_executor::launder(object);
}

static inline void start_checking() { stream_executor_begin_thread(thread_rank()); }
static inline void stop_checking() { stream_executor_pause(); }
#else
struct [[maybe_unused]] Unchecked {};

static inline void start_checking() {}
static inline void stop_checking() {}
#endif

} // namespace stream_executor
