// Stands in for <stdint.h>, with the types that 64-bit Linux gives it.
#pragma once

// libcu++ declares the same names with `long long`, so beside it that is given instead.
#if !defined(SE_LONG)
#define SE_LONG long
#endif

#define SE_INTEGER(name, Type)                                                                     \
    using name = Type;                                                                             \
    namespace std {                                                                                \
    using ::name;                                                                                  \
    }
SE_INTEGER(int8_t, signed char)
SE_INTEGER(uint8_t, unsigned char)
SE_INTEGER(int16_t, short)
SE_INTEGER(uint16_t, unsigned short)
SE_INTEGER(int32_t, int)
SE_INTEGER(uint32_t, unsigned)
SE_INTEGER(int64_t, SE_LONG)
SE_INTEGER(uint64_t, unsigned SE_LONG)
SE_INTEGER(intptr_t, SE_LONG)
SE_INTEGER(uintptr_t, unsigned SE_LONG)
SE_INTEGER(intmax_t, SE_LONG)
SE_INTEGER(uintmax_t, unsigned SE_LONG)
#undef SE_INTEGER

#define INT8_MIN (-INT8_MAX - 1)
#define INT8_MAX 0x7f
#define UINT8_MAX 0xff
#define INT16_MIN (-INT16_MAX - 1)
#define INT16_MAX 0x7fff
#define UINT16_MAX 0xffff
#define INT32_MIN (-INT32_MAX - 1)
#define INT32_MAX 0x7fffffff
#define UINT32_MAX 0xffffffffU
#define INT64_MIN (-INT64_MAX - 1)
#define INT64_MAX 0x7fffffffffffffffL
#define UINT64_MAX 0xffffffffffffffffUL
#define SIZE_MAX UINT64_MAX
#define INT32_C(digits) digits
#define UINT32_C(digits) digits##U
#define INT64_C(digits) digits##L
#define UINT64_C(digits) digits##UL

using uint = unsigned;
using ulong = unsigned long;
using ushort = unsigned short;
