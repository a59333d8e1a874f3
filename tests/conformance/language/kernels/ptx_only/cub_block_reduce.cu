// grid 1, block 64; expected out[0..] = [2016]
#include <cub/block/block_reduce.cuh>
__global__ void k(int* out) {
    using Reduce = cub::BlockReduce<int, 64>;
    __shared__ Reduce::TempStorage scratch;
    int sum = Reduce(scratch).Sum((int)threadIdx.x);
    if (!threadIdx.x)
        out[0] = sum;
}
