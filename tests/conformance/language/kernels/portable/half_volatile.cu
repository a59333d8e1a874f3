// grid 1, block 1; expected out[0..] = [3]
#include <cuda_fp16.h>
__global__ void k(int* out) {
    __shared__ half s[1];
    volatile half* v = s;
    __half_raw r;
    r.x = 0x4200;
    *v = r;
    out[0] = (int)__half2float(s[0]);
}
