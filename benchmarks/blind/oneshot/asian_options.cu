#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

// Programmatic dependent launch.
static __device__ __forceinline__ void pdl_go() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
static __device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
template <class... P, class... A>
static void launch_pdl(void (*k)(P...), dim3 g, dim3 b, size_t smem, A... a) {
    cudaLaunchConfig_t c = {};
    cudaLaunchAttribute at;
    at.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    at.val.programmaticStreamSerializationAllowed = 1;
    c.gridDim = g; c.blockDim = b; c.dynamicSmemBytes = smem; c.attrs = &at; c.numAttrs = 1;
    cudaLaunchKernelEx(&c, k, P(a)...);
}

// The average of a path is an entire function of vol: expand it about the mid vol (Hermite series)
// once per path, and evaluate directly any path whose series has not converged to float rounding.
constexpr int PB = 40, NT = 320, NK = 16;

__global__ void zero_out(float *a, float *b, int n) {
    pdl_go();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] = b[i] = 0.f;
}

static __device__ __noinline__ float direct(const float *z, int nF, float v, float r, float dt) {
    float drift = (r - 0.5f * v * v) * dt, sd = v * sqrtf(dt), l = 0.f, a = 0.f;
    for (int f = 0; f < nF; f++) { l += drift + sd * z[f]; a += expf(l); }
    return a / nF;
}

__global__ void __launch_bounds__(NT, 2) asian(const float *__restrict__ S0, const float *__restrict__ K,
        const float *__restrict__ vol, const float *__restrict__ Z, float *call, float *put,
        int nO, int nP, int nF, float r, float T, float scale) {
    __shared__ __align__(16) float co[PB][NK];
    __shared__ int bad[PB];
    __shared__ float slo[NT / 32], shi[NT / 32];
    const int tid = threadIdx.x, sub = tid & 7, lp = tid >> 3;
    const int p0 = blockIdx.x * PB, np = min(PB, nP - p0);
    const float *z = Z + (size_t)(p0 + min(lp, np - 1)) * nF;
    const int per = (nF + 7) >> 3, fa = min(nF, sub * per), fb = min(nF, fa + per);
    float lo = vol[min(tid, nO - 1)], hi = vol[min(tid + NT, nO - 1)];
    float own = 0.f;
#pragma unroll 1
    for (int f = fa; f < fb; f += 8) {
        float q[8];
#pragma unroll
        for (int j = 0; j < 8; j++) q[j] = f + j < fb ? z[f + j] : 0.f;
#pragma unroll
        for (int j = 0; j < 8; j++) own += q[j];
    }
    { float a = fminf(lo, hi); hi = fmaxf(lo, hi); lo = a; }
    for (int o = tid + 2 * NT; o < nO; o += NT) { float v = vol[o]; lo = fminf(lo, v); hi = fmaxf(hi, v); }
#pragma unroll
    for (int s = 16; s; s >>= 1) { lo = fminf(lo, __shfl_xor_sync(FULL, lo, s)); hi = fmaxf(hi, __shfl_xor_sync(FULL, hi, s)); }
    if (!(tid & 31)) { slo[tid >> 5] = lo; shi[tid >> 5] = hi; }
#pragma unroll
    for (int s = 1; s < 8; s <<= 1) { float v = __shfl_up_sync(FULL, own, s, 8); if (sub >= s) own += v; }
    float W = __shfl_up_sync(FULL, own, 1, 8);
    if (!sub) W = 0.f;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < NT / 32; i++) { lo = fminf(lo, slo[i]); hi = fmaxf(hi, shi[i]); }
    const float vc = 0.5f * (lo + hi), h = fmaxf(0.5f * (hi - lo), 1e-6f), ih = 1.f / h;
    const float dt = T / nF, sq = sqrtf(dt), mu = r - 0.5f * vc * vc;
    float c[NK], tail = 0.f;
