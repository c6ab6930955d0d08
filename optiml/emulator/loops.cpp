// Inner loops of numpy ufuncs for what numpy lacks: fused multiply-add, directed rounding, and atomics that
// return the old value. ufuncs.py wraps them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>

#if defined(__x86_64__) && defined(__GLIBC__)
#define WITH_FMA __attribute__((target_clones("fma", "default")))
#else
#define WITH_FMA
#endif

#define LOOP(name) extern "C" void name(char** arrays, const intptr_t* length, const intptr_t* strides, void* data)
#define AT(Type, which) (*reinterpret_cast<Type*>(arrays[which] + lane * strides[which]))

// `data` selects the rounding: to nearest, to zero, down or up.
#define ROUNDED(name, Type, arity, expression)                                                       \
    WITH_FMA static void name##_lanes(char** arrays, intptr_t length, const intptr_t* strides) {     \
        if (std::count(strides, strides + arity + 1, sizeof(Type)) == arity + 1) {  /* vectorised */ \
            Type** const rows = reinterpret_cast<Type**>(arrays);                                    \
            Type *as = rows[0], *bs = rows[1 % arity], *cs = rows[2 % arity], *results = rows[arity]; \
            for (intptr_t lane = 0; lane < length; ++lane) {                                         \
                [[maybe_unused]] Type a = as[lane], b = bs[lane], c = cs[lane];                      \
                results[lane] = expression;                                                          \
            }                                                                                        \
            return;                                                                                  \
        }                                                                                            \
        for (intptr_t lane = 0; lane < length; ++lane) {                                             \
            [[maybe_unused]] Type a = AT(Type, 0), b = AT(Type, 1 % arity), c = AT(Type, 2 % arity); \
            AT(Type, arity) = expression;                                                            \
        }                                                                                            \
    }                                                                                                \
    LOOP(name) {                                                                                     \
        static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};            \
        if (data) std::fesetround(modes[reinterpret_cast<intptr_t>(data)]);                          \
        name##_lanes(arrays, *length, strides);                                                      \
        if (data) std::fesetround(FE_TONEAREST);                                                     \
    }
#define ARITHMETIC(name, arity, expression) \
    ROUNDED(name##_f32, float, arity, expression) ROUNDED(name##_f64, double, arity, expression)

ARITHMETIC(add, 2, a + b)
ARITHMETIC(sub, 2, a - b)
ARITHMETIC(mul, 2, a * b)
ARITHMETIC(div, 2, a / b)
ARITHMETIC(rcp, 1, 1 / a)
ARITHMETIC(sqrt, 1, std::sqrt(a))
ARITHMETIC(fma, 3, std::fma(a, b, c))

// (pointer, b, c) -> old, lane after lane.
#define ATOMIC(name, Type, expression)                                                   \
    LOOP(atom_##name) {                                                                  \
        for (intptr_t lane = 0; lane < *length; ++lane) {                                \
            [[maybe_unused]] Type old = *AT(Type*, 0), b = AT(Type, 1), c = AT(Type, 2); \
            *AT(Type*, 0) = expression;                                                  \
            AT(Type, 3) = old;                                                           \
        }                                                                                \
    }
#define INTEGER_ATOMIC(name, expression)     \
    ATOMIC(name##_u32, uint32_t, expression) \
    ATOMIC(name##_u64, uint64_t, expression)
#define SIGNED_ATOMIC(name, expression)     \
    ATOMIC(name##_s32, int32_t, expression) \
    ATOMIC(name##_s64, int64_t, expression)

static float flush(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x; }
static __half sum(__half a, __half b) { return __float2half(__half2float(a) + __half2float(b)); }
static __nv_bfloat16 sum(__nv_bfloat16 a, __nv_bfloat16 b) {
    return __float2bfloat16(__bfloat162float(a) + __bfloat162float(b));
}

INTEGER_ATOMIC(add, old + b)
INTEGER_ATOMIC(and, old & b)
INTEGER_ATOMIC(or, old | b)
INTEGER_ATOMIC(xor, old ^ b)
INTEGER_ATOMIC(exch, b)
INTEGER_ATOMIC(cas, old == b ? c : old)
INTEGER_ATOMIC(inc, old >= b ? 0 : old + 1)
INTEGER_ATOMIC(dec, old == 0 || old > b ? b : old - 1)
INTEGER_ATOMIC(min, std::min(old, b))
INTEGER_ATOMIC(max, std::max(old, b))
SIGNED_ATOMIC(min, std::min(old, b))
SIGNED_ATOMIC(max, std::max(old, b))
ATOMIC(cas_u16, uint16_t, old == b ? c : old)
ATOMIC(add_f32, float, old + b)
ATOMIC(add_ftz_f32, float, flush(flush(old) + flush(b)))
ATOMIC(add_f64, double, old + b)
ATOMIC(add_f16, __half, sum(old, b))
ATOMIC(add_bf16, __nv_bfloat16, sum(old, b))
