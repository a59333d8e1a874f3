// grid 1, block 1; expected out[0..] = [0]
// Each SIMD intrinsic, against its definition for one lane, on every pair of some edge values.
#include "expect.cuh"

__device__ const unsigned words[] = {0, 0x01ff7f80, 0x807f01ff, 0x7fff8000, 0x8000ffff, 0xfd030102};

template <class Lane> __device__ int saturated(int x) {
    const int span = 1 << 8 * sizeof(Lane);
    const int lowest = Lane(-1) < 0 ? -span / 2 : 0;
    return min(max(x, lowest), lowest + span - 1);
}

template <class Lane>
__noinline__ __device__ bool agrees(unsigned (*whole)(unsigned, unsigned), int (*lane)(int, int)) {
    bool does = true;
    for (const unsigned a : words) {
        for (const unsigned b : words) {
            for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(Lane)) {
                does &=
                    Lane(whole(a, b) >> shift) == Lane(lane(Lane(a >> shift), Lane(b >> shift)));
            }
        }
    }
    return does;
}

#define LANES(Lane, call, result)                                                                  \
    EXPECT(agrees<Lane>([](unsigned a, unsigned b) { return call; },                               \
                        [](int x, int y) -> int { return result; }))
#define COMPARISON(Lane, name, symbol)                                                             \
    LANES(Lane, __vset##name(a, b), x symbol y);                                                   \
    LANES(Lane, __vcmp##name(a, b), -(x symbol y))
#define OF_SIGN(Lane, kind, saturating)                                                            \
    LANES(Lane, __vadd##saturating(a, b), saturated<Lane>(x + y));                                 \
    LANES(Lane, __vsub##saturating(a, b), saturated<Lane>(x - y));                                 \
    LANES(Lane, __vavg##kind(a, b), lroundf((x + y) / 2.0f));                                      \
    LANES(Lane, __vabsdiff##kind(a, b), abs(x - y));                                               \
    LANES(Lane, __vmin##kind(a, b), min(x, y));                                                    \
    LANES(Lane, __vmax##kind(a, b), max(x, y));                                                    \
    COMPARISON(Lane, lt##kind, <);                                                                 \
    COMPARISON(Lane, le##kind, <=);                                                                \
    COMPARISON(Lane, gt##kind, >);                                                                 \
    COMPARISON(Lane, ge##kind, >=)
#define OF_WIDTH(Signed, Unsigned, count)                                                          \
    OF_SIGN(Signed, s##count, ss##count);                                                          \
    OF_SIGN(Unsigned, u##count, us##count);                                                        \
    LANES(Unsigned, __vadd##count(a, b), x + y);                                                   \
    LANES(Unsigned, __vsub##count(a, b), x - y);                                                   \
    LANES(Unsigned, __vhaddu##count(a, b), (x + y) / 2);                                           \
    COMPARISON(Unsigned, eq##count, ==);                                                           \
    COMPARISON(Unsigned, ne##count, !=);                                                           \
    LANES(Signed, __vabs##count(a), abs(x));                                                       \
    LANES(Signed, __vabsss##count(a), saturated<Signed>(abs(x)));                                  \
    LANES(Signed, __vneg##count(a), -x);                                                           \
    LANES(Signed, __vnegss##count(a), saturated<Signed>(-x))

__global__ void k(int* out) {
    OF_WIDTH(signed char, unsigned char, 4);
    OF_WIDTH(short, unsigned short, 2);
    const unsigned a = OPAQUE(0x01ff7f80u);
    const unsigned b = OPAQUE(0x807f01ffu);
    EXPECT(__vsadu4(a, b) == 127 + 128 + 126 + 127 && __vsads4(a, b) == 129 + 128 + 126 + 127);
    EXPECT(__vsadu2(a, b) == 0x7e80 + 0x7d81 && __vsads2(a, b) == 0x8180 + 0x7d81);
}
