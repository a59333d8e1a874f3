// Built-in functions. Each thread applies them all to its own operands, and writes a row.

template <class Element, int Columns>
__device__ void write_row(Element* out, const Element (&row)[Columns]) {
    for (int column = 0; column < Columns; ++column) {
        out[threadIdx.x * Columns + column] = row[column];
    }
}

__global__ void integers(const unsigned* in, long long* out) {
    const unsigned a = in[threadIdx.x];
    const unsigned b = in[threadIdx.x + 1];
    const int x = static_cast<int>(a);
    const int y = static_cast<int>(b);
    const long long wide = static_cast<long long>(static_cast<unsigned long long>(a) << 32U | b);
    write_row<long long>(out, {__clz(x),
                               __clzll(wide),
                               __ffs(x),
                               __ffsll(wide),
                               __popc(a),
                               __popcll(wide),
                               __brev(a),
                               static_cast<long long>(__brevll(wide)),
                               __umulhi(a, b),
                               __mulhi(x, y),
                               __mul64hi(wide, wide),
                               static_cast<long long>(__umul64hi(wide, wide)),
                               __mul24(x, y),
                               __umul24(a, b),
                               __sad(x, y, 5),
                               __usad(a, b, 5),
                               __rhadd(x, y),
                               __uhadd(a, b),
                               __byte_perm(a, b, 0x7250),
                               __funnelshift_l(a, b, 41),
                               __funnelshift_rc(a, b, 41),
                               __dp4a(x, y, 9),
                               min(x, y),
                               max(a, b),
                               min(x, b),
                               max(wide, 7LL)});
}

template <class Float> __device__ void libm(const Float* in, Float* out) {
    const Float x = in[threadIdx.x];
    const Float unit = x / 8;
    Float sine = 0;
    Float cosine = 0;
    Float sine_pi = 0;
    Float cosine_pi = 0;
    sincos(x, &sine, &cosine);
    sincospi(x, &sine_pi, &cosine_pi);
    write_row<Float>(out, {sine,
                           cosine,
                           sine_pi,
                           cosine_pi,
                           sqrt(x),
                           rsqrt(x),
                           rcbrt(x),
                           exp(x),
                           exp10(x),
                           log(x),
                           pow(x, unit),
                           tanh(x),
                           atan2(x, unit - 1),
                           fma(x, x, unit),
                           floor(x),
                           erfc(x),
                           erfcinv(2 * unit),
                           erfinv(unit),
                           erfcx(x * x),
                           normcdf(x - 4),
                           normcdfinv(unit),
                           min(x, static_cast<Float>(NAN)),
                           max(x, 4 - x),
                           static_cast<Float>(isfinite(1 / (x - 2)))});
}

__global__ void single_math(const float* in, float* out) { libm(in, out); }
__global__ void double_math(const double* in, double* out) { libm(in, out); }

__global__ void fast_forms(const float* in, float* out) {
    const float x = in[threadIdx.x];
    float sine = 0;
    float cosine = 0;
    __sincosf(x, &sine, &cosine);
    write_row(out, {sine, cosine, __sinf(x), __cosf(x), __expf(x), __logf(x), __log2f(x),
                    __powf(x, 1.5F), __fdividef(3, x), __saturatef(x - 1), rsqrtf(x)});
}

__global__ void roundings(const float* in, long long* out) {
    const float x = in[threadIdx.x];
    const double third = static_cast<double>(x) / 3;
    write_row<long long>(
        out, {__float_as_int(x), __float_as_uint(__int_as_float(__float_as_int(x) ^ 1)),
              __double_as_longlong(__hiloint2double(__double2hiint(third), __double2loint(third))),
              __float2int_rn(x), __float2int_rz(x), __float2int_ru(x), __float2int_rd(x),
              __float2uint_rz(x), __float2ll_rn(x), __double2int_rd(third),
              __float_as_int(__fdiv_rd(x, 3)), __float_as_int(__fdiv_ru(x, 3)),
              __float_as_int(__double2float_rz(third)), __float_as_int(__fadd_ru(x, 1e-30F)),
              __float_as_int(__fadd_rn(__fmul_rn(x, x), -x))});
}

__global__ void cache_hints(const int4* in, int* out, long long* cycles) {
    const clock_t start = clock();
    const long long wide_start = clock64();
    __stwb(out, __ldg(in).x);
    __stcg(out + 1, __ldca(&in->y));
    __stcs(out + 2, __ldcg(&in->z) + __ldcs(&in->z));
    __stwt(out + 3, __ldlu(&in->w) + __ldcv(&in->w));
    cycles[0] = static_cast<unsigned>(clock() - start);
    cycles[1] = clock64() - wide_start;
}
