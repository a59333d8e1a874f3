// The functions that the compilers' sanitizers call. No sanitizer's own library is linked.
#pragma once

#include <se_races.h>

using stream_executor::Access;
using stream_executor::check;
using stream_executor::Checker;
using stream_executor::Problem;

namespace stream_executor {

// The record of a check of alignment, or of an object's size.
struct TypeCheck {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
    // 1 for a store.
    unsigned char kind;
};

[[gnu::always_inline]] inline void check_bounds_only(uintptr_t site, Access access,
                                                     uintptr_t address, size_t size) {
    Checker& checker = *stream_executor_checker;
    if (checker.stack_top != 0 && size != 0) {
        check_bounds(checker, site, access, address, size);
    }
}

inline void fence() {
    Checker& checker = *stream_executor_checker;
    if (checker.clocks != nullptr) {
        note_fence(checker);
    }
}

} // namespace stream_executor

extern "C" {

// These four are for `include/host/se_checks.h`.
void stream_executor_begin_thread(unsigned rank) {
    Checker& checker = *stream_executor_checker;
    const stream_executor::Frame* frame = SE_FRAME;
    while (frame->caller != nullptr) {
        frame = frame->caller;
    }
    checker.stack_top = reinterpret_cast<uintptr_t>(frame);
    checker.rank = rank;
    if (rank == 0) {
        checker.barrier_at = ++checker.now;
    }
}

uintptr_t stream_executor_pause() {
    const uintptr_t stack_top = stream_executor_checker->stack_top;
    stream_executor_checker->stack_top = 0;
    return stack_top;
}

void stream_executor_unpause(uintptr_t stack_top, unsigned rank) {
    stream_executor_checker->stack_top = stack_top;
    stream_executor_checker->rank = rank;
}

void stream_executor_misaligned(uintptr_t address, size_t alignment) {
    Checker& checker = *stream_executor_checker;
    // A GPU keeps a small array in registers, so kernels read one as vectors without aligning it.
    // The processor minds only from 16 bytes up.
    const bool is_harmless = alignment < 16 && is_on_stack(checker, SE_FRAME, address, 1);
    if (checker.stack_top != 0 && !is_harmless) {
        stop(checker, Problem::misaligned, Access::read, address, alignment);
    }
}

void __ubsan_handle_type_mismatch_v1(const stream_executor::TypeCheck* record, uintptr_t address) {
    const size_t alignment = size_t{1} << record->log_alignment;
    if (address % alignment != 0) {
        stream_executor_misaligned(address, alignment);
    } else if (stream_executor_checker->stack_top != 0) {
        const Access access = record->kind == 1 ? Access::write : Access::read;
        stop(*stream_executor_checker, Problem::outside_variable, access, address, 0);
    }
}

void __tsan_func_entry(void* /*caller*/) {
    Checker& checker = *stream_executor_checker;
    const auto bottom = reinterpret_cast<uintptr_t>(SE_FRAME);
    if (checker.stack_top != 0 && checker.stack_top - bottom > checker.stack_limit) {
        stop(checker, Problem::stack, Access::write, bottom, 0);
    }
}
void __tsan_func_exit() {}
void __tsan_init() {}
void __asan_handle_no_return() {}

#define SE_HOOK(name, access, size, alignment)                                                     \
    void __tsan_##name##size(void* address) {                                                      \
        check(SE_SITE, Access::access, address, size, alignment);                                  \
    }
// clang checks the alignment of no volatile access, so these do.
#define SE_HOOKS(size, alignment)                                                                  \
    SE_HOOK(read, read, size, 1)                                                                   \
    SE_HOOK(write, write, size, 1)                                                                 \
    SE_HOOK(unaligned_read, read, size, 1)                                                         \
    SE_HOOK(unaligned_write, write, size, 1)                                                       \
    SE_HOOK(volatile_read, volatile_read, size, alignment)                                         \
    SE_HOOK(volatile_write, volatile_write, size, alignment)                                       \
    SE_HOOK(unaligned_volatile_read, volatile_read, size, 1)                                       \
    SE_HOOK(unaligned_volatile_write, volatile_write, size, 1)                                     \
    void __asan_load##size##_noabort(uintptr_t address) {                                          \
        stream_executor::check_bounds_only(SE_SITE, Access::read, address, size);                  \
    }                                                                                              \
    void __asan_store##size##_noabort(uintptr_t address) {                                         \
        stream_executor::check_bounds_only(SE_SITE, Access::write, address, size);                 \
    }
