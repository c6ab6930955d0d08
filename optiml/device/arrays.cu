// Filling and comparing buffers where they live. nvcc builds this file for the GPU and the host compiler
// builds it for the emulator, so both devices draw and judge values by the same code.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

// The order of these lists is repeated in arrays.py.
enum Type { BOOL, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64 };
enum Shape { NORMAL, FOLDED, INTEGERS, SPARSE, WIDE, RISING, BITS, POISON };
enum Spread { FEW, SCATTERED, EVER_MORE, EVER_FEWER, STRIPES, ALL, LEADING };

// `count` numbers of one type: `width` adjacent ones in every `stride` bytes.
struct View {
    char* base;
    int64_t count, stride, width, size, type;
};

struct Tally {
    unsigned long long count, first;
};

#ifdef __CUDACC__
#define BOTH __host__ __device__ inline
#define EACH [=] __device__
__device__ Tally tally;

template <class Body>
__global__ void each_kernel(int64_t count, Body body) {
    for (int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x; i < count; i += int64_t(gridDim.x) * blockDim.x)
        body(i);
}

template <class Body>
int each(int64_t count, Body body) {
    if (count > 0) each_kernel<<<unsigned(count < (1 << 22) ? (count + 255) / 256 : 1 << 14), 256>>>(count, body);
    return cudaGetLastError();
}

__device__ void flag(unsigned long long index) {
    atomicAdd(&tally.count, 1ull);
    if (index < tally.first) atomicMin(&tally.first, index);
}

template <class Body>
int count_flagged(int64_t count, Tally* result, Body body) {
    *result = {0, ~0ull};
    cudaMemcpyToSymbolAsync(tally, result, sizeof(Tally));
    int error = each(count, body);
    return error ? error : cudaMemcpyFromSymbol(result, tally, sizeof(Tally));
}

extern "C" int allocate(void** address, size_t bytes) {
    cudaMalloc(address, bytes);
    return cudaGetLastError();
}
extern "C" int release(void* address) { return cudaFree(address); }
extern "C" int copy(void* to, const void* from, size_t bytes) { return cudaMemcpy(to, from, bytes, cudaMemcpyDefault); }
extern "C" int set(void* to, int byte, size_t bytes) { return cudaMemset(to, byte, bytes); }
#else
#define BOTH inline
#define EACH [=]
using std::isfinite, std::isinf, std::isnan;
static Tally tally;

template <class Body>
int each(int64_t count, Body body) {
    for (int64_t i = 0; i < count; i++) body(i);
    return 0;
}

static void flag(unsigned long long index) {
    if (tally.count++ == 0) tally.first = index;
}

template <class Body>
int count_flagged(int64_t count, Tally* result, Body body) {
    tally = {0, ~0ull};
    each(count, body);
    *result = tally;
    return 0;
}

extern "C" int allocate(void** address, size_t bytes) {
    return posix_memalign(address, 256, bytes) ? cudaErrorMemoryAllocation : 0;
}
extern "C" int release(void* address) { return free(address), 0; }
extern "C" int copy(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), 0; }
extern "C" int set(void* to, int byte, size_t bytes) { return memset(to, byte, bytes), 0; }
#endif

BOTH char* at(const View& v, int64_t i) {
    return v.base + (v.width == 1 ? i * v.stride : i / v.width * v.stride + i % v.width * v.size);
}

BOTH uint64_t bits(const View& v, int64_t i) {
    char* p = at(v, i);
    return v.size == 4 ? *(uint32_t*)p : v.size == 2 ? *(uint16_t*)p : v.size == 1 ? *(uint8_t*)p : *(uint64_t*)p;
}

BOTH void put_bits(const View& v, int64_t i, uint64_t value) {
    char* p = at(v, i);
    if (v.size == 4) *(uint32_t*)p = value;
    else if (v.size == 2) *(uint16_t*)p = value;
    else if (v.size == 1) *(uint8_t*)p = value;
    else *(uint64_t*)p = value;
}

BOTH double get(const View& v, int64_t i) {
    char* p = at(v, i);
    switch (v.type) {
        case F32: return *(float*)p;
        case F64: return *(double*)p;
        case F16: return __half2float(*(__half*)p);
        case BF16: return __bfloat162float(*(__nv_bfloat16*)p);
        case I8: return *(int8_t*)p;
        case I16: return *(int16_t*)p;
        case I32: return *(int32_t*)p;
        case I64: return *(int64_t*)p;
        default: return bits(v, i);
    }
}

