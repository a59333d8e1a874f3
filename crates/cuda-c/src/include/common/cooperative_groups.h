// Cooperative groups: blocks, tiles of up to a warp, and the lanes that are together.
//
// It is built on the warp and block intrinsics alone, so it also serves NVRTC where NVIDIA's header
// is not installed.
#pragma once

namespace cooperative_groups {
namespace details {

inline SE_DEVICE unsigned rank_in_block() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
inline SE_DEVICE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
inline SE_DEVICE unsigned own_lane() { return rank_in_block() % 32; }

// The lane of `mask` that has `rank` others below it.
inline SE_DEVICE unsigned lane_of_rank(unsigned mask, unsigned rank) {
    for (; rank > 0; --rank) {
        mask &= mask - 1;
    }
    return __ffs(static_cast<int>(mask)) - 1;
}

// Reads a value of any size from `lane`, a word at a time.
template <class Value> SE_DEVICE Value read_lane(unsigned mask, Value item, unsigned lane) {
    unsigned long long words[(sizeof item + 7) / 8] = {};
    memcpy(words, &item, sizeof item);
    for (unsigned long long& word : words) {
        word = __shfl_sync(mask, word, static_cast<int>(lane));
    }
    memcpy(static_cast<void*>(&item), words, sizeof item);
    return item;
}

} // namespace details

// Any group within one block.
class thread_group {
public:
    // The `members` of this thread's warp, or if that is zero, its whole block.
    SE_DEVICE explicit thread_group(unsigned members) : lanes(members) {}

    SE_DEVICE unsigned num_threads() const {
        return lanes == 0 ? details::block_size() : __popc(lanes);
    }
    SE_DEVICE unsigned size() const { return num_threads(); }
    SE_DEVICE unsigned thread_rank() const {
        return lanes == 0 ? details::rank_in_block()
                          : __popc(lanes & ((1U << details::own_lane()) - 1));
    }
    SE_DEVICE void sync() const {
        if (lanes == 0) {
            __syncthreads();
        } else {
            __syncwarp(lanes);
        }
    }

    // The lanes of this thread's tile, when the group is cut into tiles of `tile_size`.
    SE_DEVICE unsigned tile_lanes(unsigned tile_size) const {
        assert(tile_size >= 1 && tile_size <= 32 && (tile_size & (tile_size - 1)) == 0);
        const unsigned first_rank = thread_rank() / tile_size * tile_size;
        if (lanes == 0) {
            return ~0U >> (32 - tile_size) << first_rank % 32;
        }
        const unsigned last_rank = min(first_rank + tile_size, num_threads()) - 1;
        return lanes & ~0U << details::lane_of_rank(lanes, first_rank) &
               ~0U >> (31 - details::lane_of_rank(lanes, last_rank));
    }

    SE_DEVICE unsigned member_lanes() const { return lanes; }

private:
    unsigned lanes;
};

class thread_block : public thread_group {
public:
    struct arrival_token {};

    SE_DEVICE thread_block() : thread_group(0) {}

    static SE_DEVICE void sync() { __syncthreads(); }
    static SE_DEVICE arrival_token barrier_arrive() { return {}; }
    static SE_DEVICE void barrier_wait(arrival_token /*token*/) { sync(); }
    static SE_DEVICE unsigned num_threads() { return details::block_size(); }
    static SE_DEVICE unsigned size() { return num_threads(); }
    static SE_DEVICE unsigned thread_rank() { return details::rank_in_block(); }
    static SE_DEVICE dim3 group_index() { return blockIdx; }
    static SE_DEVICE dim3 thread_index() { return threadIdx; }
    static SE_DEVICE dim3 dim_threads() { return blockDim; }
    static SE_DEVICE dim3 group_dim() { return blockDim; }
};

// Some lanes of one warp, ranked in lane order.
class coalesced_group : public thread_group {
public:
    SE_DEVICE explicit coalesced_group(unsigned members, unsigned nth = 0, unsigned siblings = 1)
        : thread_group(members), own_rank(nth), group_count(siblings) {}

    SE_DEVICE unsigned meta_group_rank() const { return own_rank; }
    SE_DEVICE unsigned meta_group_size() const { return group_count; }

