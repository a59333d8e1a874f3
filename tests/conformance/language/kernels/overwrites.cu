// Kernels that write all, or nearly all, of 1,000 elements.

#define LEN 1000
#define ONES 0x01010101u

__device__ int element() { return blockIdx.x * blockDim.x + threadIdx.x; }

// It reads the element that it skips, which must not count.
__global__ void all_but(int skipped, unsigned* out) {
    const int nth = element();
    if (nth < LEN && (nth != skipped || out[nth] == ONES)) {
        out[nth] = 1;
    }
}

__global__ void all_but_a_byte(int skipped, unsigned* out) {
    const int nth = element();
    for (int byte = 0; nth < LEN && byte < 4; ++byte) {
        if (nth != skipped || byte != 2) {
            reinterpret_cast<char*>(out + nth)[byte] = 1;
        }
    }
}

// Each group of four elements is written in one way.
__global__ void every_way(unsigned* out, unsigned* /*empty*/, unsigned* /*overlapping*/) {
    const int nth = element();
    const unsigned value = ONES;
    if (nth >= LEN) {
        return;
    }
    switch (nth / 4 % 7) {
    case 0:
        out[nth] = value;
        break;
    case 1:
        static_cast<volatile unsigned*>(out)[nth] = value;
        break;
    case 2:
        atomicExch(out + nth, value);
        break;
    case 3:
        memset(out + nth, 1, sizeof value);
        break;
    case 4:
        memcpy(out + nth, &value, sizeof value);
        break;
    case 5:
        __stcg(out + nth, value);
        break;
    default:
        if (nth % 4 == 0) {
            reinterpret_cast<uint4*>(out)[nth / 4] = make_uint4(value, value, value, value);
        }
    }
}