BOTH void put(const View& v, int64_t i, double value) {
    char* p = at(v, i);
    switch (v.type) {
        case F32: *(float*)p = value; break;
        case F64: *(double*)p = value; break;
        case F16: *(__half*)p = __float2half(value); break;
        case BF16: *(__nv_bfloat16*)p = __float2bfloat16(value); break;
        default: put_bits(v, i, int64_t(floor(value)));
    }
}

// SplitMix64's finaliser.
BOTH uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

BOTH double unit(uint64_t random) { return ((random >> 12) + 0.5) * 0x1p-52; }

BOTH double gaussian(uint64_t random) {
    // The last term fills the low bits of a double.
    return sqrtf(-2 * logf(unit(random))) * cosf(6.2831853f * float(unit(mix(random)))) + (random & 0xffff) * 0x1p-46;
}

// Each value is offset + scale * (a draw from the shape).
extern "C" int fill(View v, int shape, double offset, double scale, uint64_t seed) {
    return each(v.count, EACH(int64_t i) {
        uint64_t random = mix(mix(seed + 1) + (i + 1) * 0x9e3779b97f4a7c15ull), choice = mix(random + 1);
        double draw;
        switch (shape) {
            case BITS: return put_bits(v, i, v.type == BOOL ? random & 1 : random);
            case POISON: return put_bits(v, i, v.type >= F16 ? ~0ull : 0xa5a5a5a5a5a5a5a5ull);
            case INTEGERS: return put(v, i, offset + floor(scale * unit(random)));
            case RISING: draw = (i + unit(random)) / v.count; break;
            case FOLDED: draw = fabs(gaussian(random)); break;
            case SPARSE: draw = choice % 8 ? 0 : v.type >= F16 ? gaussian(random) : unit(random); break;
            case WIDE: return put(v, i, gaussian(random) * exp2(floor(scale * (2 * unit(choice) - 1))));
            default: draw = gaussian(random);
        }
        put(v, i, offset + scale * draw);
    });
}

// Which of a table's values goes to place `i` of `count`, or -1.
BOTH int64_t planted_at(int64_t i, int64_t count, int spread, uint64_t seed) {
    uint64_t random = mix(seed + (i + 1) * 0x9e3779b97f4a7c15ull);
    if (spread == ALL || spread == LEADING) return spread == ALL || i < count - 1 ? mix(random) >> 1 : -1;
    if (spread == SCATTERED) return random % 16 ? -1 : mix(random) >> 1;
    if (spread == STRIPES) return i % 2048 < 128 ? mix(random) >> 1 : -1;  // all go to the same few threads
    if (spread == FEW) {
        if (i == 0) return 1;  // where masked lanes often point
        for (int which = 0; which < 6; which++)
            if (i == count - 1 - int64_t(mix(seed + which) % (count - count / 4))) return which;
        return -1;
    }
    // So that some rows have none, some one, some begin with a long run, and some hold nothing else.
    double along = (spread == EVER_MORE ? i + 1.0 : double(count - i)) / count;
    double share = along > 0.94 ? 1 : along < 0.25 ? 0 : 1 / (1 + exp2(15 - 21 * along));
    int run_bits = 2 * (mix(seed + i / 64) % 4);
    return unit(mix(~seed + (i >> run_bits << run_bits))) < share ? mix(random) >> 1 : -1;
}

// Replaces some values by those of `table`. If `vary`, each is scaled by a factor in [1, 2) of its own.
extern "C" int plant(View v, View table, int spread, int vary, uint64_t seed) {
    return each(v.count, EACH(int64_t i) {
        int64_t which = planted_at(i, v.count, spread, mix(seed + 2));
        if (which >= 0) put(v, i, get(table, which % table.count) * (vary ? 1 + 0.99 * unit(mix(seed + i)) : 1));
    });
}

extern "C" int convert(View to, View from, double scale) {
    return each(to.count, EACH(int64_t i) { put(to, i, scale * get(from, i)); });
}

// Moves values by one unit in bit `bit`. Equal values move alike, so ties stay ties.
extern "C" int nudge(View v, int bit, uint64_t seed) {
    return each(v.count, EACH(int64_t i) {
        double value = get(v, i);
        uint64_t old = bits(v, i);
        if (value == 0 || !isfinite(value)) return;
        put_bits(v, i, mix(old + mix(seed + 1)) & 1 ? old + (1ull << bit) : old - (1ull << bit));
        if (!isfinite(get(v, i))) put_bits(v, i, old);
    });
}

