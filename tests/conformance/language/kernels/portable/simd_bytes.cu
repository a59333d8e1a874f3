// grid 1, block 1; expected out[0..] = [2139160321, 16711935]
__global__ void k(int* out) {
    out[0] = __vsubss4(0x7f800102 + out[63], 0xff010201);
    out[1] = __vcmpne4(0x01020304 + out[63], 0x01000300);
}
