// grid 1, block 1; expected out[0..] = [0]
#include "expect.cuh"

__global__ void k(int* out) {
    const unsigned mask = OPAQUE(0xaaaaaaaau);
    EXPECT(__fns(mask, 3, 1) == 3 && __fns(mask, 3, -1) == 3 && __fns(mask, 3, 0) == 3);
    EXPECT(__fns(mask, 2, 1) == 3 && __fns(mask, 2, -1) == 1 && __fns(mask, 2, 3) == 7);
    EXPECT(__fns(mask, 2, 0) == ~0u && __fns(mask, 2, -2) == ~0u && __fns(mask, 30, 2) == ~0u);

    // The halves are 3 and -1, and the bytes 2, -2, 5 and 1.
    const unsigned halves = OPAQUE(0xffff0003u);
    const unsigned bytes = OPAQUE(0x0105fe02u);
    EXPECT(__dp2a_lo(int(halves), int(bytes), 10) == 18 &&
           __dp2a_hi(int(halves), int(bytes), 10) == 24);
    EXPECT(__dp2a_lo(halves, bytes, 10u) == 16 + 65535 * 254);
    EXPECT(__dp2a_hi(make_ushort2(3, 4), make_uchar4(0, 0, 5, 6), 1u) == 40);

    const int seven = OPAQUE(7);
    EXPECT(__vimax3_s32(-1, seven, 3) == 7 && __vimin3_u32(~0u, seven, 9) == 7);
    EXPECT(__vimin_s32_relu(-seven, 2) == 0 && __viaddmax_s32(seven, -9, -5) == -2);
    EXPECT(__viaddmin_s16x2_relu(halves, 0x00030001, 0x0001ffff) == 0x00010000);
    bool high = false;
    bool low = false;
    EXPECT(__vibmax_s16x2(halves, 0x00000003, &high, &low) == 3 && !high && low);

    EXPECT(syncthreads_count(true) == 1 && syncthreads_and(true) && !syncthreads_or(false));
    EXPECT(__cvta_global_to_generic(__cvta_generic_to_global(out)) == out);
    __builtin_assume(__isGlobal(out));

    EXPECT_TYPE(int, __shfl_sync(1, short(), 0));
    EXPECT_TYPE(int, __shfl_xor_sync(1, true, 0));
    EXPECT(__shfl_down_sync(1, static_cast<signed char>(-seven), 0) == -7);

#if __CUDACC_VER_MAJOR__ >= 13
    EXPECT(__nv_bswap32(bytes) == 0x02fe0501 && __nv_bswap64(bytes) == 0x02fe050100000000);
    int expected = 1;
    __nv_atomic_store_n(out + 1, 5, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_DEVICE);
    EXPECT(__nv_atomic_fetch_sub(out + 1, 2, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_BLOCK) == 5);
    EXPECT(!__nv_atomic_compare_exchange_n(out + 1, &expected, 9, false, __NV_ATOMIC_RELAXED,
                                           __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE));
    EXPECT(expected == 3 &&
           __nv_atomic_load_n(out + 1, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE) == 3);
#endif
}
