// Stands in for the toolkit's host headers, with the types that NVRTC has built in. They let the
// declarations of host functions stay in a source; the functions of the runtime are not here.
#pragma once

#define CUDART_VERSION 13000

enum cudaError { cudaSuccess };
using cudaError_t = cudaError;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
