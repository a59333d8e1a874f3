// grid 1, block 1; expected out[0..] = [0]
__global__ void k(int* out) {
    float x = out[63] - 1.5f;
    out[0] = (unsigned)x;
}
