// Reductions, scans and copies by cooperative groups.
#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {

#define SE_OPERATION(name, result)                                                                 \
    template <class Value> struct name {                                                           \
        SE_DEVICE Value operator()(Value lhs, Value rhs) const { return result; }                  \
    };
SE_OPERATION(plus, lhs + rhs)
SE_OPERATION(less, rhs < lhs ? rhs : lhs)
SE_OPERATION(greater, lhs < rhs ? rhs : lhs)
SE_OPERATION(bit_and, (lhs & rhs))
SE_OPERATION(bit_or, lhs | rhs)
SE_OPERATION(bit_xor, lhs ^ rhs)
#undef SE_OPERATION

template <class Group, class Value, class Operation = plus<Value>>
SE_DEVICE Value inclusive_scan(const Group& group, Value item, Operation operation = {}) {
    for (unsigned delta = 1; delta < group.size(); delta *= 2) {
        const Value earlier = group.shfl_up(item, delta);
        if (group.thread_rank() >= delta) {
            item = operation(item, earlier);
        }
    }
    return item;
}

template <class Group, class Value, class Operation = plus<Value>>
SE_DEVICE Value exclusive_scan(const Group& group, Value item, Operation operation = {}) {
    const Value earlier = group.shfl_up(inclusive_scan(group, item, operation), 1);
    return group.thread_rank() == 0 ? Value{} : earlier;
}

template <unsigned TileSize, class Value, class Operation>
SE_DEVICE Value reduce(const thread_block_tile<TileSize>& tile, Value item, Operation operation) {
    for (unsigned flipped = TileSize / 2; flipped > 0; flipped /= 2) {
        item = operation(item, tile.shfl_xor(item, flipped));
    }
    return item;
}

template <class Value, class Operation>
SE_DEVICE Value reduce(const coalesced_group& group, Value item, Operation operation) {
    return group.shfl(inclusive_scan(group, item, operation), group.size() - 1);
}

// The copy is done at once, so waiting for it is only a barrier.
template <class Group, class Element>
SE_DEVICE void memcpy_async(const Group& group, Element* target, const Element* source,
                            size_t byte_count) {
    for (size_t nth = group.thread_rank(); nth < byte_count; nth += group.size()) {
        reinterpret_cast<char*>(target)[nth] = reinterpret_cast<const char*>(source)[nth];
    }
}
template <class Group, class Element>
SE_DEVICE void memcpy_async(const Group& group, Element* target, size_t target_count,
                            const Element* source, size_t source_count) {
    memcpy_async(group, target, source, min(target_count, source_count) * sizeof(Element));
}
template <class Group> SE_DEVICE void wait(const Group& group) { group.sync(); }
template <unsigned Stages, class Group> SE_DEVICE void wait_prior(const Group& group) {
    group.sync();
}

} // namespace cooperative_groups
