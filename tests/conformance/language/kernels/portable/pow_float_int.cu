// grid 1, block 1; expected out[0..] = [4, 0]
// CUDA has pow(float, int), which gives a float. ISO C++ gives a double.
__global__ void k(int* out) {
    float x = 4097.0f + out[63];
    out[0] = sizeof(pow(x, 2));
    out[1] = (int)(pow(x, 2) - 16785408.0f); // 4097^2 = 16785409 is no float
}
