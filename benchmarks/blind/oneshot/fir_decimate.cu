#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

static int sm_count() {
    static int n = 0;
    if (!n) { int d = 0; cudaGetDevice(&d); cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, d); }
    return n;
}

static __device__ __forceinline__ void cp16(void *s, const void *g, bool ok = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"((unsigned)__cvta_generic_to_shared(s)), "l"(g), "r"(ok ? 16 : 0) : "memory");
}
static __device__ __forceinline__ void cp_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> static __device__ __forceinline__ void cp_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }

// decim == 4: polyphase form with one level of fast FIR (3 products for 2 outputs x 2 taps).
constexpr int TILE = 2048, BUF = 132 * 17;

static __device__ __forceinline__ float4 sub4(float4 a, float4 b) { return make_float4(a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w); }
static __device__ __forceinline__ void mac(float (&acc)[8], const float4 (&w)[8], float4 g, int ii) {
#pragma unroll
    for (int m = 7; m >= 0; m--) acc[m] = fmaf(g.x, w[(m - ii) & 7].x, acc[m]);
#pragma unroll
    for (int m = 7; m >= 0; m--) acc[m] = fmaf(g.y, w[(m - ii) & 7].y, acc[m]);
#pragma unroll
    for (int m = 7; m >= 0; m--) acc[m] = fmaf(g.z, w[(m - ii) & 7].z, acc[m]);
#pragma unroll
    for (int m = 7; m >= 0; m--) acc[m] = fmaf(g.w, w[(m - ii) & 7].w, acc[m]);
}

__global__ void __launch_bounds__(128, 3) fir4(const float4 *__restrict__ x, const float *__restrict__ h, float *__restrict__ y,
        int n_out, int n_taps, int tpc, int tiles, int vec) {
    extern __shared__ float4 buf[];
    __shared__ float4 taps[32][3];
    const int tid = threadIdx.x, nb = (n_taps + 63) >> 6;
    auto fetch = [&](int tile, int slot) {
        const int ch = tile / tpc, q0 = (tile - ch * tpc) * TILE - 64;
        const float4 *row = x + (size_t)ch * n_out, *g = row + q0 + tid;
        float4 *s = buf + slot * BUF + tid + (tid >> 4);
        if (q0 >= 0 && q0 + TILE + 64 <= n_out) {
#pragma unroll
            for (int k = 0; k < 17; k++) if (k < 16 || tid < 64) cp16(s + 136 * k, g + 128 * k);
        } else {
#pragma unroll 1
            for (int k = 0; k < 17; k++) {
                bool ok = (unsigned)(q0 + tid + 128 * k) < (unsigned)n_out;
                if (k < 16 || tid < 64) cp16(s + 136 * k, ok ? g + 128 * k : row, ok);
            }
        }
        cp_commit();
    };
    fetch(blockIdx.x, 0);
    {
        const int i = tid >> 2, p = tid & 3, k = 8 * i + ((4 - p) & 3);
        const float g0 = k < n_taps ? h[k] : 0.f, g1 = k + 4 < n_taps ? h[k + 4] : 0.f;
        float *t = (float *)taps[i] + p;
        t[0] = g0 + g1; t[4] = g1; t[8] = g0;
    }
    int slot = 0;
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x, slot ^= 1) {
        cp_wait<0>();
        __syncthreads();
        if (tile + gridDim.x < tiles) fetch(tile + gridDim.x, slot ^ 1);
        const float4 *s = buf + slot * BUF + (tid + 4) * 17;
        float A[8] = {}, B[8] = {}, C[8] = {};
        float4 wa[8], wb[8], wc[8];
        // V[q] = (X[q].x, X[q-1].yzw); up is V[2n+1] and ex is X[2n].x
        float4 up = s[14];
        float ex = up.x;
        up.x = s[15].x;
        auto push = [&](int k, float4 a, float4 b) {  // a = X[2n-1], b = X[2n-2]
            const float4 mid = make_float4(ex, a.y, a.z, a.w), lo = make_float4(a.x, b.y, b.z, b.w);
            wa[k] = mid; wb[k] = sub4(lo, mid); wc[k] = sub4(up, mid);
            up = lo; ex = b.x;
        };
#pragma unroll
        for (int n = 7; n >= 1; n--) push(n, s[2 * n - 1], s[2 * n - 2]);
#pragma unroll 1
        for (int ib = 0; ib < nb; ib++) {
            s -= 17;
#pragma unroll
            for (int ii = 0; ii < 8; ii++) {
                push((8 - ii) & 7, s[15 - 2 * ii], s[14 - 2 * ii]);
                const float4 *t = taps[8 * ib + ii];
                mac(A, wa, t[0], ii); mac(B, wb, t[1], ii); mac(C, wc, t[2], ii);
            }
        }
        const int ch = tile / tpc, m0 = (tile - ch * tpc) * TILE + 16 * tid;
        float *o = y + (size_t)ch * n_out + m0;
        if (vec && m0 + 16 <= n_out) {
#pragma unroll
            for (int m = 0; m < 8; m += 2)
                ((float4 *)o)[m >> 1] = make_float4(A[m] + B[m], A[m] + C[m], A[m + 1] + B[m + 1], A[m + 1] + C[m + 1]);
        } else {
#pragma unroll
            for (int m = 0; m < 8; m++) {
                if (m0 + 2 * m < n_out) o[2 * m] = A[m] + B[m];
                if (m0 + 2 * m + 1 < n_out) o[2 * m + 1] = A[m] + C[m];
            }
        }
    }
}

__global__ void generic(const float *__restrict__ x, const float *__restrict__ h, float *__restrict__ y,
                        long long total, int n_in, int n_out, int n_taps, int decim) {
    long long g = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (g >= total) return;
    int n = (int)(g % n_out) * decim, len = min(n_taps, n + 1);
    const float *p = x + (size_t)(g / n_out) * n_in + n;
    float acc = 0.f;
#pragma unroll 8
    for (int k = 0; k < len; k++) acc = fmaf(h[k], p[-k], acc);
    y[g] = acc;
}

extern "C" void solve(const float *x, const float *h, float *y, int n_chan, int n_in, int n_taps, int decim) {
    int n_out = (n_in + decim - 1) / decim;
    if (decim == 4 && n_taps <= 256 && n_in % 4 == 0 && (uintptr_t)x % 16 == 0) {
        const int smem = 2 * BUF * 16, tpc = (n_out + TILE - 1) / TILE, tiles = tpc * n_chan;
        cudaFuncSetAttribute(fir4, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
        fir4<<<min(tiles, 3 * sm_count()), 128, smem>>>((const float4 *)x, h, y, n_out, n_taps, tpc, tiles,
                                                       n_out % 4 == 0 && (uintptr_t)y % 16 == 0);
    } else {
        long long total = (long long)n_chan * n_out;
        generic<<<(total + 255) / 256, 256>>>(x, h, y, total, n_in, n_out, n_taps, decim);
    }
}
