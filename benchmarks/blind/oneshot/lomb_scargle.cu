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

// The sums Y = sum y e^{iwt} and Z = sum e^{2iwt} come from a Gaussian-gridded non-uniform FFT
// (65536 = 256 x 256 cells for 32768 frequencies, truncation below float rounding). Their derivatives
// in w move each to the float-rounded w. Ill-conditioned frequencies are summed directly.
#define TWOPI 6.28318530718f
#define TINY 1e-4f
constexpr float S2 = 1.8f;                     // variance of the Gaussian, in cells^2
constexpr double MAGIC = 6755399441055744.0;   // 1.5 * 2^52
__device__ float4 g_mid[2][256][256];

static __device__ __forceinline__ float4 cmul(float4 a, float2 w) {
    return make_float4(a.x * w.x - a.y * w.y, a.x * w.y + a.y * w.x, a.z * w.x - a.w * w.y, a.z * w.y + a.w * w.x);
}
// Two 256-point transforms (positive exponent); the thread gets bin out_bin().
static __device__ __forceinline__ int out_bin() { return (threadIdx.x >> 5) + 8 * (__brev(threadIdx.x & 31) >> 27); }
static __device__ __forceinline__ float4 fft256(const float4 *in, const float2 *tw) {
    const int l = threadIdx.x & 31, w = threadIdx.x >> 5;
    float4 a = in[l];
#pragma unroll
    for (int j = 1; j < 8; j++) {
        const float4 b = in[32 * j + l];
        const float2 t = tw[(32 * j * w) & 255];
        a.x = fmaf(b.x, t.x, fmaf(-b.y, t.y, a.x)); a.y = fmaf(b.x, t.y, fmaf(b.y, t.x, a.y));
        a.z = fmaf(b.z, t.x, fmaf(-b.w, t.y, a.z)); a.w = fmaf(b.z, t.y, fmaf(b.w, t.x, a.w));
    }
    a = cmul(a, tw[l * w]);
#pragma unroll
    for (int h = 16; h; h >>= 1) {
        const float s = l & h ? -1.f : 1.f;
        a.x = fmaf(s, a.x, __shfl_xor_sync(FULL, a.x, h)); a.y = fmaf(s, a.y, __shfl_xor_sync(FULL, a.y, h));
        a.z = fmaf(s, a.z, __shfl_xor_sync(FULL, a.z, h)); a.w = fmaf(s, a.w, __shfl_xor_sync(FULL, a.w, h));
        if (h > 1) a = cmul(a, tw[l & h ? (l & (h - 1)) * (128 / h) : 0]);
    }
    return a;
}
static __device__ __forceinline__ float2 turn(float half_turns) { float s, c; sincospif(half_turns, &s, &c); return make_float2(c, s); }

__global__ void __launch_bounds__(256, 4) spread(const float *__restrict__ t, const float *__restrict__ mag, int nobs, double cells, double turns) {
    __shared__ float4 acc[4][257];
    __shared__ float2 tw[256];
    __shared__ unsigned short list[4096];
    __shared__ int count;
    pdl_go();
    const int tid = threadIdx.x, n2 = blockIdx.x, which = blockIdx.y;
    if (which) { cells *= 2; turns *= 2; }
#pragma unroll
    for (int c = 0; c < 4; c++) acc[c][tid] = make_float4(0, 0, 0, 0);
    for (int base = 0; base < nobs; base += 4096) {
        float tv[16];
#pragma unroll
        for (int j = 0; j < 16; j++) tv[j] = t[min(base + 256 * j + tid, nobs - 1)];
        if (!tid) count = 0;
        if (!base) tw[tid] = turn(tid * (1.f / 128));
        __syncthreads();
        unsigned hits = 0;
#pragma unroll
        for (int j = 0; j < 16; j++) {
            const unsigned n0 = __double2loint(__fma_rd((double)tv[j], cells, MAGIC));
            if (((n2 + 7 - n0) & 255) < 16 && base + 256 * j + tid < nobs) hits |= 1u << j;
        }
        if (hits) {
            int at = atomicAdd(&count, __popc(hits));
            for (; hits; hits &= hits - 1) list[at++] = 256 * (__ffs(hits) - 1) + tid;
        }
        __syncthreads();
        const int n = count;
        for (int q = tid; q < n; q += 256) {
            const int i = base + list[q];
            const float ti = t[i], y = which ? 1.f : mag[i];
            const double td = ti, fl = __fma_rd(td, cells, MAGIC);
            const unsigned n0 = __double2loint(fl);
            const int off = (int)((n2 + 7 - n0) & 255) - 7;
            const float d = (float)(off - fma(td, cells, MAGIC - fl));
            const double ph = td * turns;
            const float2 e = turn((float)(2.0 * (ph - rint(ph))));
            const float a = y * expf(d * d * (-0.5f / S2));
            float *cell = (float *)&acc[(tid >> 2) & 3][((n0 + off) >> 8) & 255];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const int c = (j + tid) & 3;
                atomicAdd(cell + c, a * (c & 1 ? e.y : e.x) * (c & 2 ? ti : 1.f));
            }
        }
        __syncthreads();
    }
    float4 s = acc[0][tid];
