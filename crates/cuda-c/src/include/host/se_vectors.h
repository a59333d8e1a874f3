// CUDA's vector types, with the sizes and alignments that they have on a GPU.
#pragma once

#define SE_VECTOR4(name, Lane, alignment)                                                          \
    struct alignas(alignment) name {                                                               \
        Lane x, y, z, w;                                                                           \
    };                                                                                             \
    constexpr name make_##name(Lane x, Lane y, Lane z, Lane w) { return {x, y, z, w}; }

#define SE_VECTORS(name, Lane)                                                                     \
    struct name##1 {                                                                               \
        Lane x;                                                                                    \
    };                                                                                             \
    struct alignas(2 * sizeof(Lane)) name##2 {                                                     \
        Lane x, y;                                                                                 \
    };                                                                                             \
    struct name##3 {                                                                               \
        Lane x, y, z;                                                                              \
    };                                                                                             \
    constexpr name##1 make_##name##1(Lane x) { return {x}; }                                       \
    constexpr name##2 make_##name##2(Lane x, Lane y) { return {x, y}; }                            \
    constexpr name##3 make_##name##3(Lane x, Lane y, Lane z) { return {x, y, z}; }                 \
    SE_VECTOR4(name##4, Lane, sizeof(Lane) < 4 ? 4 * sizeof(Lane) : 16)

#define SE_WIDE_VECTORS(name, Lane)                                                                \
    SE_VECTORS(name, Lane)                                                                         \
    SE_VECTOR4(name##4_16a, Lane, 16)                                                              \
    SE_VECTOR4(name##4_32a, Lane, 32)

SE_VECTORS(char, signed char)
SE_VECTORS(uchar, unsigned char)
SE_VECTORS(short, short)
SE_VECTORS(ushort, unsigned short)
SE_VECTORS(int, int)
SE_VECTORS(uint, unsigned)
SE_VECTORS(float, float)
SE_WIDE_VECTORS(long, long)
SE_WIDE_VECTORS(ulong, unsigned long)
SE_WIDE_VECTORS(longlong, long long)
SE_WIDE_VECTORS(ulonglong, unsigned long long)
SE_WIDE_VECTORS(double, double)

#undef SE_VECTOR4
#undef SE_VECTORS
#undef SE_WIDE_VECTORS

struct dim3 {
    unsigned x, y, z;

    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 axes) : x(axes.x), y(axes.y), z(axes.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};
