// Helpers for source that runs both on a GPU and on the CPU.
#pragma once

// Lets the optimiser rely on `condition`. If it is false, behaviour is undefined.
#define CUDA_ASSUME(condition) __builtin_assume(condition)

// The built-ins under a name that a local variable or a member cannot hide.
namespace cuda_builtin {

using ::blockDim;
using ::blockIdx;
using ::gridDim;
using ::threadIdx;
using ::warpSize;

using ::__syncthreads;
using ::__syncthreads_and;
using ::__syncthreads_count;
using ::__syncthreads_or;
using ::__syncwarp;
using ::__threadfence;
using ::__threadfence_block;
using ::__threadfence_system;

using ::__activemask;
using ::__all_sync;
using ::__any_sync;
using ::__ballot_sync;
using ::__shfl_down_sync;
using ::__shfl_sync;
using ::__shfl_up_sync;
using ::__shfl_xor_sync;

using ::atomicAdd;
using ::atomicAnd;
using ::atomicCAS;
using ::atomicDec;
using ::atomicExch;
using ::atomicInc;
using ::atomicMax;
using ::atomicMin;
using ::atomicOr;
using ::atomicSub;
using ::atomicXor;

using ::__brev;
using ::__brevll;
using ::__clz;
using ::__clzll;
using ::__ffs;
using ::__ffsll;
using ::__ldg;
using ::__mul24;
using ::__mulhi;
using ::__popc;
using ::__popcll;
using ::__umul24;
using ::__umulhi;

using ::__double_as_longlong;
using ::__float_as_int;
using ::__float_as_uint;
using ::__int_as_float;
using ::__longlong_as_double;
using ::__uint_as_float;

using ::__expf;
using ::__fdividef;
using ::__logf;
using ::__powf;
using ::__sincosf;
using ::erfcinv;
using ::erfcinvf;
using ::fma;
using ::fmaf;
using ::isfinite;
using ::max;
using ::min;
using ::rsqrt;
using ::rsqrtf;
using ::sincos;
using ::sincosf;
using ::sincospi;
using ::sincospif;

} // namespace cuda_builtin
