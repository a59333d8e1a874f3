// grid 1, block 1; expected out[0..] = [0]
__global__ void k(int* out) {
    unsigned m = ~0u;
    m >>= out[63] + 32;
    out[0] = m;
}
