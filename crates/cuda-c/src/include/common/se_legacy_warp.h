// The warp functions of before Volta, which act on whichever lanes are there together.
#pragma once

#if defined(__STREAM_EXECUTOR_HOST__)
#include <se_lockstep.h>
#endif

#define SE_LEGACY(name)                                                                            \
    template <class... Operands>                                                                   \
    static inline SE_DEVICE auto stream_executor_##name(Operands... operands) {                    \
        return __##name##_sync(__activemask(), operands...);                                       \
    }
SE_LEGACY(shfl)
SE_LEGACY(shfl_up)
SE_LEGACY(shfl_down)
SE_LEGACY(shfl_xor)
SE_LEGACY(ballot)
SE_LEGACY(any)
SE_LEGACY(all)
#undef SE_LEGACY

// NVRTC declares some of these names, and C++ libraries have types of their own by others. Renaming
// leaves both in working order.
#define __shfl stream_executor_shfl
#define __shfl_up stream_executor_shfl_up
#define __shfl_down stream_executor_shfl_down
#define __shfl_xor stream_executor_shfl_xor
#define __ballot stream_executor_ballot
#define __any stream_executor_any
#define __all stream_executor_all
