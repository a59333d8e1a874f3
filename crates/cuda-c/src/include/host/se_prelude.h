// What every source gets on the CPU: CUDA's language, and its built-in functions.
#pragma once

// libstdc++'s special functions are not in CUDA, and would triple the time to read <math.h>.
#define _GLIBCXX_BITS_SPECFUN_H

#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <initializer_list>
#include <type_traits>
#include <utility>

// Host has the limits of compute capability 9.0, and like NVRTC it sees only device code.
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 900
#define __CUDA_ARCH_LIST__ 900
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0
#define __STREAM_EXECUTOR_HOST__ 1

// These pass through the preprocessor as they are, for `compile::host::rewrite` to find.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__
#define __grid_constant__ __grid_constant__
#define __forceinline__ __forceinline__
#define __launch_bounds__ __launch_bounds__

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __inline_hint__
#define __nv_pure__

// Our own headers are not rewritten, so they say this instead of `__device__`.
#define SE_DEVICE

// `compile::host::toolchain` looks for this name, to give g++ options that clang++ refuses.
#if !defined(__clang__)
using stream_executor_is_gnu = void;
#endif

using uint = unsigned;
using ulong = unsigned long;
using ushort = unsigned short;

#include <se_atomics.h>
#include <se_conversions.h>
#include <se_entry.h>
#include <se_faults.h>
#include <se_gpu_only.h>
#include <se_intrinsics.h>
#include <se_legacy_warp.h>
#include <se_lockstep.h>
#include <se_math.h>
#include <se_overloads.h>
#include <se_runtime_api.h>
#include <se_shifts.h>
#include <se_simd.h>
#include <se_sync.h>
#include <se_vectors.h>

// g++ would expand these in place after it has added its checks. The C++ library uses them too.
#if defined(SE_CHECKED) && !defined(__clang__)
#define __builtin_memcpy ::memcpy
#define __builtin_memmove ::memmove
#define __builtin_memset ::memset
#endif