#pragma unroll
    for (int c = 1; c < 4; c++) { float4 b = acc[c][tid]; s.x += b.x; s.y += b.y; s.z += b.z; s.w += b.w; }
    acc[0][tid] = s;
    __syncthreads();
    const int k1 = out_bin();
    g_mid[which][k1][n2] = cmul(fft256(acc[0], tw), turn(k1 * n2 * (1.f / 32768)));
}

// One frequency by one warp.
static __device__ __noinline__ void direct(const float *t, const float *mag, float *power, int nobs, int k, float f0, float df) {
    const int lane = threadIdx.x & 31;
    const float w = TWOPI * (f0 + k * df);
    float s2 = 0, c2 = 0, yc = 0, ys = 0, cc = 0, ss = 0, s, c;
    for (int i = lane; i < nobs; i += 32) { sincosf(2 * w * t[i], &s, &c); s2 += s; c2 += c; }
    for (int m = 16; m; m >>= 1) { s2 += __shfl_xor_sync(FULL, s2, m); c2 += __shfl_xor_sync(FULL, c2, m); }
    const float wtau = 0.5f * atan2f(s2, c2);
    for (int i = lane; i < nobs; i += 32) {
        sincosf(w * t[i] - wtau, &s, &c);
        yc += mag[i] * c; ys += mag[i] * s; cc += c * c; ss += s * s;
    }
    for (int m = 16; m; m >>= 1) {
        yc += __shfl_xor_sync(FULL, yc, m); ys += __shfl_xor_sync(FULL, ys, m);
        cc += __shfl_xor_sync(FULL, cc, m); ss += __shfl_xor_sync(FULL, ss, m);
    }
    if (!lane) power[k] = 0.5f * (yc * yc / fmaxf(cc, TINY) + ys * ys / fmaxf(ss, TINY));
}

__global__ void __launch_bounds__(256) finish(const float *t, const float *mag, float *power, int nobs, int nfreq, int kc, float f0, float df) {
    __shared__ float4 in[2][256];
    __shared__ float2 tw[256];
    const int tid = threadIdx.x, k1 = blockIdx.x;
    tw[tid] = turn(tid * (1.f / 128));
    const int m = (short)(k1 + 256 * out_bin()), k = kc + m;
    const bool live = m >= -16384 && m < 16384 && k >= 0 && k < nfreq;
    const double nu = m * (1.0 / 65536);
    const float gain = expf((float)(19.739208802178716 * S2 * nu * nu)) * (float)(1.0 / sqrt(6.283185307179586 * S2));
    const float w = __fmul_rn(TWOPI, fmaf((float)k, df, f0));
    const float dw = (float)((double)w - (double)TWOPI * ((double)f0 + (double)k * df));
    pdl_wait();
    in[0][tid] = __ldcg(&g_mid[0][k1][tid]);
    in[1][tid] = __ldcg(&g_mid[1][k1][tid]);
    __syncthreads();
    const float4 Y = fft256(in[0], tw), Z = fft256(in[1], tw);
    bool redo = false;
    if (live) {
        const float yr = gain * (Y.x - dw * Y.w), yi = gain * (Y.y + dw * Y.z);
        const float zr = gain * (Z.x - 2 * dw * Z.w), zi = gain * (Z.y + 2 * dw * Z.z);
        const float2 e = turn(atan2f(zi, zr) * 0.15915494309f);
        const float az = sqrtf(zr * zr + zi * zi), cc = 0.5f * (nobs + az), ss = 0.5f * (nobs - az);
        const float yc = yr * e.x + yi * e.y, ys = yi * e.x - yr * e.y;
        redo = !(ss > 0.01f * nobs);
        if (!redo) power[k] = 0.5f * (yc * yc / cc + ys * ys / ss);
    }
    for (unsigned b = __ballot_sync(FULL, redo); b; b &= b - 1)
        direct(t, mag, power, nobs, __shfl_sync(FULL, k, __ffs(b) - 1), f0, df);
}

__global__ void small(const float *t, const float *mag, float *power, int nobs, int nfreq, float f0, float df) {
    int k = blockIdx.x * 4 + (threadIdx.x >> 5);
    if (k < nfreq) direct(t, mag, power, nobs, k, f0, df);
}

extern "C" void solve(const float *t, const float *mag, float *power, int nobs, int nfreq, float f0, float df) {
    if (nobs < 32 || (long long)nobs * nfreq < 500000) {
        small<<<(nfreq + 3) / 4, 128>>>(t, mag, power, nobs, nfreq, f0, df);
        return;
    }
    const double al = (double)TWOPI / 6.283185307179586476925;
    for (long long kb = 0; kb < nfreq; kb += 32768) {
        const int kc = (int)(kb + min(32768LL, nfreq - kb) / 2);
        // a short last band is centred, so it may recompute frequencies of the band before it
        spread<<<dim3(256, 2), 256>>>(t, mag, nobs, al * df * 65536.0, al * ((double)f0 + (double)kc * df));
        launch_pdl(finish, 256, 256, 0, t, mag, power, nobs, nfreq, kc, f0, df);
    }
}
