// Top k of each row in one streaming pass: every thread keeps its best four, the k-th best of 128 group maxima
// bounds the answer from below, and the few values above the bound are ranked. Radix select covers bad cases.
// What the original makes of a NaN depends on where it stands, so a row that has one is done as the original does it.
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>

constexpr int T = 512, CAP = 1024;

__device__ __noinline__ void select_plainly(const float* row, float* kept, int cols, int k) {
    for (int i = 0; i < k; i++) kept[i] = -INFINITY;
    for (int c = 0; c < cols; c++) {
        float v = row[c];
        if (v <= kept[k - 1]) continue;
        int i = k - 1;
        for (; i > 0 && kept[i - 1] < v; i--) kept[i] = kept[i - 1];
        kept[i] = v;
    }
}

template <bool VEC>
__global__ void __launch_bounds__(T, 2) select_rows(const float* __restrict__ x, float* __restrict__ best, int cols, int k) {
    __shared__ float tops[128], found[CAP], bound;
    __shared__ unsigned count, bins[256], chosen[2];
    const int tid = threadIdx.x, lane = tid & 31;
    const float* row = x + (size_t)blockIdx.x * cols;
    const float4* row4 = (const float4*)row;
    const int items = VEC ? cols / 4 : cols;
    float a = -INFINITY, b = a, c = a, d = a;
    bool has_nan = false;
    auto keep = [&](float v) {
        has_nan |= v != v;
        d = fmaxf(d, fminf(c, v));
        c = fmaxf(c, fminf(b, v));
        b = fmaxf(b, fminf(a, v));
        a = fmaxf(a, v);
    };
    auto keep4 = [&](float4 v) { keep(v.x), keep(v.y), keep(v.z), keep(v.w); };
    if (VEC) {
        int i = tid;
        if (i + 7 * T < items) {
            float4 v[8];
#pragma unroll
            for (int j = 0; j < 8; j++) v[j] = __ldcs(row4 + i + j * T);
            for (i += 8 * T; i + 7 * T < items; i += 8 * T) {
#pragma unroll
                for (int j = 0; j < 8; j++) {
                    keep4(v[j]);
                    v[j] = __ldcs(row4 + i + j * T);
                }
            }
#pragma unroll
            for (int j = 0; j < 8; j++) keep4(v[j]);
        }
        for (; i < items; i += T) keep4(row4[i]);
    } else {
#pragma unroll 8
        for (int i = tid; i < items; i += T) keep(row[i]);
    }

    float top = fmaxf(a, __shfl_xor_sync(~0u, a, 1));
    top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
    if (tid % 4 == 0) tops[tid / 4] = top;
    if (tid == 0) count = 0;
    if (__syncthreads_or(has_nan)) {
        if (tid == 0) select_plainly(row, best + (size_t)blockIdx.x * k, cols, k);
        return;
    }
    int ahead = 0;
#pragma unroll
    for (int j = 0; j < 32; j++) {
        int o = 4 * j + tid % 4;
        ahead += tops[o] > top || (tops[o] == top && o < tid / 4);
    }
    ahead += __shfl_xor_sync(~0u, ahead, 1);
    ahead += __shfl_xor_sync(~0u, ahead, 2);
    if (ahead == k - 1 && tid % 4 == 0) bound = top;
    __syncthreads();

    float floor = bound;  // at least k values reach it
    auto offer = [&](float v) {
        if (v > floor) {
            unsigned at = atomicAdd(&count, 1u);
            if (at < CAP) found[at] = v;
        }
    };
    bool more = d > floor;
    if (!more) offer(a), offer(b), offer(c);
    for (unsigned todo = __ballot_sync(~0u, more); todo; todo &= todo - 1)
        for (long long i = tid - lane + __ffs(todo) - 1 + lane * T; i < items; i += 32 * T) {
            if (VEC) {
                float4 v = row4[i];
                offer(v.x), offer(v.y), offer(v.z), offer(v.w);
            } else {
                offer(row[i]);
            }
        }
    __syncthreads();

    if (count > CAP) {
        unsigned prefix = 0, mask = 0, need = k;
        for (int shift = 24; shift >= 0; shift -= 8) {
            if (tid < 256) bins[tid] = 0;
            __syncthreads();
            for (int i = tid; i < cols; i += T) {
                float v = row[i];
                unsigned u = __float_as_uint(v);
                u ^= u >> 31 ? ~0u : 0x80000000u;
                if (v > floor && (u & mask) == prefix) atomicAdd(&bins[(u >> shift) & 255], 1u);
            }
            __syncthreads();
            if (tid == 0) {
                unsigned digit = 255, left = need;
                while (digit > 0 && bins[digit] < left) left -= bins[digit--];
                chosen[0] = digit, chosen[1] = left, count = 0;
            }
            __syncthreads();
            prefix |= chosen[0] << shift, mask |= 255u << shift, need = chosen[1];
        }
        floor = __uint_as_float(prefix >> 31 ? prefix ^ 0x80000000u : ~prefix);
        for (int i = tid; i < cols; i += T) offer(row[i]);
        __syncthreads();
    }

    const int n = count;
    float* out = best + (size_t)blockIdx.x * k;
    for (int first = 0; first < n; first += T / 4) {
        int i = first + tid / 4, rank = 0;
        float v = i < n ? found[i] : 0.0f;
        if (i < n)
            for (int j = tid % 4; j < n; j += 4) rank += found[j] > v || (found[j] == v && j < i);
        rank += __shfl_xor_sync(~0u, rank, 1);
        rank += __shfl_xor_sync(~0u, rank, 2);
        if (i < n && rank < k && tid % 4 == 0) out[rank] = v;
    }
    if (tid >= n && tid < k) out[tid] = floor;
}

extern "C" void solve(const float* x, float* best, int rows, int cols, int k) {
    if (rows <= 0 || k <= 0) return;
    if (cols % 4 == 0 && (uintptr_t)x % 16 == 0) select_rows<true><<<rows, T>>>(x, best, cols, k);
    else select_rows<false><<<rows, T>>>(x, best, cols, k);
}
