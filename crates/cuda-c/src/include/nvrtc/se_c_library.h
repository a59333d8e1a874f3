// Stands in for the C library's headers: NVRTC has their functions, but not in `std`.
#pragma once

namespace std {

using ::abs, ::labs, ::llabs, ::isfinite, ::isinf, ::isnan, ::signbit;
using ::clock_t, ::ptrdiff_t, ::size_t;
using ::free, ::malloc, ::memcpy, ::memset, ::printf;
using nullptr_t = decltype(nullptr);

#define SE_MATH(name) using ::name, ::name##f;
#define SE_MATH4(first, second, third, fourth)                                                     \
    SE_MATH(first) SE_MATH(second) SE_MATH(third) SE_MATH(fourth)
SE_MATH4(acos, acosh, asin, asinh)
SE_MATH4(atan, atan2, atanh, cbrt)
SE_MATH4(ceil, copysign, cos, cosh)
SE_MATH4(erf, erfc, exp, exp2)
SE_MATH4(expm1, fabs, fdim, floor)
SE_MATH4(fma, fmax, fmin, fmod)
SE_MATH4(frexp, hypot, ilogb, ldexp)
SE_MATH4(lgamma, llrint, llround, log)
SE_MATH4(log10, log1p, log2, logb)
SE_MATH4(lrint, lround, modf, nearbyint)
SE_MATH4(nextafter, pow, remainder, remquo)
SE_MATH4(rint, round, scalbn, sin)
SE_MATH4(sinh, sqrt, tan, tanh)
SE_MATH4(tgamma, trunc, scalbln, nan)
#undef SE_MATH4
#undef SE_MATH

} // namespace std
