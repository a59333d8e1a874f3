// Lets C's math functions take 16-bit floats. NVRTC converts those to float, where C++ finds the
// call ambiguous.
#pragma once

struct __half;
struct __nv_bfloat16;

namespace stream_executor {

template <class Number>
constexpr bool is_small = std::is_same_v<Number, __half> || std::is_same_v<Number, __nv_bfloat16>;
template <class... Numbers> using IfAnySmall = std::enable_if_t<(is_small<Numbers> || ...), int>;
template <class Number> using Widened = std::conditional_t<is_small<Number>, float, Number>;

} // namespace stream_executor

// With a pack, they give way even to a template of the source's own. The first parameter keeps
// them from matching `&tanh<half>`, which names such a template.
#define SE_IN_FLOAT(name)                                                                          \
    template <int = 0, class... Numbers, stream_executor::IfAnySmall<Numbers...> = 0>              \
    auto name(Numbers... args)                                                                     \
        ->decltype(name(static_cast<stream_executor::Widened<Numbers>>(args)...)) {                \
        return name(static_cast<stream_executor::Widened<Numbers>>(args)...);                      \
    }
SE_IN_FLOAT(acos)
SE_IN_FLOAT(acosh)
SE_IN_FLOAT(asin)
SE_IN_FLOAT(asinh)
SE_IN_FLOAT(atan)
SE_IN_FLOAT(atan2)
SE_IN_FLOAT(atanh)
SE_IN_FLOAT(cbrt)
SE_IN_FLOAT(ceil)
SE_IN_FLOAT(copysign)
SE_IN_FLOAT(cos)
SE_IN_FLOAT(cosh)
SE_IN_FLOAT(cospi)
SE_IN_FLOAT(cyl_bessel_i0)
SE_IN_FLOAT(cyl_bessel_i1)
SE_IN_FLOAT(erf)
SE_IN_FLOAT(erfc)
SE_IN_FLOAT(erfcinv)
SE_IN_FLOAT(erfcx)
SE_IN_FLOAT(erfinv)
SE_IN_FLOAT(exp)
SE_IN_FLOAT(exp10)
SE_IN_FLOAT(exp2)
SE_IN_FLOAT(expm1)
SE_IN_FLOAT(fabs)
SE_IN_FLOAT(fdim)
SE_IN_FLOAT(floor)
SE_IN_FLOAT(fma)
SE_IN_FLOAT(fmax)
SE_IN_FLOAT(fmin)
SE_IN_FLOAT(fmod)
SE_IN_FLOAT(frexp)
SE_IN_FLOAT(hypot)
SE_IN_FLOAT(ilogb)
SE_IN_FLOAT(j0)
SE_IN_FLOAT(j1)
SE_IN_FLOAT(jn)
SE_IN_FLOAT(ldexp)
SE_IN_FLOAT(lgamma)
SE_IN_FLOAT(log)
SE_IN_FLOAT(log10)
SE_IN_FLOAT(log1p)
SE_IN_FLOAT(log2)
SE_IN_FLOAT(logb)
SE_IN_FLOAT(modf)
SE_IN_FLOAT(nearbyint)
SE_IN_FLOAT(nextafter)
SE_IN_FLOAT(normcdf)
SE_IN_FLOAT(normcdfinv)
SE_IN_FLOAT(pow)
SE_IN_FLOAT(rcbrt)
SE_IN_FLOAT(remainder)
SE_IN_FLOAT(rint)
SE_IN_FLOAT(round)
SE_IN_FLOAT(rsqrt)
SE_IN_FLOAT(scalbln)
SE_IN_FLOAT(scalbn)
SE_IN_FLOAT(sin)
SE_IN_FLOAT(sinh)
SE_IN_FLOAT(sinpi)
SE_IN_FLOAT(sqrt)
SE_IN_FLOAT(tan)
SE_IN_FLOAT(tanh)
SE_IN_FLOAT(tgamma)
SE_IN_FLOAT(trunc)
SE_IN_FLOAT(y0)
SE_IN_FLOAT(y1)
SE_IN_FLOAT(yn)
#undef SE_IN_FLOAT
