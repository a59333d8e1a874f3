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

// Runs the thread `first`, and if the launch is sweeping all those after it, until one has waited.
template <auto Kernel, class... Arguments>
[[gnu::flatten]] static void run_threads(uint3 first, Arguments... arguments) {
    Launch& state = *launch;
    const uint3 end =
        state.sweeping != 0 ? state.block : uint3{first.x + 1, first.y + 1, first.z + 1};
    gridDim = state.grid;
    blockDim = state.block;
    has_waited = false;
    do {
        blockIdx = state.block_index;
        for (unsigned z = first.z; z < end.z; ++z) {
            for (unsigned y = first.y; y < end.y; ++y) {
                for (unsigned x = first.x; x < end.x;) {
                    // Kernels index by `blockIdx.x * blockDim.x + threadIdx.x`. Counting in that
                    // very sum, as an int that cannot overflow, shows the compiler that accesses
                    // are consecutive. A row in which it would overflow is run in two parts.
                    const unsigned base = blockIdx.x * blockDim.x;
                    const unsigned room = (INT_MAX - (base + x)) % (1U << 31U) + 1;
                    const int count = static_cast<int>(end.x - x < room ? end.x - x : room);
                    const int start = static_cast<int>(base + x);
                    for (int step = 0; step < count; ++step) {
                        threadIdx = {static_cast<unsigned>(start + step) - base, y, z};
                        Kernel(arguments.get()...);
                        if (has_waited) {
                            return;
                        }
                    }
                    x += count;
                }
            }
        }
    } while (next_block(state));
}

template <auto Kernel, class... Params, size_t... Positions>
static void unpack(uint3 first, void (* /*kernel*/)(Params...),
                   std::index_sequence<Positions...> /*positions*/) {
    run_threads<Kernel>(first, Argument<Params>(launch->params[Positions])...);
}

template <class... Params> constexpr auto positions(void (* /*kernel*/)(Params...)) {
    return std::index_sequence_for<Params...>();
}

// The whole life of a fiber. Nothing called it, so it must not return.
template <auto Kernel> [[noreturn]] static void enter(Fiber* self) {
    current = self;
    unpack<Kernel>(self->thread, Kernel, positions(Kernel));
    wait_for(Wait::done);
    __builtin_unreachable();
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
