// The loop that runs a kernel's threads, and the records that describe a module.
#pragma once

#include <se_fiber.h>
#include <se_signature.h>

namespace stream_executor {

// An aligned copy of one argument.
template <class Param> struct Argument {
    alignas(Param) unsigned char bytes[sizeof(Param)];

    explicit Argument(const void* value) { __builtin_memcpy(bytes, value, sizeof bytes); }
    Param& get() { return *reinterpret_cast<Param*>(bytes); }
};
template <class Param> struct Argument<Param&> : Argument<Param*> {
    using Argument<Param*>::Argument;
    Param& get() { return *Argument<Param*>::get(); }
};

// Moves on to the next block of the launch, if there is one.
static inline bool next_block(Launch& state) {
    if (state.sweeping == 0 || state.blocks_left == 0) {
        return false;
    }
    state.blocks_left -= 1;
    uint3& index = state.block_index;
    if (++index.x == state.grid.x) {
        index.x = 0;
        if (++index.y == state.grid.y) {
            index.y = 0;
            index.z += 1;
        }
    }
    return true;
}

// Runs the thread that `threadIdx` names. If that waits, this never returns: the fiber is then the
// thread's own, and is resumed after its end only to be the same thread of another block.
template <auto Kernel, class... Params>
[[gnu::always_inline]] static inline void run_thread(Params&... params) {
    for (bool has_own_fiber = false;; has_own_fiber = true) {
        has_waited = false;
        start_checking();
        Kernel(params...);
        stop_checking();
        if (!has_waited && !has_own_fiber) {
            return;
        }
        wait_for(Wait::done);
    }
}

// Runs the thread `first`, and if the launch is sweeping all those after it, until one has waited.
//
// Only if pointers come in as parameters does clang see that they do not point at `threadIdx`.
template <auto Kernel, class... Params>
[[gnu::flatten, gnu::noinline]] static void run_threads(uint3 first, Params... params) {
    Launch& state = *launch;
    const uint3 end =
        state.sweeping != 0 ? state.block : uint3{first.x + 1, first.y + 1, first.z + 1};
    SE_COPY_AXES(gridDim, state.grid);
    SE_COPY_AXES(blockDim, state.block);
    do {
        SE_COPY_AXES(blockIdx, state.block_index);
        for (unsigned z = first.z; z < end.z; ++z) {
            for (unsigned y = first.y; y < end.y; ++y) {
                for (unsigned x = first.x; x < end.x;) {
                    // Kernels index by `blockIdx.x * blockDim.x + threadIdx.x`. Counting in that
                    // very sum, as an int that cannot overflow, shows the compiler that accesses
                    // are consecutive. So a row that reaches INT_MAX is run in parts, of which
                    // that thread is one, and leaves the loop before the increment.
                    const unsigned base = blockIdx.x * blockDim.x;
                    const unsigned room = INT_MAX - (base + x);
                    const bool is_at_limit = room == 0;
                    const unsigned count = is_at_limit ? 1 : (end.x - x < room ? end.x - x : room);
                    const int last = static_cast<int>(base + x + count - 1);
                    for (int index = static_cast<int>(base + x); index <= last; ++index) {
                        threadIdx.x = index - base;
                        threadIdx.y = y;
                        threadIdx.z = z;
                        run_thread<Kernel, Params...>(params...);
                        if (is_at_limit) {
                            break;
                        }
                    }
                    x += count;
                }
            }
        }
    } while (next_block(state));
}

template <auto Kernel, class Function = decltype(Kernel)> struct Unpack;
template <auto Kernel, bool IsNoexcept, class... Params>
struct Unpack<Kernel, void (*)(Params...) noexcept(IsNoexcept)> {
    using Positions = std::index_sequence_for<Params...>;

    template <size_t... Nth> static void run(uint3 first, std::index_sequence<Nth...> /*nth*/) {
        run_threads<Kernel, Params...>(first, Argument<Params>(launch->params[Nth]).get()...);
    }
};

// The whole life of a fiber. Nothing called it, so it must not return. Here too, a thread that has
// ended is resumed only for another block.
template <auto Kernel> [[noreturn]] static void enter(Fiber* self) {
    current = self;
    for (;;) {
        Unpack<Kernel>::run(self->thread, typename Unpack<Kernel>::Positions());
        self = wait_for(Wait::done);
    }
}

// As a probe's subject, this puts the kernel's own symbol into the probe's.
template <auto Kernel> struct Identity {};

struct About {
    const char* signature;
    const char* identity;
};

template <auto Kernel> constexpr About about() {
    return {&probe<SignatureOf<std::remove_pointer_t<decltype(Kernel)>>>, &probe<Identity<Kernel>>};
}

struct Variable {
    const volatile void* address;
    size_t size;
    bool is_const;
};

template <class Type> constexpr Variable variable(Type& object) {
    return {__builtin_addressof(object), sizeof(Type), std::is_const_v<Type>};
}

} // namespace stream_executor
