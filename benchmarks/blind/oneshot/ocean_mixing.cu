#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

static __device__ __forceinline__ float rcp(float x) { float y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

// A warp moves 32 columns in and out with bulk copies and solves them in shared memory.
__global__ void __launch_bounds__(32) vmix_bulk(const float *told, const float *akt, float *tnew, float *gam, int ncol, int nlev, float r) {
#if __CUDA_ARCH__ >= 900
    extern __shared__ __align__(128) float4 sm[];
    __shared__ __align__(8) unsigned long long bar;
    const int lane = threadIdx.x, nq = nlev >> 2, n = min(32, ncol - (int)blockIdx.x * 32);
    const size_t off = (size_t)blockIdx.x * 32 * nlev;
    const unsigned bytes = n * nlev * 4, b = (unsigned)__cvta_generic_to_shared(&bar);
    const unsigned st = (unsigned)__cvta_generic_to_shared(sm), sg = st + 128 * nlev;
    if (!lane) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(b) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(b), "r"(2 * bytes) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(st), "l"(told + off), "r"(bytes), "r"(b) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :: "r"(sg), "l"(akt + off), "r"(bytes), "r"(b) : "memory");
    }
    __syncthreads();
    unsigned done;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(b) : "memory");
    } while (!done);
    float4 *T = sm + lane * nq, *G = T + 32 * nq;
    if (lane < n) {
        float a = 0.f, g = 0.f, x = 0.f;
        auto step = [&](float &t, float &k, bool last) {
            const float c = last ? 0.f : -r * k, bet = fmaf(-a, g, 1.f - a - c), rhs = fmaf(-a, x, t), iv = rcp(bet);
            g = c * iv; g = fmaf(fmaf(-g, bet, c), iv, g);
            x = rhs * iv; x = fmaf(fmaf(-x, bet, rhs), iv, x);
            k = g; t = x; a = c;
        };
        float4 tn = T[0], kn = G[0];
#pragma unroll 3
        for (int q = 0; q < nq; q++) {
            float4 t = tn, k = kn;
            if (q + 1 < nq) { tn = T[q + 1]; kn = G[q + 1]; }
            step(t.x, k.x, false); step(t.y, k.y, false); step(t.z, k.z, false); step(t.w, k.w, q == nq - 1);
            T[q] = t; G[q] = k;
        }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (!lane) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" :: "l"(gam + off), "r"(sg), "r"(bytes) : "memory");
    if (lane < n) {
        float x = 0.f;
        float4 tn = T[nq - 1], kn = G[nq - 1];
#pragma unroll 3
        for (int q = nq - 1; q >= 0; q--) {
            float4 t = tn, k = kn;
            if (q) { tn = T[q - 1]; kn = G[q - 1]; }
            t.w = fmaf(-k.w, x, t.w); t.z = fmaf(-k.z, t.w, t.z); t.y = fmaf(-k.y, t.z, t.y); x = t.x = fmaf(-k.x, t.y, t.x);
            T[q] = t;
        }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (!lane) {
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" :: "l"(tnew + off), "r"(st), "r"(bytes) : "memory");
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
#else
    __trap();
#endif
}

__global__ void vmix(const float *__restrict__ told, const float *__restrict__ akt, float *tnew, float *gam, int ncol, int nlev, float r) {
    int ic = blockIdx.x * blockDim.x + threadIdx.x;
    if (ic >= ncol) return;
    size_t o = (size_t)ic * nlev;
    float a = 0.f, g = 0.f, x = 0.f;
    for (int k = 0; k < nlev; k++) {
        float c = k < nlev - 1 ? -r * akt[o + k] : 0.f, bet = fmaf(-a, g, 1.f - a - c);
        gam[o + k] = g = c / bet;
        tnew[o + k] = x = fmaf(-a, x, told[o + k]) / bet;
        a = c;
    }
    for (int k = nlev - 2; k >= 0; k--) tnew[o + k] = x = fmaf(-gam[o + k], x, tnew[o + k]);
}

extern "C" void solve(const float *told, const float *akt, float *tnew, float *gam, int ncol, int nlev, float dt, float dz) {
    static const bool bulk = [] {
        cudaFuncAttributes at;
        cudaFuncSetAttribute(vmix_bulk, cudaFuncAttributePreferredSharedMemoryCarveout, 100);
        return cudaFuncGetAttributes(&at, vmix_bulk) == cudaSuccess && at.ptxVersion >= 90;
    }();
    float r = dt / (dz * dz);
    if (bulk && nlev % 4 == 0 && nlev <= 188 && ((uintptr_t)told | (uintptr_t)akt | (uintptr_t)tnew | (uintptr_t)gam) % 16 == 0)
        vmix_bulk<<<(ncol + 31) / 32, 32, 256 * nlev>>>(told, akt, tnew, gam, ncol, nlev, r);
    else
        vmix<<<(ncol + 127) / 128, 128>>>(told, akt, tnew, gam, ncol, nlev, r);
}
