#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

// A warp per sample. The mean is summed in the original's order, so constant samples behave alike.
static __device__ __forceinline__ float wsum(float v) {
#pragma unroll
    for (int s = 16; s; s >>= 1) v += __shfl_xor_sync(FULL, v, s);
    return v;
}
static __device__ __forceinline__ void moments(float d, float &m2, float &m3, float &m4) {
    const float q = d * d;
    m2 += q; m3 = fmaf(q, d, m3); m4 = fmaf(q, q, m4);
}
static __device__ __forceinline__ void report(float m2, float m3, float m4, int n, size_t row, float *sk, float *ku, float *jb) {
    m2 = wsum(m2); m3 = wsum(m3); m4 = wsum(m4);
    if (threadIdx.x & 31) return;
    m2 /= n; m3 /= n; m4 /= n;
    const float s = m2 > 0.f ? m3 / (m2 * sqrtf(m2)) : 0.f, k = m2 > 0.f ? m4 / (m2 * m2) - 3.f : 0.f;
    sk[row] = s; ku[row] = k; jb[row] = n / 6.f * (s * s + k * k / 4.f);
}

template <int NV>
__global__ void __launch_bounds__(128) in_regs(const float *__restrict__ obs, float *sk, float *ku, float *jb, int samples, int n) {
    const int lane = threadIdx.x & 31, nq = n >> 2;
    const size_t row = (size_t)blockIdx.x * 4 + (threadIdx.x >> 5);
    if (row >= (size_t)samples) return;
    const float4 *p = (const float4 *)(obs + row * n) + lane;
    float4 v[NV];
#pragma unroll
    for (int j = 0; j < NV; j++) v[j] = 32 * j + lane < nq ? __ldcs(p + 32 * j) : make_float4(0, 0, 0, 0);
    float4 a[2] = {v[0], v[1]};
#pragma unroll
    for (int j = 2; j < NV; j++) { a[j & 1].x += v[j].x; a[j & 1].y += v[j].y; a[j & 1].z += v[j].z; a[j & 1].w += v[j].w; }
    const float x = a[0].x + a[1].x, y = a[0].y + a[1].y, z = a[0].z + a[1].z, w = a[0].w + a[1].w;
    const bool h16 = lane & 16, h8 = lane & 8;
    const float e = (h16 ? z : x) + __shfl_xor_sync(FULL, h16 ? x : z, 16), f = (h16 ? w : y) + __shfl_xor_sync(FULL, h16 ? y : w, 16);
    float t = (h8 ? f : e) + __shfl_xor_sync(FULL, h8 ? e : f, 8);
    t += __shfl_xor_sync(FULL, t, 4); t += __shfl_xor_sync(FULL, t, 2); t += __shfl_xor_sync(FULL, t, 1);
    t += __shfl_xor_sync(FULL, t, 16); t += __shfl_xor_sync(FULL, t, 8);
    const float mean = t / n;
    float m2 = 0.f, m3 = 0.f, m4 = 0.f;
#pragma unroll
    for (int j = 0; j < NV; j++)
        if (32 * j + lane < nq) {
            moments(v[j].x - mean, m2, m3, m4); moments(v[j].y - mean, m2, m3, m4);
            moments(v[j].z - mean, m2, m3, m4); moments(v[j].w - mean, m2, m3, m4);
        }
    report(m2, m3, m4, n, row, sk, ku, jb);
}

__global__ void __launch_bounds__(128) generic(const float *__restrict__ obs, float *sk, float *ku, float *jb, int samples, int n) {
    const int lane = threadIdx.x & 31;
    const size_t row = (size_t)blockIdx.x * 4 + (threadIdx.x >> 5);
    if (row >= (size_t)samples) return;
    const float *p = obs + row * n;
    float a[8] = {}, b[8] = {}, c[8] = {}, d[8] = {};
    auto tree = [](const float (&s)[8]) { return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7])); };
    for (long long i = lane; i < n; i += 256)
#pragma unroll
        for (int j = 0; j < 8; j++) a[j] += i + 32 * j < n ? p[i + 32 * j] : 0.f;
    const float mean = wsum(tree(a)) / n;
    for (long long i = lane; i < n; i += 256)
#pragma unroll
        for (int j = 0; j < 8; j++) moments(i + 32 * j < n ? p[i + 32 * j] - mean : 0.f, b[j], c[j], d[j]);
    report(tree(b), tree(c), tree(d), n, row, sk, ku, jb);
}

extern "C" void solve(const float *obs, float *skewness, float *kurtosis, float *jarque_bera, int samples, int n) {
    bool vec = n % 4 == 0 && n <= 2048 && (uintptr_t)obs % 16 == 0;
    auto k = !vec ? generic : n <= 256 ? in_regs<2> : n <= 1024 ? in_regs<8> : in_regs<16>;
    k<<<(samples + 3) / 4, 128>>>(obs, skewness, kurtosis, jarque_bera, samples, n);
}