#pragma unroll
    for (int k = 0; k < NK; k++) c[k] = 0.f;
    for (int f = fa; f < fb; f++) {
        W += z[f];
        float t = (f + 1) * dt, w = W * sq, u = h * (w - vc * t), b = h * h * t;
        float h0 = expf(fmaf(vc, w, mu * t)), h1 = u * h0;
        c[0] += h0; c[1] += h1;
#pragma unroll
        for (int k = 2; k < NK + 2; k++) {
            float h2 = u * h1 - (b * (k - 1)) * h0;
            h0 = h1; h1 = h2;
            if (k < NK) c[k] += h2;
        }
        tail += fabsf(h0) * 4.7794773e-14f + fabsf(h1) * 2.8114573e-15f;  // 1/16!, 1/17!
        if (!(fabsf(u) + b < 4.f)) tail = INFINITY;
    }
    float inv = 1.f / nF;
    double fact = 1.0;
#pragma unroll
    for (int k = 0; k < NK; k++) {
#pragma unroll
        for (int s = 4; s; s >>= 1) c[k] += __shfl_xor_sync(FULL, c[k], s);
        if (k) fact *= k;
        if (!sub) co[lp][k] = k ? c[k] * (inv * (float)(1.0 / fact)) : c[0] / nF;
    }
#pragma unroll
    for (int s = 4; s; s >>= 1) tail += __shfl_xor_sync(FULL, tail, s);
    const int isbad = !(tail <= 6e-8f * c[0]);
    if (!sub) bad[lp] = isbad;
    const int anybad = __syncthreads_or(isbad);

    for (int o0 = tid; o0 < nO; o0 += 2 * NT) {
        const int o1 = min(o0 + NT, nO - 1);
        const float v0 = vol[o0], v1 = vol[o1], s0 = S0[o0], s1 = S0[o1], k0 = K[o0], k1 = K[o1];
        const float x0 = (v0 - vc) * ih, x1 = (v1 - vc) * ih;
        float c0 = 0, c1 = 0, q0 = 0, q1 = 0;
        auto series = [&](int p, float &a, float &b) {
            float e[NK];
#pragma unroll
            for (int k = 0; k < NK; k += 4) {
                float4 v = *(const float4 *)&co[p][k];
                e[k] = v.x; e[k + 1] = v.y; e[k + 2] = v.z; e[k + 3] = v.w;
            }
            a = b = e[NK - 1];
#pragma unroll
            for (int k = NK - 2; k >= 0; k--) { a = fmaf(a, x0, e[k]); b = fmaf(b, x1, e[k]); }
        };
        auto pay = [&](float a, float b) {
            a = fmaf(a, s0, -k0); b = fmaf(b, s1, -k1);
            c0 += fmaxf(a, 0.f); q0 += fmaxf(-a, 0.f); c1 += fmaxf(b, 0.f); q1 += fmaxf(-b, 0.f);
        };
        if (!anybad) {
#pragma unroll 4
            for (int p = 0; p < np; p++) { float a, b; series(p, a, b); pay(a, b); }
        } else {
            for (int p = 0; p < np; p++) {
                float a, b;
                if (bad[p]) {
                    const float *zp = Z + (size_t)(p0 + p) * nF;
                    a = direct(zp, nF, v0, r, dt); b = direct(zp, nF, v1, r, dt);
                } else series(p, a, b);
                pay(a, b);
            }
        }
        pdl_wait();
        atomicAdd(call + o0, c0 * scale); atomicAdd(put + o0, q0 * scale);
        if (o0 + NT < nO) { atomicAdd(call + o1, c1 * scale); atomicAdd(put + o1, q1 * scale); }
    }
}

extern "C" void solve(const float *S0, const float *K, const float *vol, const float *Z, float *call, float *put,
                      int nOptions, int nPaths, int nFixings, float r, float T) {
    zero_out<<<(nOptions + 255) / 256, 256>>>(call, put, nOptions);
    launch_pdl(asian, (nPaths + PB - 1) / PB, NT, 0, S0, K, vol, Z, call, put, nOptions, nPaths, nFixings, r, T,
               (float)(exp(-(double)r * T) / nPaths));
}
