// grid 1, block 1; expected out[0..] = [1, 2, 12]
// Each call steps a generator. NVRTC evaluates arguments left to right (see its PTX).
__device__ int next(int& state) { return ++state; }
__device__ int digits(int a, int b) { return 10 * a + b; }
__global__ void k(int* out) {
    int s = 0, t = 0;
    int2 p = make_int2(next(s), next(s));
    out[0] = p.x;
    out[1] = p.y;
    out[2] = digits(next(t), next(t));
}
