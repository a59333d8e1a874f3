// Tracks where each thread is, for kernels that rely on a warp running in step. The calls are put
// in by `compile::host::lockstep`.
#pragma once

#include <se_sync.h>

namespace stream_executor {

// One function or loop that the running thread is in. It mirrors `compile::host::abi::Scope`.
class Scope {
public:
    [[gnu::always_inline]] explicit Scope(unsigned position = 0) : progress(position) {
        const Unchecked unchecked;
        outer = std::exchange(innermost(), this);
    }
    [[gnu::always_inline]] ~Scope() {
        const Unchecked unchecked;
        innermost() = outer;
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    void reach(unsigned position) { progress = (progress & ~position_bits) | position; }
    void end_lap() { progress = (progress | position_bits) + 1; }

private:
    static constexpr unsigned long long position_bits = UINT_MAX;

    static const Scope*& innermost() { return launch->scopes[thread_rank()]; }

    const Scope* outer;
    // The lap, above the position of the statement.
    unsigned long long progress;
};

// Lives for one run of a loop's body, however that ends.
struct Lap {
    Scope& loop;

    ~Lap() { loop.end_lap(); }
};

// Waits until no lane is behind this one, and returns the lanes that are level with it.
[[gnu::noinline, maybe_unused]] static unsigned converge(unsigned position) {
    const Scope within_statement(position);
    return meet(Wait::converge, 0, 0);
}

static inline void before_load() { converge(0); }
static inline void before_store() { converge(UINT_MAX); }

} // namespace stream_executor

static inline unsigned __activemask(unsigned position = __builtin_LINE()) {
    return stream_executor::converge(position);
}