    template <class Value> SE_DEVICE Value shfl(Value item, unsigned rank) const {
        const unsigned lane = details::lane_of_rank(member_lanes(), rank % size());
        return details::read_lane(member_lanes(), item, lane);
    }
    template <class Value> SE_DEVICE Value shfl_up(Value item, unsigned delta) const {
        return shfl(item, thread_rank() - (delta <= thread_rank() ? delta : 0));
    }
    template <class Value> SE_DEVICE Value shfl_down(Value item, unsigned delta) const {
        return shfl(item, thread_rank() + (delta < size() - thread_rank() ? delta : 0));
    }

    SE_DEVICE int any(int predicate) const { return __any_sync(member_lanes(), predicate); }
    SE_DEVICE int all(int predicate) const { return __all_sync(member_lanes(), predicate); }
    SE_DEVICE unsigned ballot(int predicate) const {
        return by_rank(__ballot_sync(member_lanes(), predicate));
    }
    template <class Value> SE_DEVICE unsigned match_any(Value item) const {
        return by_rank(__match_any_sync(member_lanes(), item));
    }
    template <class Value> SE_DEVICE unsigned match_all(Value item, int& same) const {
        return by_rank(__match_all_sync(member_lanes(), item, &same));
    }

private:
    // Moves each member's bit from its lane to its rank.
    SE_DEVICE unsigned by_rank(unsigned by_lane) const {
        unsigned packed = 0;
        unsigned rank = 0;
        for (unsigned rest = member_lanes(); rest != 0; rest &= rest - 1) {
            packed |= ((by_lane & rest & -rest) != 0 ? 1U : 0U) << rank++;
        }
        return packed;
    }

    unsigned own_rank;
    unsigned group_count;
};

template <unsigned TileSize, class Parent = void> class thread_block_tile;

template <unsigned TileSize> class thread_block_tile<TileSize, void> : public coalesced_group {
    static_assert(TileSize <= 32, "tiles of more than one warp are not supported");
    static_assert(TileSize > 0 && (TileSize & (TileSize - 1)) == 0,
                  "a tile's size is a power of two");

public:
    SE_DEVICE thread_block_tile(unsigned parent_rank, unsigned parent_size)
        : coalesced_group(thread_group(0).tile_lanes(TileSize), parent_rank / TileSize,
                          (parent_size + TileSize - 1) / TileSize) {}

    static constexpr SE_DEVICE unsigned num_threads() { return TileSize; }
    static constexpr SE_DEVICE unsigned size() { return TileSize; }
    static SE_DEVICE unsigned thread_rank() { return details::rank_in_block() % TileSize; }

    template <class Value> SE_DEVICE Value shfl(Value item, unsigned rank) const {
        const unsigned lane = details::own_lane() - thread_rank() + rank % TileSize;
        return details::read_lane(member_lanes(), item, lane);
    }
    template <class Value> SE_DEVICE Value shfl_up(Value item, unsigned delta) const {
        return shfl(item, thread_rank() - (delta <= thread_rank() ? delta : 0));
    }
    template <class Value> SE_DEVICE Value shfl_down(Value item, unsigned delta) const {
        return shfl(item, thread_rank() + (delta < TileSize - thread_rank() ? delta : 0));
    }
    template <class Value> SE_DEVICE Value shfl_xor(Value item, unsigned flipped) const {
        return shfl(item, thread_rank() ^ flipped);
    }
};

template <unsigned TileSize, class Parent>
class thread_block_tile : public thread_block_tile<TileSize, void> {
public:
    using thread_block_tile<TileSize, void>::thread_block_tile;
};

class grid_group {
public:
#if defined(__STREAM_EXECUTOR_HOST__)
    // Blocks do not all run at once, so one that waited for the others would wait for ever.
    template <class Never = void> static SE_DEVICE void sync() {
        static_assert(sizeof(Never*) == 0,
                      "grid sync cannot run on the CPU without the PTX engine");
    }
#else
    static SE_DEVICE bool is_valid() { return workspace() != nullptr; }

