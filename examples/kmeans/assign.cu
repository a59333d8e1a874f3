enum { kMaxColours = 64 };

// Adds each pixel to the sums of its nearest centre. A centre is a red, a green and a blue, and its
// sums are those three and a count. A block has at most 1,024 threads, so its own sums fit 32 bits.
__global__ void assign(unsigned count, const unsigned char* pixels, int colours, const int* centres,
                       unsigned long long* sums) {
    __shared__ unsigned partial[4 * kMaxColours];
    for (int at = threadIdx.x; at < 4 * colours; at += blockDim.x)
        partial[at] = 0;
    __syncthreads();

    const size_t index = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count) {
        const unsigned char* pixel = pixels + 3 * index;
        int nearest = 0, least = 1 << 30;
        for (int colour = 0; colour < colours; colour++) {
            int distance = 0;
            for (int channel = 0; channel < 3; channel++) {
                const int difference = pixel[channel] - centres[3 * colour + channel];
                distance += difference * difference;
            }
            if (distance < least) {
                least = distance;
                nearest = colour;
            }
        }
        for (int channel = 0; channel < 3; channel++) {
            atomicAdd(&partial[4 * nearest + channel], static_cast<unsigned>(pixel[channel]));
        }
        atomicAdd(&partial[4 * nearest + 3], 1u);
    }
    __syncthreads();

    for (int at = threadIdx.x; at < 4 * colours; at += blockDim.x) {
        atomicAdd(&sums[at], static_cast<unsigned long long>(partial[at]));
    }
}
