// For a compile that only asks for signatures. Device functions that nothing calls are dropped
// before they are optimised, so kernels become such functions.
#pragma once

#define SE_DEVICE __device__
#include <se_signature.h>

#undef __global__
#undef __launch_bounds__
#undef __maxnreg__
#undef __cluster_dims__
#undef __grid_constant__
#define __global__ __device__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __cluster_dims__(...)
#define __grid_constant__