    // The arrivals of one round add up to 2^31, so the counter's top bit flips when all are in.
    static SE_DEVICE void sync() {
        constexpr unsigned top_bit = 1U << 31U;
        if (!is_valid()) {
            __trap();
        }
        __syncthreads();
        if (details::rank_in_block() == 0) {
            unsigned* const counter = workspace() + 1;
            const unsigned others = static_cast<unsigned>(num_blocks()) - 1;
            __threadfence();
            const unsigned round =
                atomicAdd(counter, block_rank() == 0 ? top_bit - others : 1U) & top_bit;
            while ((*static_cast<volatile unsigned*>(counter) & top_bit) == round) {
            }
            __threadfence();
        }
        __syncthreads();
    }
#endif

    static SE_DEVICE unsigned long long num_blocks() {
        return 1ULL * gridDim.x * gridDim.y * gridDim.z;
    }
    static SE_DEVICE unsigned long long block_rank() {
        return blockIdx.x + gridDim.x * (blockIdx.y + 1ULL * gridDim.y * blockIdx.z);
    }
    static SE_DEVICE unsigned long long num_threads() {
        return num_blocks() * details::block_size();
    }
    static SE_DEVICE unsigned long long size() { return num_threads(); }
    static SE_DEVICE unsigned long long thread_rank() {
        return block_rank() * details::block_size() + details::rank_in_block();
    }
    static SE_DEVICE dim3 block_index() { return blockIdx; }
    static SE_DEVICE dim3 dim_blocks() { return gridDim; }
    static SE_DEVICE dim3 group_dim() { return gridDim; }

#if !defined(__STREAM_EXECUTOR_HOST__)
private:
    // The driver gives a cooperative launch two words: their size, and the barrier's counter.
    static SE_DEVICE unsigned* workspace() {
        unsigned long long address = 0;
        asm("{ .reg .b32 high, low; mov.u32 high, %%envreg1; mov.u32 low, %%envreg2; mov.b64 %0, "
            "{low, high}; }"
            : "=l"(address));
        return reinterpret_cast<unsigned*>(address);
    }
#endif
};

inline SE_DEVICE thread_block this_thread_block() { return {}; }
// Scratch space for tiles of several warps. Sources declare it whatever size of tile they use.
template <unsigned MaxBlockSize = 1024> struct block_tile_memory {};
template <unsigned MaxBlockSize>
SE_DEVICE thread_block this_thread_block(block_tile_memory<MaxBlockSize>& /*scratch*/) {
    return {};
}

inline SE_DEVICE grid_group this_grid() { return {}; }
inline SE_DEVICE thread_block_tile<1> this_thread() { return {0, 1}; }

#if defined(__STREAM_EXECUTOR_HOST__)
inline coalesced_group coalesced_threads(unsigned position = __builtin_LINE()) {
    return coalesced_group(__activemask(position));
}
#else
inline SE_DEVICE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }
#endif

template <unsigned TileSize, class Parent>
SE_DEVICE thread_block_tile<TileSize, Parent> tiled_partition(const Parent& parent) {
    return {parent.thread_rank(), parent.size()};
}

inline SE_DEVICE coalesced_group tiled_partition(const thread_group& parent, unsigned tile_size) {
    return coalesced_group(parent.tile_lanes(tile_size), parent.thread_rank() / tile_size,
                           (parent.size() + tile_size - 1) / tile_size);
}

template <class Label>
SE_DEVICE coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
    const unsigned members = __match_any_sync(parent.member_lanes(), label);
    const unsigned first = details::lane_of_rank(members, 0);
    const unsigned leaders = __ballot_sync(parent.member_lanes(), first == details::own_lane());
    return coalesced_group(members, __popc(leaders & ((1U << first) - 1)), __popc(leaders));
}

inline SE_DEVICE coalesced_group binary_partition(const coalesced_group& parent, bool predicate) {
    const unsigned everyone = parent.member_lanes();
    const unsigned yes = __ballot_sync(everyone, predicate ? 1 : 0);
    if (yes == 0 || yes == everyone) {
        return coalesced_group(everyone);
    }
    return coalesced_group(predicate ? yes : everyone & ~yes, predicate ? 1 : 0, 2);
}

template <class Group> SE_DEVICE void sync(const Group& group) { group.sync(); }
template <class Group> SE_DEVICE void synchronize(const Group& group) { group.sync(); }
template <class Group> SE_DEVICE auto thread_rank(const Group& group) {
    return group.thread_rank();
}
template <class Group> SE_DEVICE auto group_size(const Group& group) { return group.size(); }

} // namespace cooperative_groups
