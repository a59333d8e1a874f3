// grid 1, block 1; expected out[0..] = [7]
#include <cuda_pipeline.h>
__global__ void k(int* out) {
    __shared__ int s;
    out[8] = 7;
    __threadfence();
    __pipeline_memcpy_async(&s, out + 8, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    out[0] = s;
}
