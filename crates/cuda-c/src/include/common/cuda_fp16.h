// IEEE half precision: `__half`, and a pair of them, `__half2`.
#pragma once

#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

#define SE_SMALL __half
#define SE_SMALL_RAW __half_raw
#define SE_PAIR __half2
#define SE_PAIR_RAW __half2_raw
#define SE_BY_TYPE(for_half, for_bfloat) for_half
#define SE_NAMED(before, after) before##half##after
#define SE_NAMED_TWICE(before, between, after) before##half##between##half##after
#if !defined(__CUDA_NO_HALF_OPERATORS__)
#define SE_SMALL_OPERATORS
#endif
#if !defined(__CUDA_NO_HALF2_OPERATORS__)
#define SE_PAIR_OPERATORS
#endif
#include <se_small_float.h>

#if defined(__STREAM_EXECUTOR_HOST__)
#include <se_small_float_overloads.h>
#endif

#if !defined(CUDA_NO_HALF)
using half = __half;
using half2 = __half2;
#endif
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using __nv_half_raw = __half_raw;
using __nv_half2_raw = __half2_raw;

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
