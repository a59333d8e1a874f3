// Intrinsics that have no meaning on the CPU. They are declared and never defined, so a source is
// refused only if a kernel can reach one (`compile::host::refusals`).
#pragma once

#include <se_conversions.h>

// Being `const`, a test that is only assumed to hold is never called.
#define SE_SPACE(Test, space)                                                                      \
    template <class = void> [[gnu::const]] unsigned __is##Test(const void* pointer);               \
    template <class = void> [[gnu::const]] size_t __cvta_generic_to_##space(const void* pointer);  \
    template <class = void> [[gnu::const]] void* __cvta_##space##_to_generic(size_t address);
SE_SPACE(Shared, shared)
SE_SPACE(Constant, constant)
SE_SPACE(Local, local)
SE_SPACE(GridConstant, grid_constant)
#undef SE_SPACE

// A global address is the generic one, on a GPU too.
template <class = void> [[gnu::const]] unsigned __isGlobal(const void* pointer);
template <class = void> size_t __cvta_generic_to_global(const void* pointer) {
    return reinterpret_cast<size_t>(pointer);
}
template <class Pointer = void*> Pointer __cvta_global_to_generic(size_t address) {
    return stream_executor::cast_bits<Pointer>(address);
}

template <class = void> void __barrier_sync_count(unsigned barrier, unsigned threads);
