// Turns float code into double code. The source is widened, not the PTX, where expf is a float32 bit trick.
// Literals keep their values, and half-precision data stays as it is.
#include <cuda_runtime.h>

#define float double
#define float2 double2
#define float3 double3
#define float4 double4
#define make_float2 make_double2
#define make_float3 make_double3
#define make_float4 make_double4

#define sqrtf(x) sqrt(double(x))
#define rsqrtf(x) rsqrt(double(x))
#define cbrtf(x) cbrt(double(x))
#define expf(x) exp(double(x))
#define exp2f(x) exp2(double(x))
#define exp10f(x) exp10(double(x))
#define expm1f(x) expm1(double(x))
#define logf(x) log(double(x))
#define log2f(x) log2(double(x))
#define log10f(x) log10(double(x))
#define log1pf(x) log1p(double(x))
#define sinf(x) sin(double(x))
#define cosf(x) cos(double(x))
#define tanf(x) tan(double(x))
#define sinpif(x) sinpi(double(x))
#define cospif(x) cospi(double(x))
#define asinf(x) asin(double(x))
#define acosf(x) acos(double(x))
#define atanf(x) atan(double(x))
#define sinhf(x) sinh(double(x))
#define coshf(x) cosh(double(x))
#define tanhf(x) tanh(double(x))
#define asinhf(x) asinh(double(x))
#define acoshf(x) acosh(double(x))
#define atanhf(x) atanh(double(x))
#define erff(x) erf(double(x))
#define erfcf(x) erfc(double(x))
#define erfinvf(x) erfinv(double(x))
#define normcdff(x) normcdf(double(x))
#define lgammaf(x) lgamma(double(x))
#define tgammaf(x) tgamma(double(x))
#define fabsf(x) fabs(double(x))
#define floorf(x) floor(double(x))
#define ceilf(x) ceil(double(x))
#define roundf(x) round(double(x))
#define rintf(x) rint(double(x))
#define truncf(x) trunc(double(x))
#define fmaxf(x, y) fmax(double(x), double(y))
#define fminf(x, y) fmin(double(x), double(y))
#define powf(x, y) pow(double(x), double(y))
#define atan2f(x, y) atan2(double(x), double(y))
#define hypotf(x, y) hypot(double(x), double(y))
#define fmodf(x, y) fmod(double(x), double(y))
#define copysignf(x, y) copysign(double(x), double(y))
#define __expf(x) exp(double(x))
#define __exp10f(x) exp10(double(x))
#define __logf(x) log(double(x))
#define __log2f(x) log2(double(x))
#define __log10f(x) log10(double(x))
#define __sinf(x) sin(double(x))
#define __cosf(x) cos(double(x))
#define __tanf(x) tan(double(x))
#define __powf(x, y) pow(double(x), double(y))
#define fmaf(x, y, z) fma(double(x), double(y), double(z))
#define __fmaf_rn fmaf
#define __fdividef(x, y) (double(x) / (y))
#define __frcp_rn(x) (1.0 / (x))
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
#define sincosf sincos
#define __sincosf sincos
#define sincospif sincospi
#define __half2float(x) double(__half2float(x))
#define __bfloat162float(x) double(__bfloat162float(x))
