// The upper half of a float: `__nv_bfloat16`, and a pair of them, `__nv_bfloat162`.
#pragma once

// NVIDIA's header brings this one in too, and sources rely on it.
#include <cuda_fp16.h>

#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#define SE_SMALL __nv_bfloat16
#define SE_SMALL_RAW __nv_bfloat16_raw
#define SE_PAIR __nv_bfloat162
#define SE_PAIR_RAW __nv_bfloat162_raw
#define SE_BY_TYPE(for_half, for_bfloat) for_bfloat
#define SE_NAMED(before, after) before##bfloat16##after
#define SE_NAMED_TWICE(before, between, after) before##bfloat16##between##bfloat16##after
#if !defined(__CUDA_NO_BFLOAT16_OPERATORS__)
#define SE_SMALL_OPERATORS
#endif
#if !defined(__CUDA_NO_BFLOAT162_OPERATORS__)
#define SE_PAIR_OPERATORS
#endif
#include <se_small_float.h>

inline SE_DEVICE __half::__half(__nv_bfloat16 other) : __half(__bfloat162float(other)) {}
inline SE_DEVICE __nv_bfloat16::__nv_bfloat16(__half other) : __nv_bfloat16(__half2float(other)) {}

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
