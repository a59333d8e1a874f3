// Barriers, fences, and the functions by which the lanes of a warp swap values.
#pragma once

#include <se_faults.h>
#include <se_fiber.h>

namespace stream_executor {

// What the lanes of a warp brought to one operation. It is valid until this thread next waits.
struct Offers {
    const unsigned long long* values;
    unsigned members;
    unsigned own_lane;

    bool has(unsigned lane) const { return (members >> lane & 1U) != 0; }

    unsigned long long of(unsigned lane) const {
        const Unchecked unchecked;
        return values[lane];
    }

    // The members whose value equals `wanted`.
    unsigned matching(unsigned long long wanted) const {
        const Unchecked unchecked;
        unsigned found = 0;
        for (unsigned lane = 0; lane < warpSize; ++lane) {
            found |= static_cast<unsigned>(values[lane] == wanted) << lane;
        }
        return found & members;
    }
};

[[gnu::noinline, maybe_unused]] static unsigned meet(Wait reason, unsigned mask,
                                                     unsigned long long value) {
    const Unchecked unchecked;
    current->mask = mask;
    current->value = value;
    return wait_for(reason)->mask;
}

static inline Offers offer(unsigned mask, unsigned long long value) {
    const Unchecked unchecked;
    const unsigned members = meet(Wait::warp, mask, value);
    const unsigned rank = thread_rank();
    return {launch->offers + (rank - rank % warpSize), members, rank % warpSize};
}

template <class Value> static unsigned long long bits_of(Value value) {
    static_assert(sizeof(Value) <= 8, "a warp function takes a value of 8 bytes at most");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    return bits;
}

// CUDA has no shuffle of an integer narrower than `int`, so one is promoted.
template <class Value>
using Shuffled =
    std::conditional_t<std::is_integral_v<Value> && sizeof(Value) < sizeof(int), int, Value>;

// `source` maps a lane, and the first lane of its segment, to the lane that it reads.
template <class Value, class Source>
static Value shuffle(unsigned mask, Value value, int width, Source source) {
    if (width < 1 || width > warpSize || (width & (width - 1)) != 0) {
        fail("a shuffle whose width is not a power of two up to 32", nullptr, nullptr, 0);
    }
    const Offers offers = offer(mask, bits_of(value));
    const unsigned lane = source(offers.own_lane, offers.own_lane & ~(width - 1U));
    // CUDA leaves the value of an absent lane undefined.
    const unsigned long long bits = offers.has(lane) ? offers.of(lane) : 0;
    __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
    return value;
}

template <class Value, class Combine>
static Value reduce_lanes(unsigned mask, Value value, Combine combine) {
    const Offers offers = offer(mask, bits_of(value));
    for (unsigned lane = 0; lane < warpSize; ++lane) {
        if (offers.has(lane) && lane != offers.own_lane) {
            value = combine(value, static_cast<Value>(offers.of(lane)));
        }
    }
    return value;
}

// Called by a thread that may be spinning on something that another thread of its block must do.
static inline void stall() {
    const Unchecked unchecked;
    // Leaving a sweep is costly, and most stalls are not spins.
    static thread_local unsigned char stalls;
    if (has_waited || ++stalls == 0) {
        meet(Wait::turn, 0, 0);
    }
}

// The same, for an operation that is seldom part of a spin: only a thread that keeps repeating it
// gives way, so that others stay in step with their warp.
static inline void stall_if_repeated() {
    const Unchecked unchecked;
    constexpr unsigned max_repeats = 1024;
    static thread_local unsigned long long last_caller;
    static thread_local unsigned repeats;
    const unsigned long long block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const unsigned long long caller = block << 32U | thread_rank();
    repeats = caller == last_caller ? repeats + 1 : 1;
    last_caller = caller;
    if (repeats % max_repeats == 0) {
        meet(Wait::turn, 0, 0);
    }
}

static inline void hold_optimizer() { asm volatile("" ::: "memory"); }

// How many threads of the block voted each way.
struct Tally {
    unsigned yes, no;
};

static inline Tally vote(int predicate) {
    const Unchecked unchecked;
    launch->votes[predicate != 0 ? 0 : 1] += 1;
    wait_for(Wait::block);
    return {launch->tally[0], launch->tally[1]};
}

} // namespace stream_executor

