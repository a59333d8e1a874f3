// Finds two accesses to one byte of shared memory, one a plain write, that nothing orders.
//
// Time is logical: it moves on at each barrier, meeting of lanes and fence. A stamp is never
// erased, but ceases to matter at the next block barrier, and when the next block begins.
#pragma once

#include <se_checker.h>

namespace stream_executor {

constexpr bool is_volatile(Access access) {
    return access == Access::volatile_read || access == Access::volatile_write;
}

constexpr bool share_a_warp(const Stamp& one, const Stamp& other) {
    return one.rank / warp_size == other.rank / warp_size;
}

inline bool is_ordered(const Checker& checker, const Stamp& earlier, const Stamp& later) {
    if (earlier.time < checker.barrier_at || earlier.rank == later.rank) {
        return true;
    }
    const Clocks& own = checker.clocks[later.rank];
    // Lanes take volatile accesses in step.
    if (share_a_warp(earlier, later) &&
        (own.met_at[earlier.rank % warp_size] > earlier.time || is_volatile(earlier.access) ||
         is_volatile(later.access))) {
        return true;
    }
    // A lock or a flag: the one thread has fenced since, and the other has polled since.
    return checker.clocks[earlier.rank].fenced_at > earlier.time && own.polled_at > earlier.time;
}

// Keeps two of the accesses that a later write must come after. Whoever writes, one of two threads
// is another thread, and one of two warps is another warp.
inline void remember(const Checker& checker, Cell& cell, const Stamp& stamp) {
    auto& [first, second] = cell.others;
    if (is_ordered(checker, first, stamp)) {
        first = stamp;
    } else if (is_ordered(checker, second, stamp) || share_a_warp(first, second)) {
        second = stamp;
    }
}

[[gnu::noinline]] inline void check_races(Checker& checker, const Span& span, uintptr_t site,
                                          Access access, uintptr_t address, size_t size) {
    const auto origin = reinterpret_cast<uintptr_t>(&stream_executor_attach);
    const Stamp stamp{checker.now, static_cast<int32_t>(site - origin),
                      static_cast<uint16_t>(checker.rank), access};
    const auto must_follow = [&](const Stamp& earlier) {
        if (!is_ordered(checker, earlier, stamp)) {
            checker.violation.other = earlier;
            stop(checker, Problem::race, access, address, size);
        }
    };
    Cell* const cells = span.cells + (address - span.start);
    for (Cell* cell = cells; cell != cells + size; ++cell) {
        must_follow(cell->write);
        if (access == Access::write) {
            must_follow(cell->others[0]);
            must_follow(cell->others[1]);
            *cell = {stamp, {}};
        } else {
            remember(checker, *cell, stamp);
        }
    }
}

// The running thread has fenced, which also publishes what it has seen its warp do.
inline void note_fence(Checker& checker) {
    Clocks& own = checker.clocks[checker.rank];
    own.fenced_at = ++checker.now;
    Clocks* const warp = &own - checker.rank % warp_size;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
        if (warp[lane].fenced_at < own.met_at[lane]) {
            warp[lane].fenced_at = own.met_at[lane];
        }
    }
}

// Returns only if the access may happen. An `alignment` of 1 asks for none.
[[gnu::always_inline]] inline void check(uintptr_t site, Access access, const volatile void* place,
                                         size_t size, size_t alignment = 1) {
    Checker& checker = *stream_executor_checker;
    if (checker.stack_top == 0 || size == 0) {
        return;
    }
    const auto address = reinterpret_cast<uintptr_t>(place);
    const Span* span = check_bounds(checker, site, access, address, size);
    if (address % alignment != 0) {
        stop(checker, Problem::misaligned, access, address, alignment);
    }
    if (checker.clocks == nullptr) {
        return;
    }
    if (access != Access::read && access != Access::write && access != Access::volatile_write) {
        checker.clocks[checker.rank].polled_at = checker.now;
    }
    if (span != nullptr && span->cells != nullptr) {
        check_races(checker, *span, site, access, address, size);
    }
}

} // namespace stream_executor
