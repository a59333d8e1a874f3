// grid 1, block 1; expected out[0..] = [1]
// No kernel calls the helper, but the intrinsic that feeds its PTX is not declared.
__device__ inline void prefetch(void* p) {
    unsigned a = __cvta_generic_to_shared(p);
    asm volatile("// %0" ::"r"(a));
}
__global__ void k(int* out) { out[0] = 1; }
