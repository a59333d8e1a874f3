#include <cooperative_groups.h>

// Each round moves every element one place down, and adds `salt`. A block has one element.
extern "C" __global__ void rotate(unsigned rounds, unsigned salt, unsigned* x) {
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    for (unsigned round = 0; round < rounds; ++round) {
        const unsigned next = x[(blockIdx.x + 1) % gridDim.x];
        grid.sync();
        if (threadIdx.x == 0) {
            x[blockIdx.x] = next + salt;
        }
        grid.sync();
    }
}
