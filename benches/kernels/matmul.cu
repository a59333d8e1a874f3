// The product of two square matrices, whose side is a multiple of the tile's.
enum { tile = 16 };

__global__ void matmul(int side, const float* a, const float* b, float* product) {
    __shared__ float from_a[tile][tile], from_b[tile][tile];
    const int row = blockIdx.y * tile + threadIdx.y;
    const int column = blockIdx.x * tile + threadIdx.x;
    float sum = 0;
    for (int start = 0; start < side; start += tile) {
        from_a[threadIdx.y][threadIdx.x] = a[row * side + start + threadIdx.x];
        from_b[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * side + column];
        __syncthreads();
        for (int k = 0; k < tile; ++k) {
            sum += from_a[threadIdx.y][k] * from_b[k][threadIdx.x];
        }
        __syncthreads();
    }
    product[row * side + column] = sum;
}
