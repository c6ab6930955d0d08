#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

static __device__ __forceinline__ float ex2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

static __device__ __forceinline__ float rcp(float x) { float y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

// A warp prices eight bonds; a lane holds four periods of each.
static __device__ __noinline__ float slow_discount(float cf, float g, float p) { return cf / powf(g, p); }

static __device__ __forceinline__ float fold8(float (&a)[8], int lane) {  // lane gets the total of a[lane / 4]
#pragma unroll
    for (int h = 4; h; h >>= 1) {
        const bool up = lane & (4 * h);
#pragma unroll
        for (int i = 0; i < h; i++) a[i] = (up ? a[i + h] : a[i]) + __shfl_xor_sync(FULL, up ? a[i] : a[i + h], 4 * h);
    }
    float v = a[0] + __shfl_xor_sync(FULL, a[0], 2);
    return v + __shfl_xor_sync(FULL, v, 1);
}

template <bool VEC, bool ONE>
__global__ void __launch_bounds__(128, 6) price(const float *__restrict__ CF, const float *__restrict__ ZC, const float *__restrict__ SP,
        float *__restrict__ P, float *__restrict__ D, float *__restrict__ C, int NB, int NP, float yf) {
    const int lane = threadIdx.x & 31, b0 = (blockIdx.x * 4 + (threadIdx.x >> 5)) * 8;
    if (b0 >= NB) return;
    const int last = min(7, NB - 1 - b0);
    const float *base = CF + (size_t)b0 * NP;
    float V = 0.f, F = 0.f, S = 0.f;
    for (int k0 = 0; k0 < (ONE ? 1 : NP); k0 += 128) {
        float cf[8][4], sp[8], z[4], p[4], p2[4], zm = 0.f, sm = 0.f;
#pragma unroll
        for (int b = 0; b < 8; b++) {
            const float *r = base + (size_t)min(b, last) * NP + k0;
            if (VEC) {
                float4 v = make_float4(0, 0, 0, 0);
                if (k0 + 4 * lane < NP) v = __ldcs((const float4 *)r + lane);
                cf[b][0] = v.x; cf[b][1] = v.y; cf[b][2] = v.z; cf[b][3] = v.w;
            } else {
#pragma unroll
                for (int j = 0; j < 4; j++) cf[b][j] = k0 + lane + 32 * j < NP ? r[lane + 32 * j] : 0.f;
            }
        }
#pragma unroll
        for (int b = 0; b < 8; b++) { sp[b] = SP[b0 + min(b, last)]; sm = fmaxf(sm, fabsf(sp[b])); }
#pragma unroll
        for (int j = 0; j < 4; j++) {
            int k = min(k0 + (VEC ? 4 * lane + j : lane + 32 * j), NP - 1);
            z[j] = ZC[k]; zm = fmaxf(zm, fabsf(z[j]));
            p[j] = k + 1; p2[j] = fmaf(p[j], p[j], p[j]);
        }
        float a0[8], a1[8], a2[8];
        if (__all_sync(FULL, (zm + sm) * fabsf(yf) < 0.07f)) {
#pragma unroll
            for (int b = 0; b < 8; b++) {
                a0[b] = a1[b] = a2[b] = -0.f;
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    constexpr float L = 1.4426950408889634f;
                    float g = fmaf(z[j] + sp[b], yf, 1.f), x = g - 1.f;
                    float q = fmaf(x, L / 6, -L / 5);  // -log2(1 + x) / x
                    q = fmaf(q, x, L / 4); q = fmaf(q, x, -L / 3); q = fmaf(q, x, L / 2); q = fmaf(q, x, -L);
                    float d = cf[b][j] * ex2(q * (x * p[j])), ig = rcp(g);
                    a0[b] += d; d *= ig;
                    a1[b] = fmaf(d, p[j], a1[b]);
                    a2[b] = fmaf(d * ig, p2[j], a2[b]);
                }
            }
            V += fold8(a0, lane); F += fold8(a1, lane); S += fold8(a2, lane);
        } else {
            const int b = min(lane >> 2, last), k1 = min(NP, k0 + 128);
            const float s = SP[b0 + b];
            float u0 = 0.f, u1 = 0.f, u2 = 0.f;
#pragma unroll 1
            for (int k = k0 + (lane & 3); k < k1; k += 4) {
                float g = fmaf(ZC[k] + s, yf, 1.f), n = k + 1, d = slow_discount(base[(size_t)b * NP + k], g, n), ig = rcp(g);
                u0 += d; u1 += d * ig * n; u2 += d * ig * ig * fmaf(n, n, n);
            }
#pragma unroll
            for (int m = 1; m < 4; m <<= 1) {
                u0 += __shfl_xor_sync(FULL, u0, m); u1 += __shfl_xor_sync(FULL, u1, m); u2 += __shfl_xor_sync(FULL, u2, m);
            }
            V += u0; F += u1; S += u2;
        }
    }
    const int which = lane & 3;
    const float q = (which == 1 ? F * yf : S * yf * yf) / V;
    if (which < 3 && (lane >> 2) <= last) (which == 0 ? P : which == 1 ? D : C)[b0 + (lane >> 2)] = which ? q : V;
}

extern "C" void solve(const float *CashFlows, const float *ZeroCurve, const float *Spread, float *Price, float *Duration,
                      float *Convexity, int NumBonds, int NumPeriods, float YearFraction) {
    bool vec = NumPeriods % 4 == 0 && (uintptr_t)CashFlows % 16 == 0;
    auto k = !vec ? price<false, false> : NumPeriods <= 128 ? price<true, true> : price<true, false>;
    k<<<(NumBonds + 31) / 32, 128>>>(CashFlows, ZeroCurve, Spread, Price, Duration, Convexity, NumBonds, NumPeriods, YearFraction);
}
