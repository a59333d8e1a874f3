// grid 1, block 1; expected out[0..] = [0, 1]
__global__ void k(int* out) {
    unsigned lo = ~0u + out[63], hi = 0;
    asm("add.cc.u32 %0, %0, 1; addc.u32 %1, %1, 0;" : "+r"(lo), "+r"(hi));
    out[0] = lo;
    out[1] = hi;
}
