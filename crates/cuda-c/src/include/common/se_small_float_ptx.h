// Lets a function of <se_small_float.h> use a GPU's instruction, where the GPU has one. The
// function starts with an SE_PTX_ statement, which returns the instruction's result or else does
// nothing, and goes on to work out the same result in software.
#pragma once

// Stands for the architecture in which an instruction came, if none has it for a type.
#define SE_NEVER 9999

// SE_SINCE(53, 90) holds from sm_53 on for `__half`, and from sm_90 on for `__nv_bfloat16`.
#if defined(__STREAM_EXECUTOR_HOST__)
#define SE_SINCE(half_since, bfloat_since) false
#define SE_PTX(...) static_cast<void>(0)
#else
#define SE_SINCE(half_since, bfloat_since)                                                         \
    (__CUDA_ARCH__ >= 10 * SE_BY_TYPE(half_since, bfloat_since))
// Operand 0 of `instruction` is a register of type `Bits`, from which `make` makes the result.
#define SE_PTX(is_there, make, Bits, constraint, instruction, ...)                                 \
    if constexpr (is_there) {                                                                      \
        Bits se_result;                                                                            \
        asm(instruction : constraint(se_result) : __VA_ARGS__);                                    \
        return make(se_result);                                                                    \
    }
#endif

#define SE_PTX_SMALL(is_there, ...)                                                                \
    SE_PTX(is_there, SE_NAMED(__ushort_as_, ), unsigned short, "=h", __VA_ARGS__)
#define SE_PTX_PAIR(is_there, ...)                                                                 \
    SE_PTX(is_there, stream_executor::same_bits<SE_PAIR>, unsigned, "=r", __VA_ARGS__)

// The type and its pair, as PTX names them and as operands.
#define SE_X1 SE_BY_TYPE(".f16", ".bf16")
#define SE_X2 SE_X1 "x2"
#define SE_IN_SMALL(small) "h"((small).__x)
#define SE_IN_PAIR(pair) "r"(stream_executor::same_bits<unsigned>(pair))

namespace stream_executor {

template <class Type, class First, class Second> struct Either {};
template <class First, class Second> struct Either<First, First, Second> { using Holds = int; };
template <class First, class Second> struct Either<Second, First, Second> { using Holds = int; };
template <class Type, class First, class Second>
using IfEither = typename Either<Type, First, Second>::Holds;

template <class Into, class From> SE_DEVICE Into same_bits(const From& from) {
    static_assert(sizeof(Into) == sizeof(From));
    Into into;
    memcpy(static_cast<void*>(&into), &from, sizeof into);
    return into;
}

// Replaces `*address` with what `change` makes of it, and gives the old value.
template <class Bits, class Change> SE_DEVICE Bits update_atomically(Bits* address, Change change) {
    for (Bits old = *address;;) {
        const Bits found = atomicCAS(address, old, change(old));
        if (found == old) {
            return old;
        }
        old = found;
    }
}

} // namespace stream_executor
