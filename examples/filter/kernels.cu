// Each kernel writes `width` by `height` pixels, and reads an input that is larger by its reach on
// every side, so none needs a case for the border. Integer arithmetic makes every device agree.

// A 5 by 5 blur, with five weights that add up to 16. The input is 4 pixels wider and taller.
__device__ __forceinline__ void blur_pixel(int width, int height, const int* weights,
                                           const unsigned char* in, unsigned char* out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;

    int sum = 0;
    for (int row = 0; row < 5; ++row) {
        for (int column = 0; column < 5; ++column) {
            sum += weights[row] * weights[column] * in[(y + row) * (width + 4) + x + column];
        }
    }
    out[y * width + x] = static_cast<unsigned char>((sum + 128) / 256);
}

__global__ void blur(int width, int height, const unsigned char* in, unsigned char* out) {
    const int binomial[5] = {1, 4, 6, 4, 1};
    blur_pixel(width, height, binomial, in, out);
}

__global__ void weighted_blur(int width, int height, const int* weights, const unsigned char* in,
                              unsigned char* out) {
    blur_pixel(width, height, weights, in, out);
}

// The length of the Sobel gradient. The input is 2 pixels wider and taller.
__global__ void sobel(int width, int height, const unsigned char* in, unsigned char* out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;

    const unsigned char* top = &in[y * (width + 2) + x];
    const unsigned char* middle = &top[width + 2];
    const unsigned char* bottom = &middle[width + 2];
    int across = top[2] + 2 * middle[2] + bottom[2] - top[0] - 2 * middle[0] - bottom[0];
    int down = bottom[0] + 2 * bottom[1] + bottom[2] - top[0] - 2 * top[1] - top[2];
    if (across < 0)
        across = -across;
    if (down < 0)
        down = -down;

    // The longer side and 3/8 of the shorter is within 7% of the hypotenuse.
    int length = across > down ? across + down * 3 / 8 : down + across * 3 / 8;
    out[y * width + x] = static_cast<unsigned char>(length < 255 ? length : 255);
}
