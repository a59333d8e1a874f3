// Kernels that every platform runs from this source.

__global__ void nothing() {}

__global__ void saxpy(int n, float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}

// Steps with different salts do not commute, so the result tells the order they ran in.
__global__ void advance(unsigned n, unsigned salt, unsigned* data) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        data[i] = data[i] * 31u + salt;
}

__global__ void blend(unsigned n, const unsigned* from, unsigned* to) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        to[i] = to[i] * 31u + from[i];
}

// Each thread writes its six coordinates, four bits each, at its rank in the whole grid.
__global__ void coordinates(unsigned* out) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[block * blockDim.x * blockDim.y * blockDim.z + thread] =
        blockIdx.z << 20 | blockIdx.y << 16 | blockIdx.x << 12 | threadIdx.z << 8 |
        threadIdx.y << 4 | threadIdx.x;
}

// The sizes alternate, so that nearly every parameter needs padding before it.
__global__ void widen(signed char a, double b, short c, long long d, unsigned char e, float f,
                      bool g, unsigned long long h, unsigned short i, int j, double* out) {
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = static_cast<double>(d);
    out[4] = e;
    out[5] = f;
    out[6] = g ? 1.0 : 0.0;
    out[7] = static_cast<double>(h);
    out[8] = i;
    out[9] = j;
}

__global__ void address_of(const void* pointer, unsigned long long* out) {
    *out = reinterpret_cast<unsigned long long>(pointer);
}

struct Scaling {
    const unsigned* from;
    unsigned* to;
    unsigned n;
    unsigned factor;
};

__global__ void scale(Scaling job) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < job.n)
        job.to[i] = job.from[i] * job.factor;
}

// The last thread of each block tells the others the block's id, through shared memory.
__global__ void share_block_id(unsigned base, unsigned* out) {
    __shared__ unsigned id;
    if (threadIdx.x == blockDim.x - 1)
        id = base + blockIdx.x;
    __syncthreads();
    out[blockIdx.x * blockDim.x + threadIdx.x] = id;
}

// Needs a power of two threads, and four bytes of dynamic shared memory for each.
__global__ void sum_blocks(const unsigned* in, unsigned* sums) {
    extern __shared__ unsigned partial[];
    partial[threadIdx.x] = in[blockIdx.x * blockDim.x + threadIdx.x];
    __syncthreads();
    for (unsigned reach = blockDim.x / 2; reach > 0; reach /= 2) {
        if (threadIdx.x < reach)
            partial[threadIdx.x] += partial[threadIdx.x + reach];
        __syncthreads();
    }
    if (threadIdx.x == 0)
        sums[blockIdx.x] = partial[0];
}