[[gnu::always_inline]] static inline void __syncthreads() {
    stream_executor::wait_for(stream_executor::Wait::block);
}
static inline int __syncthreads_count(int predicate) {
    return static_cast<int>(stream_executor::vote(predicate).yes);
}
static inline int __syncthreads_and(int predicate) {
    return static_cast<int>(stream_executor::vote(predicate).no == 0);
}
static inline int __syncthreads_or(int predicate) {
    return static_cast<int>(stream_executor::vote(predicate).yes != 0);
}
template <class = void> static int syncthreads_count(bool holds) {
    return __syncthreads_count(holds);
}
template <class = void> static bool syncthreads_and(bool holds) { return __syncthreads_and(holds); }
template <class = void> static bool syncthreads_or(bool holds) { return __syncthreads_or(holds); }
// With no count of threads, each barrier is for the whole block.
template <class = void> static void __barrier_sync(unsigned /*barrier*/) { __syncthreads(); }
static inline void __syncwarp(unsigned mask = ~0U) { stream_executor::offer(mask, 0); }

// The threads of a block share one processor.
static inline void __threadfence_block() {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    stream_executor::stall_if_repeated();
}
static inline void __threadfence() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    stream_executor::stall_if_repeated();
}
static inline void __threadfence_system() { __threadfence(); }

static inline void __nanosleep(unsigned /*nanoseconds*/) {
    stream_executor::meet(stream_executor::Wait::turn, 0, 0);
}

static inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return stream_executor::offer(mask, static_cast<unsigned>(predicate != 0)).matching(1);
}
static inline int __any_sync(unsigned mask, int predicate) {
    return static_cast<int>(__ballot_sync(mask, predicate) != 0);
}
static inline int __all_sync(unsigned mask, int predicate) {
    return static_cast<int>(__ballot_sync(mask, static_cast<int>(predicate == 0)) == 0);
}

template <class Value> static unsigned __match_any_sync(unsigned mask, Value value) {
    const unsigned long long bits = stream_executor::bits_of(value);
    return stream_executor::offer(mask, bits).matching(bits);
}
template <class Value> static unsigned __match_all_sync(unsigned mask, Value value, int* same) {
    const unsigned long long bits = stream_executor::bits_of(value);
    const stream_executor::Offers offers = stream_executor::offer(mask, bits);
    *same = static_cast<int>(offers.matching(bits) == offers.members);
    return *same != 0 ? mask : 0;
}
static inline int __uni_sync(unsigned mask, int predicate) {
    int same = 0;
    __match_all_sync(mask, predicate != 0, &same);
    return same;
}

// The hardware reads five bits of each lane operand.
template <class Value>
static stream_executor::Shuffled<Value> __shfl_sync(unsigned mask, Value value, int source,
                                                    int width = warpSize) {
    return stream_executor::shuffle(mask, value, width, [=](unsigned /*lane*/, unsigned first) {
        return first + (source & (width - 1U));
    });
}
template <class Value>
static stream_executor::Shuffled<Value> __shfl_up_sync(unsigned mask, Value value, unsigned delta,
                                                       int width = warpSize) {
    return stream_executor::shuffle(mask, value, width, [=](unsigned lane, unsigned first) {
        return lane >= first + delta % warpSize ? lane - delta % warpSize : lane;
    });
}
template <class Value>
static stream_executor::Shuffled<Value> __shfl_down_sync(unsigned mask, Value value, unsigned delta,
                                                         int width = warpSize) {
    return stream_executor::shuffle(mask, value, width, [=](unsigned lane, unsigned first) {
        return lane + delta % warpSize < first + width ? lane + delta % warpSize : lane;
    });
}
template <class Value>
static stream_executor::Shuffled<Value> __shfl_xor_sync(unsigned mask, Value value, int flipped,
                                                        int width = warpSize) {
    return stream_executor::shuffle(mask, value, width, [=](unsigned lane, unsigned first) {
        // A lane may read from an earlier segment, but not from a later one.
        const unsigned partner = (lane ^ flipped) % warpSize;
        return partner < first + width ? partner : lane;
    });
}

#define SE_REDUCTION(name, Value, combined)                                                        \
    static inline Value __reduce_##name##_sync(unsigned mask, Value value) {                       \
        return stream_executor::reduce_lanes(mask, value,                                          \
                                             [](Value a, Value b) -> Value { return combined; });  \
    }
SE_REDUCTION(add, int, static_cast<unsigned>(a) + b)
SE_REDUCTION(min, int, a < b ? a : b)
SE_REDUCTION(max, int, a < b ? b : a)
SE_REDUCTION(add, unsigned, a + b)
SE_REDUCTION(min, unsigned, a < b ? a : b)
SE_REDUCTION(max, unsigned, a < b ? b : a)
SE_REDUCTION(and, unsigned, (a & b))
SE_REDUCTION(or, unsigned, a | b)
SE_REDUCTION(xor, unsigned, a ^ b)
#undef SE_REDUCTION
