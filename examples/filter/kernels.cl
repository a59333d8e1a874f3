// The kernels of kernels.cu in OpenCL C. They take the same launches, and give the same pixels.

// A 5 by 5 blur, with five weights that add up to 16. The input is 4 pixels wider and taller.
void blur_pixel(int width, int height, const int* weights, __global const uchar* in,
                __global uchar* out) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height) return;

    int sum = 0;
    for (int row = 0; row < 5; ++row) {
        for (int column = 0; column < 5; ++column) {
            sum += weights[row] * weights[column] * in[(y + row) * (width + 4) + x + column];
        }
    }
    out[y * width + x] = convert_uchar((sum + 128) / 256);
}

__kernel void blur(int width, int height, __global const uchar* in, __global uchar* out) {
    const int binomial[5] = {1, 4, 6, 4, 1};
    blur_pixel(width, height, binomial, in, out);
}

__kernel void weighted_blur(int width, int height, __global const int* weights,
                            __global const uchar* in, __global uchar* out) {
    const int own[5] = {weights[0], weights[1], weights[2], weights[3], weights[4]};
    blur_pixel(width, height, own, in, out);
}

// The length of the Sobel gradient. The input is 2 pixels wider and taller.
__kernel void sobel(int width, int height, __global const uchar* in, __global uchar* out) {
    int x = get_global_id(0);
    int y = get_global_id(1);
    if (x >= width || y >= height) return;

    __global const uchar* top = &in[y * (width + 2) + x];
    __global const uchar* middle = &top[width + 2];
    __global const uchar* bottom = &middle[width + 2];
    int across = top[2] + 2 * middle[2] + bottom[2] - top[0] - 2 * middle[0] - bottom[0];
    int down = bottom[0] + 2 * bottom[1] + bottom[2] - top[0] - 2 * top[1] - top[2];
    if (across < 0) across = -across;
    if (down < 0) down = -down;

    // The longer side and 3/8 of the shorter is within 7% of the hypotenuse.
    int norm = across > down ? across + down * 3 / 8 : down + across * 3 / 8;
    out[y * width + x] = convert_uchar(norm < 255 ? norm : 255);
}