// Spreads the samples evenly over the buffer, with a jitter so that they do not all fall in one column.
extern "C" int sample(View to, View from) {
    return each(to.count, EACH(int64_t i) {
        int64_t begin = i * from.count / to.count, end = (i + 1) * from.count / to.count;
        put(to, i, get(from, begin + mix(i) % (end - begin)));
    });
}

// What `value` would be in the type of `v`, as far as overflow goes.
BOTH double in_range(const View& v, double value) {
    double limit = v.type == F16 ? 65520.0 : v.type == BF16 || v.type == F32 ? 0x1p128 : double(INFINITY);
    return fabs(value) >= limit ? value * double(INFINITY) : value;
}

// Noise is infinite where `a` is NaN or infinite and `b` is something else: there the original's result is unstable.
// Without `jumps`, a gap that is too wide for rounding does not count.
extern "C" int raise_noise(View noise, View a, View b, int jumps) {
    return each(noise.count, EACH(int64_t i) {
        double was = get(a, i), other = get(b, i), gap = fabs(was - other);
        if (!isfinite(was)) {
            if (isnan(was) ? !isnan(other) : in_range(a, other) != was) put(noise, i, double(INFINITY));
        } else if (isfinite(gap) && gap > get(noise, i) && (jumps || 20 * gap < fmax(1.0, fabs(was)))) {
            put(noise, i, gap);
        }
    });
}

extern "C" int count_different(View a, View b, Tally* result) {
    return count_flagged(a.count, result, EACH(int64_t i) {
        if (bits(a, i) != bits(b, i)) flag(i);
    });
}

// Counts the values that the call wrote and that are not a number.
extern "C" int count_new_nans(View after, View before, Tally* result) {
    return count_flagged(after.count, result, EACH(int64_t i) {
        if (isnan(get(after, i)) && bits(after, i) != bits(before, i)) flag(i);
    });
}

struct Bounds {
    const double* by_binade;  // the absolute allowance for a true value in [2^(b-161), 2^(b-160))
    double relative, noise_factor;
    int64_t exact;
    int64_t poisoned;                         // what the original left alone must stay as it was
    int64_t overflows;                        // the inputs are so large that even the truth may have overflowed
    int64_t partial_original, partial_actual;  // that run did only a part of its work
};

BOTH bool is_wrong(const View& actual, const View& original, const View& initial, const View& truth, const View& noise,
                   const Bounds& bounds, int64_t i) {
    if (bits(actual, i) == bits(original, i)) return false;
    bool untouched = bits(original, i) == bits(initial, i);
    if (bounds.partial_original && untouched) return false;
    if (bounds.partial_actual && bits(actual, i) == bits(initial, i)) return false;
    if (bounds.poisoned && untouched) return true;
    double got = get(actual, i), was = get(original, i), wanted = get(truth, i);
    if (isnan(was) && isnan(got)) return false;
    if (bounds.exact) return true;
    double spread = noise.base ? get(noise, i) : 0;
    if (isinf(spread)) return false;
    if (isnan(was)) return !bounds.overflows;
    if (bounds.overflows && !isfinite(got)) {
        // The order of a sum decides which infinity it meets first, and a result that is all error has overflowed too.
        if (isinf(was) || spread > 0.5 * fmax(fabs(was), fabs(wanted))) return false;
    }
    if (!isfinite(wanted)) wanted = was;
    if (isinf(was)) return true;
    // One rounding can decide between the largest half and infinity.
    if (actual.type == F16 && isinf(got)) got = copysign(65536.0, got);
    int binade = -1000;
    if (wanted != 0) frexp(wanted, &binade);
    binade = binade < -160 ? 0 : binade > 159 ? 319 : binade + 160;
    double allowed = bounds.by_binade[binade] + bounds.relative * fabs(wanted) + bounds.noise_factor * spread;
    // Two 64-bit integers can differ and still be the same double.
    return actual.type < F16 && allowed == 0 ? true : !(fabs(got - wanted) <= allowed);
}

extern "C" int count_wrong(View actual, View original, View initial, View truth, View noise, Bounds bounds,
                           Tally* result) {
    return count_flagged(actual.count, result, EACH(int64_t i) {
        if (is_wrong(actual, original, initial, truth, noise, bounds, i)) flag(i);
    });
}
