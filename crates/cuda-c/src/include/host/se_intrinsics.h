// Integer intrinsics, loads and stores with cache hints, and clocks.
#pragma once

#include <se_conversions.h>
#include <se_sync.h>

inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(unsigned long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

// The position of the set bit that is `offset` such bits from `base`, or ~0. The bit at `base`
// counts as the first in both directions.
template <class = void> unsigned __fns(unsigned mask, unsigned base, int offset) {
    unsigned left = offset < 0 ? 0U - offset : offset;
    for (unsigned position = base; position < 32; position += offset < 0 ? -1 : 1) {
        if ((mask >> position & 1U) != 0 && left-- <= 1) {
            return position;
        }
        if (offset == 0) {
            break;
        }
    }
    return ~0U;
}

#define __nv_bswap16 __builtin_bswap16
#define __nv_bswap32 __builtin_bswap32
#define __nv_bswap64(x) static_cast<unsigned long long>(__builtin_bswap64(x))

inline unsigned long long __brevll(unsigned long long x) {
    x = (x & 0x5555555555555555U) << 1U | (x >> 1U & 0x5555555555555555U);
    x = (x & 0x3333333333333333U) << 2U | (x >> 2U & 0x3333333333333333U);
    x = (x & 0x0f0f0f0f0f0f0f0fU) << 4U | (x >> 4U & 0x0f0f0f0f0f0f0f0fU);
    return __builtin_bswap64(x);
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32U; }

inline int __mulhi(int x, int y) { return static_cast<int>(static_cast<long long>(x) * y >> 32); }
inline unsigned __umulhi(unsigned x, unsigned y) {
    return static_cast<unsigned long long>(x) * y >> 32U;
}
inline long long __mul64hi(long long x, long long y) {
    return static_cast<long long>(static_cast<__int128_t>(x) * y >> 64);
}
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
    return static_cast<__uint128_t>(x) * y >> 64U;
}
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffffU) * (y & 0xffffffU); }
inline int __mul24(int x, int y) {
    const auto extended = [](unsigned low) { return ((low & 0xffffffU) ^ 0x800000U) - 0x800000U; };
    return static_cast<int>(extended(x) * extended(y));
}

inline int __hadd(int x, int y) { return static_cast<int>((static_cast<long long>(x) + y) >> 1); }
inline int __rhadd(int x, int y) { return static_cast<int>((x + 1LL + y) >> 1); }
inline unsigned __uhadd(unsigned x, unsigned y) { return (x + 0ULL + y) >> 1U; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (x + 1ULL + y) >> 1U; }
inline unsigned __usad(unsigned x, unsigned y, unsigned sum) {
    return sum + (x < y ? y - x : x - y);
}
inline unsigned __sad(int x, int y, unsigned sum) {
    return sum + (x < y ? 0U + y - x : 0U + x - y);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    const unsigned long long bytes = static_cast<unsigned long long>(high) << 32U | low;
    unsigned picked = 0;
    for (unsigned nth = 0; nth < 4; ++nth) {
        picked |= (bytes >> (selectors >> 4 * nth & 7U) * 8 & 0xffU) << 8 * nth;
    }
    return picked;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return (static_cast<unsigned long long>(high) << 32U | low) << (shift < 32 ? shift : 32) >> 32U;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return (static_cast<unsigned long long>(high) << 32U | low) >> (shift < 32 ? shift : 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return __funnelshift_rc(low, high, shift % 32);
}

inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned sum) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline int __dp4a(char4 a, char4 b, int sum) {
    return static_cast<int>(0U + sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
    return __dp4a(stream_executor::cast_bits<uchar4>(a), stream_executor::cast_bits<uchar4>(b),
                  sum);
}
inline int __dp4a(int a, int b, int sum) {
    return __dp4a(stream_executor::cast_bits<char4>(a), stream_executor::cast_bits<char4>(b), sum);
}

// The two halves of `a`, with the bytes `first` and `second` of `b`.
#define SE_DP2A(name, first, second, Word, Halves, Bytes)                                          \
    template <class = void> Word name(Halves a, Bytes b, Word sum) {                               \
        return static_cast<Word>(0U + sum + a.x * b.first + a.y * b.second);                       \
    }                                                                                              \
    template <class From = Word> Word name(Word a, Word b, Word sum) {                             \
        return name(stream_executor::cast_bits<Halves, From>(a),                                   \
                    stream_executor::cast_bits<Bytes, From>(b), sum);                              \
    }
SE_DP2A(__dp2a_lo, x, y, int, short2, char4)
SE_DP2A(__dp2a_hi, z, w, int, short2, char4)
SE_DP2A(__dp2a_lo, x, y, unsigned, ushort2, uchar4)
SE_DP2A(__dp2a_hi, z, w, unsigned, ushort2, uchar4)
#undef SE_DP2A

#define SE_LOAD(name)                                                                              \
    template <class Value> Value name(const Value* address) { return *address; }
#define SE_STORE(name)                                                                             \
    template <class Value> void name(Value* address, std::common_type_t<Value> value) {            \
        *address = value;                                                                          \
    }
SE_LOAD(__ldg)
SE_LOAD(__ldca)
SE_LOAD(__ldcg)
SE_LOAD(__ldcs)
SE_LOAD(__ldlu)
SE_STORE(__stwb)
SE_STORE(__stcg)
SE_STORE(__stcs)
SE_STORE(__stwt)
#undef SE_LOAD
#undef SE_STORE

// This one fetches again every time, so kernels poll with it.
template <class Value> static Value __ldcv(const Value* address) {
    stream_executor::stall();
    stream_executor::hold_optimizer();
    return *address;
}

#if !defined(__clang__)
#define __builtin_assume(condition) ((condition) ? void() : __builtin_unreachable())
#endif

// A cycle lasts a nanosecond.
inline long long clock64() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000LL + now.tv_nsec;
}
inline clock_t stream_executor_clock() { return clock64(); }
#define clock() stream_executor_clock()
