// grid 1, block 1; expected out[0..] = [2147483647, 0]
// A GPU's invalid operations give 0x7fffffff; x86 gives 0xffc00000, whose sign bit is set.
__global__ void k(int* out) {
    float inf = 1.0f / (float)out[63], other = 2.0f / (float)out[62];
    float nan = inf - other;
    out[0] = __float_as_int(nan);
    out[1] = signbit(nan) ? 1 : 0;
}
