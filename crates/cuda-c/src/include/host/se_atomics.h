// Atomic functions. They are templates, so that a source's own overloads take precedence.
#pragma once

#include <se_sync.h>

namespace stream_executor {

template <class Value> using IfInteger = std::enable_if_t<std::is_integral_v<Value>, Value>;
template <class Value> using IfFloat = std::enable_if_t<std::is_floating_point_v<Value>, Value>;
template <class Value> using IfNumber = std::enable_if_t<std::is_arithmetic_v<Value>, Value>;

// For an operation that often changes nothing without being a poll.
template <class Value> static Value perhaps_polled(Value old, bool is_unchanged) {
    if (is_unchanged) {
        stall_if_repeated();
    }
    return old;
}

// Replaces `*address` by `change(*address)`, and returns what it was.
template <class Value, class Change> static Value update(Value* address, Change change) {
    Value old;
    __atomic_load(address, &old, __ATOMIC_RELAXED);
    Value changed = change(old);
    while (!__atomic_compare_exchange(address, &old, &changed, true, __ATOMIC_ACQ_REL,
                                      __ATOMIC_RELAXED)) {
        changed = change(old);
    }
    return perhaps_polled(old, changed == old);
}

// An operation that changed nothing may be a poll, or an attempt at a lock.
template <class Value> static Value polled(Value old, bool is_unchanged) {
    if (is_unchanged) {
        stall();
    }
    return old;
}

} // namespace stream_executor

#define SE_ATOMIC(name, Kind)                                                                      \
    template <class Value>                                                                         \
    static stream_executor::Kind<Value> name(Value* address, stream_executor::Kind<Value> value)

SE_ATOMIC(atomicAdd, IfInteger) {
    return stream_executor::polled(__atomic_fetch_add(address, value, __ATOMIC_ACQ_REL),
                                   value == 0);
}
SE_ATOMIC(atomicAdd, IfFloat) {
    return stream_executor::update(address, [=](Value old) { return old + value; });
}
SE_ATOMIC(atomicSub, IfInteger) {
    // A spin on a semaphore subtracts and adds back, so any subtraction may be part of one.
    return stream_executor::perhaps_polled(__atomic_fetch_sub(address, value, __ATOMIC_ACQ_REL),
                                           true);
}
SE_ATOMIC(atomicAnd, IfInteger) {
    const Value old = __atomic_fetch_and(address, value, __ATOMIC_ACQ_REL);
    return stream_executor::perhaps_polled(old, (old & value) == old);
}
SE_ATOMIC(atomicXor, IfInteger) {
    return stream_executor::perhaps_polled(__atomic_fetch_xor(address, value, __ATOMIC_ACQ_REL),
                                           value == 0);
}
SE_ATOMIC(atomicOr, IfInteger) {
    const Value old = __atomic_fetch_or(address, value, __ATOMIC_ACQ_REL);
    return stream_executor::polled(old, (old | value) == old);
}
SE_ATOMIC(atomicMin, IfInteger) {
    return stream_executor::update(address, [=](Value old) { return value < old ? value : old; });
}
SE_ATOMIC(atomicMax, IfInteger) {
    return stream_executor::update(address, [=](Value old) { return value > old ? value : old; });
}
SE_ATOMIC(atomicInc, IfInteger) {
    return stream_executor::update(address, [=](Value old) { return old >= value ? 0 : old + 1; });
}
SE_ATOMIC(atomicDec, IfInteger) {
    return stream_executor::update(
        address, [=](Value old) { return old == 0 || old > value ? value : old - 1; });
}
SE_ATOMIC(atomicExch, IfNumber) {
    Value old;
    __atomic_exchange(address, &value, &old, __ATOMIC_ACQ_REL);
    return stream_executor::polled(old, old == value);
}
#undef SE_ATOMIC

template <class Value>
static Value atomicCAS(Value* address, stream_executor::IfInteger<Value> expected,
                       stream_executor::IfInteger<Value> value) {
    __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
    return stream_executor::polled(expected,
                                   __atomic_load_n(address, __ATOMIC_RELAXED) == expected);
}

// On a GPU these add lane by lane too, not as one.
template <class = void> static float2 atomicAdd(float2* address, float2 value) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)};
}
template <class = void> static float4 atomicAdd(float4* address, float4 value) {
    return {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y),
            atomicAdd(&address->z, value.z), atomicAdd(&address->w, value.w)};
}

// Every atomic here has the widest scope.
#define SE_SCOPES(name)                                                                            \
    template <class... Operands> static auto name##_block(Operands... operands) {                  \
        return name(operands...);                                                                  \
    }                                                                                              \
    template <class... Operands> static auto name##_system(Operands... operands) {                 \
        return name(operands...);                                                                  \
    }
SE_SCOPES(atomicAdd)
SE_SCOPES(atomicSub)
SE_SCOPES(atomicAnd)
SE_SCOPES(atomicOr)
SE_SCOPES(atomicXor)
SE_SCOPES(atomicMin)
SE_SCOPES(atomicMax)
SE_SCOPES(atomicInc)
SE_SCOPES(atomicDec)
SE_SCOPES(atomicExch)
SE_SCOPES(atomicCAS)
#undef SE_SCOPES

// The built-ins that take a memory order and a scope last. They get the strongest of each.
enum {
    __NV_ATOMIC_RELAXED,
    __NV_ATOMIC_CONSUME,
    __NV_ATOMIC_ACQUIRE,
    __NV_ATOMIC_RELEASE,
    __NV_ATOMIC_ACQ_REL,
    __NV_ATOMIC_SEQ_CST
};
enum {
    __NV_THREAD_SCOPE_THREAD,
    __NV_THREAD_SCOPE_BLOCK,
    __NV_THREAD_SCOPE_CLUSTER,
    __NV_THREAD_SCOPE_DEVICE,
    __NV_THREAD_SCOPE_SYSTEM
};

#define SE_ORDERED(name, result)                                                                   \
    template <class Value, class... Options>                                                       \
    static Value __nv_atomic_##name(Value* address, std::common_type_t<Value> value,               \
                                    Options... /*options*/) {                                      \
        return result;                                                                             \
    }
#define SE_UPDATE(name, result)                                                                    \
    SE_ORDERED(fetch_##name, result)                                                               \
    SE_ORDERED(name, result)
SE_UPDATE(add, atomicAdd(address, value))
SE_UPDATE(sub, stream_executor::perhaps_polled(atomicAdd(address, -value), true))
SE_UPDATE(and, atomicAnd(address, value))
SE_UPDATE(or, atomicOr(address, value))
SE_UPDATE(xor, atomicXor(address, value))
SE_UPDATE(min, atomicMin(address, value))
SE_UPDATE(max, atomicMax(address, value))
SE_ORDERED(exchange_n, atomicExch(address, value))
SE_ORDERED(store_n, atomicExch(address, value))
#undef SE_UPDATE
#undef SE_ORDERED

template <class Value, class... Options>
static std::remove_cv_t<Value> __nv_atomic_load_n(Value* address, Options... /*options*/) {
    std::remove_cv_t<Value> value;
    __atomic_load(address, &value, __ATOMIC_SEQ_CST);
    return stream_executor::polled(value, true);
}
template <class Value, class... Options>
static bool __nv_atomic_compare_exchange_n(Value* address, Value* expected,
                                           std::common_type_t<Value> value,
                                           Options... /*options*/) {
    const Value wanted = std::exchange(*expected, atomicCAS(address, *expected, value));
    return *expected == wanted;
}
template <class... Options> static void __nv_atomic_thread_fence(Options... /*options*/) {
    __threadfence();
}
