// The product of two square matrices, whose side is a multiple of the tile's.
#define TILE 16

__kernel void matmul(int side, __global const float* a, __global const float* b,
                     __global float* product) {
    __local float from_a[TILE][TILE], from_b[TILE][TILE];
    const int x = get_local_id(0), y = get_local_id(1);
    const int row = get_group_id(1) * TILE + y;
    const int column = get_group_id(0) * TILE + x;
    float sum = 0;
    for (int start = 0; start < side; start += TILE) {
        from_a[y][x] = a[row * side + start + x];
        from_b[y][x] = b[(start + y) * side + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; ++k) {
            sum += from_a[y][k] * from_b[k][x];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    product[row * side + column] = sum;
}
