// grid 1, block 1; expected out[0..] = [7]
// A GPU does not trap; the quotient is not used.
__global__ void k(int* out) {
    int n = out[63];
    int mean = 100 / n;
    out[0] = n > 0 ? mean : 7;
}
