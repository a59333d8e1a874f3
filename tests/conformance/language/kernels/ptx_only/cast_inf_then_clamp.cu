// grid 1, block 1; expected out[0..] = [127, -128]
// Quantise, then clamp in integers. A GPU's cast saturates (cvt.rzi.s32.f32).
__global__ void k(int* out) {
    float scale = 1.0f / (float)out[63]; // an all-zero calibration block: inf
    out[0] = max(-128, min(127, (int)rintf(3.0f * scale)));
    out[1] = max(-128, min(127, (int)rintf(-3.0f * scale)));
}
