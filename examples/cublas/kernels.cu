// What comes before and after the matrix product of a dense layer.

__global__ void center(int n, float mean, float* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        x[i] -= mean;
}

// `y` is stored by columns, each of `rows` elements.
__global__ void bias_relu(int n, int rows, const float* bias, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = fmaxf(y[i] + bias[i % rows], 0.0f);
}
