// grid 1, block 1; expected out[0..] = [3]
#include <cuda_fp8.h>
__global__ void k(int* out) { out[0] = (int)(float)__nv_fp8_e4m3(3.1f + out[63]); }
