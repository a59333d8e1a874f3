// grid 1, block 1; expected out[0..] = [127, 127, 127]
// lrintf and its kin are saturating conversions on a GPU (cvt.rni.s64.f32); x86 gives LONG_MIN.
__device__ int clamp8(long long q) { return q > 127 ? 127 : q < -128 ? -128 : q; }
__global__ void k(int* out) {
    float x = 3.0f / (float)out[63]; // +inf, from a zero scale
    out[0] = clamp8(lrintf(x));
    out[1] = clamp8(llrintf(x));
    out[2] = clamp8(lroundf(x));
}
