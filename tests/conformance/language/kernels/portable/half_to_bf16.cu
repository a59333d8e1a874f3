// grid 1, block 1; expected out[0..] = [3, 3]
#include <cuda_bf16.h>
__global__ void k(int* out) {
    half h = 3.0f + out[63];
    __nv_bfloat16 b = static_cast<__nv_bfloat16>(h);
    out[0] = (int)b;
    out[1] = (int)static_cast<half>(b);
}