SE_HOOKS(1, 1)
SE_HOOKS(2, 2)
SE_HOOKS(4, 4)
SE_HOOKS(8, 8)
SE_HOOKS(16, 8)
#undef SE_HOOK
#undef SE_HOOKS

void __tsan_read_range(void* address, size_t size) { check(SE_SITE, Access::read, address, size); }
void __tsan_write_range(void* address, size_t size) {
    check(SE_SITE, Access::write, address, size);
}
void __tsan_vptr_read(void** address) { check(SE_SITE, Access::read, address, sizeof *address); }
void __tsan_vptr_update(void** address, void* /*table*/) {
    check(SE_SITE, Access::write, address, sizeof *address);
}
void __asan_loadN_noabort(uintptr_t address, size_t size) {
    stream_executor::check_bounds_only(SE_SITE, Access::read, address, size);
}
void __asan_storeN_noabort(uintptr_t address, size_t size) {
    stream_executor::check_bounds_only(SE_SITE, Access::write, address, size);
}

// An atomic operation is replaced by its hook, which must therefore do it. Each takes its memory
// order last, and gets the strongest.
#define SE_CHECK_ATOMIC(access)                                                                    \
    check(SE_SITE, Access::access, address, sizeof *address, sizeof *address)
#define SE_UPDATE(bits, name, builtin)                                                             \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* address, uint##bits##_t value) {   \
        SE_CHECK_ATOMIC(atomic_write);                                                             \
        return builtin(address, value, __ATOMIC_SEQ_CST);                                          \
    }
#define SE_SWAP(bits, strength)                                                                    \
    int __tsan_atomic##bits##_compare_exchange_##strength(                                         \
        uint##bits##_t* address, uint##bits##_t* expected, uint##bits##_t value) {                 \
        SE_CHECK_ATOMIC(atomic_write);                                                             \
        return __atomic_compare_exchange_n(address, expected, value, false, __ATOMIC_SEQ_CST,      \
                                           __ATOMIC_SEQ_CST);                                      \
    }
#define SE_ATOMICS(bits)                                                                           \
    uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t* address) {                     \
        SE_CHECK_ATOMIC(atomic_read);                                                              \
        return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                         \
    }                                                                                              \
    void __tsan_atomic##bits##_store(uint##bits##_t* address, uint##bits##_t value) {              \
        SE_CHECK_ATOMIC(atomic_write);                                                             \
        __atomic_store_n(address, value, __ATOMIC_SEQ_CST);                                        \
    }                                                                                              \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(                                     \
        uint##bits##_t* address, uint##bits##_t expected, uint##bits##_t value) {                  \
        SE_CHECK_ATOMIC(atomic_write);                                                             \
        return __sync_val_compare_and_swap(address, expected, value);                              \
    }                                                                                              \
    SE_SWAP(bits, strong)                                                                          \
    SE_SWAP(bits, weak)                                                                            \
    SE_UPDATE(bits, exchange, __atomic_exchange_n)                                                 \
    SE_UPDATE(bits, fetch_add, __atomic_fetch_add)                                                 \
    SE_UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                                 \
    SE_UPDATE(bits, fetch_and, __atomic_fetch_and)                                                 \
    SE_UPDATE(bits, fetch_or, __atomic_fetch_or)                                                   \
    SE_UPDATE(bits, fetch_xor, __atomic_fetch_xor)                                                 \
    SE_UPDATE(bits, fetch_nand, __atomic_fetch_nand)
SE_ATOMICS(8)
SE_ATOMICS(16)
SE_ATOMICS(32)
SE_ATOMICS(64)
#undef SE_ATOMICS
#undef SE_CHECK_ATOMIC
#undef SE_SWAP
#undef SE_UPDATE

void __tsan_atomic_thread_fence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    stream_executor::fence();
}
void __tsan_atomic_signal_fence() { stream_executor::fence(); }
}
