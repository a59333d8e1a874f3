// The state of the checker, and the test that every access of a checked module goes through.
//
// The structs mirror those of `compile::host::checks::abi`, which describes each field. This code
// is compiled apart from the module, so it is optimised fully and is not itself checked.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace stream_executor {

constexpr unsigned warp_size = 32;
constexpr unsigned site_count = 1024;
constexpr unsigned max_frames = 32;
// An address this far above a stack is still taken to be meant for it.
constexpr size_t near_bytes = 4096;

enum class Access : uint16_t {
    read,
    write,
    volatile_read,
    volatile_write,
    atomic_read,
    atomic_write
};
enum class Problem : uint32_t { none, illegal, outside_variable, misaligned, race, stack, free };

struct Stamp {
    uint64_t time;
    int32_t site;
    uint16_t rank;
    Access access;
};

struct Cell {
    Stamp write;
    Stamp others[2];
};

struct Clocks {
    uint64_t fenced_at;
    uint64_t polled_at;
    uint64_t met_at[warp_size];
};

struct Span {
    uintptr_t start;
    size_t size;
    Cell* cells;
    bool is_writable;
};

struct Output {
    uintptr_t start;
    size_t size;
    unsigned char* marks;
};

struct Violation {
    Problem problem;
    Access access;
    bool is_on_stack;
    uintptr_t address;
    size_t size;
    Stamp other;
    uintptr_t frames[max_frames];
};

// How a scope of `se_lockstep.h` begins.
struct ScopeLink {
    const ScopeLink* outer;
};

struct Checker {
    uintptr_t stack_top;
    uint32_t rank;
    uint32_t span_count;
    const Span* spans;
    const Output* outputs;
    size_t output_count;
    const ScopeLink* const* scopes;
    Clocks* clocks;
    uint64_t now;
    uint64_t barrier_at;
    size_t stack_limit;
    void* (*allocate)(size_t size, size_t alignment);
    bool (*release)(void* block);
    bool (*is_allocated)(uintptr_t address, size_t size);
    Violation violation;
    const Span* sites[site_count];
};

static_assert(sizeof(Cell) == 48 && sizeof(Span) == 32 && sizeof(Checker) == 8592);

// What a function's frame pointer points at, on x86-64 and AArch64 alike. A fiber's first has no
// caller.
struct Frame {
    const Frame* caller;
    uintptr_t returns_to;
};

} // namespace stream_executor

extern "C" {
extern __thread stream_executor::Checker* stream_executor_checker;
[[gnu::visibility("default")]] void* stream_executor_attach(stream_executor::Checker* checker);
[[noreturn]] void stream_executor_abandon();
}

// Both must be evaluated in the function that the module calls.
#define SE_SITE reinterpret_cast<uintptr_t>(__builtin_return_address(0))
#define SE_FRAME static_cast<const ::stream_executor::Frame*>(__builtin_frame_address(0))

namespace stream_executor {

constexpr bool is_write(Access access) { return (static_cast<unsigned>(access) & 1U) != 0; }

constexpr bool holds(uintptr_t start, size_t room, uintptr_t address, size_t size) {
    return size <= room && address - start <= room - size;
}

// Ends the launch, before the access has happened.
[[noreturn, gnu::cold, gnu::noinline]] inline void
stop(Checker& checker, Problem problem, Access access, uintptr_t address, size_t size) {
    Violation& violation = checker.violation;
    violation.problem = problem;
    violation.access = access;
    violation.is_on_stack = holds(checker.stack_top - checker.stack_limit,
                                  checker.stack_limit + near_bytes, address, 1);
    violation.address = address;
    violation.size = size;
    const Frame* frame = SE_FRAME;
    for (unsigned nth = 0; nth < max_frames && frame->caller != nullptr; ++nth) {
        violation.frames[nth] = frame->returns_to;
        frame = frame->caller;
    }
    checker.stack_top = 0;
    stream_executor_abandon();
}

// Whether the bytes are in a frame of the running thread, from `frame` outwards.
inline bool is_on_stack(const Checker& checker, const Frame* frame, uintptr_t address,
                        size_t size) {
    const auto bottom = reinterpret_cast<uintptr_t>(frame);
    return holds(bottom, checker.stack_top - bottom, address, size);
}

// Whether bytes of the stack hold no variable, but what links its frames or its scopes.
inline bool is_linkage(const Checker& checker, const Frame* frame, uintptr_t address, size_t size) {
    const auto overlaps = [=](const auto* link) {
        return reinterpret_cast<uintptr_t>(link) < address + size &&
               address < reinterpret_cast<uintptr_t>(link + 1);
    };
    while (frame != nullptr && !overlaps(frame)) {
        frame = frame->caller;
    }
    const ScopeLink* scope = checker.scopes[checker.rank];
    while (scope != nullptr && !overlaps(scope)) {
        scope = scope->outer;
    }
    return frame != nullptr || scope != nullptr;
}

// The span that allows the access, or null if the stack or the heap does.
[[gnu::noinline]] inline const Span* search(Checker& checker, Access access, uintptr_t address,
                                            size_t size) {
    if (is_on_stack(checker, SE_FRAME, address, size)) {
        if (is_write(access) && is_linkage(checker, SE_FRAME, address, size)) {
            stop(checker, Problem::outside_variable, access, address, size);
        }
        return nullptr;
    }
    for (const Span* span = checker.spans; span != checker.spans + checker.span_count; ++span) {
        if (holds(span->start, span->size, address, size) &&
            (span->is_writable || !is_write(access))) {
            return span;
        }
    }
    if (!checker.is_allocated(address, size)) {
        stop(checker, Problem::illegal, access, address, size);
    }
    return nullptr;
}

// Arguments may overlap, so a write counts for every output that holds any of its bytes.
[[gnu::noinline]] inline void mark_written(const Checker& checker, uintptr_t address, size_t size) {
    for (size_t nth = 0; nth < checker.output_count; ++nth) {
        const Output& output = checker.outputs[nth];
        const uintptr_t first = address > output.start ? address : output.start;
        for (uintptr_t at = first; at < address + size && at - output.start < output.size; ++at) {
            __atomic_store_n(output.marks + (at - output.start), 1, __ATOMIC_RELAXED);
        }
    }
}

// Returns only if the access is legal, with the span that it lies in, if any. An instruction tends
// to keep to one span, so that one is tried first.
[[gnu::always_inline]] inline const Span*
check_bounds(Checker& checker, uintptr_t site, Access access, uintptr_t address, size_t size) {
    const Span*& last = checker.sites[site / 4 % site_count];
    const Span* span = last;
    if (span == nullptr || !holds(span->start, span->size, address, size) ||
        (is_write(access) && !span->is_writable)) {
        span = search(checker, access, address, size);
        last = span != nullptr ? span : last;
    }
    if (is_write(access) && checker.output_count != 0) {
        mark_written(checker, address, size);
    }
    return span;
}

} // namespace stream_executor
