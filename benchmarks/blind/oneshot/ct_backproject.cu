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

static int sm_count() {
    static int n = 0;
    if (!n) { int d = 0; cudaGetDevice(&d); cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, d); }
    return n;
}

// One 16-byte table entry (value, slope, two kinks) serves a 2x2 pixel group, and a tile shares
// its index arithmetic with its point reflection. (tile, view) work is split evenly over the blocks.
constexpr int CH = 16, NE = 96;

__global__ void zero_out(float *p, size_t n) {
    pdl_go();
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (size_t)gridDim.x * blockDim.x) p[i] = 0.f;
}

static __device__ __forceinline__ float4 lds4(unsigned a) {
    float4 v;
    asm volatile("ld.shared.v4.f32 {%0,%1,%2,%3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(a) : "memory");
    return v;
}
static __device__ __forceinline__ void add2(float *p, float a, float b) {
#if __CUDA_ARCH__ >= 900
    atomicAdd((float2 *)p, make_float2(a, b));
#else
    atomicAdd(p, a); atomicAdd(p + 1, b);
#endif
}
struct Acc { float A, BP, BQ, Pp, Pm, Qp, Qm; };

__global__ void __launch_bounds__(256, 2) backproject(const float *__restrict__ sino, const float *__restrict__ ang, float *out,
        int size, int nV, int nB, int tilesX, long long total, int vec) {
    extern __shared__ float4 tab[];  // [CH][2][NE]
    __shared__ float4 par[256];
    __shared__ int cls[256 + 32];
    const int tid = threadIdx.x, lane = tid & 31, wp = tid >> 5;
    const int lx = (lane & 3) + 4 * (lane >> 3), ly = 2 * wp + ((lane >> 2) & 1);
    const float gx = 2 * lx - 31, gy = 2 * ly - 31;
    const unsigned tb = (unsigned)__cvta_generic_to_shared(tab) - 0xB0000000u;
    long long at = total * blockIdx.x / gridDim.x;
    const long long end = total * (blockIdx.x + 1) / gridDim.x;
    while (at < end) {
        const int tile = at / nV, v0 = at - (long long)tile * nV;
        const int nv = (int)min((long long)min(256, nV - v0), end - at);
        at += nv;
        const int r0 = tile / tilesX * 64, c0 = tile % tilesX * 64;
        __syncthreads();
        if (tid < nv) {
            float s, c;
            sincosf(ang[v0 + tid], &s, &c);
            double mid = 31.5 - 0.5 * (size - 1), pc = (c0 + mid) * c + (r0 + mid) * s + 0.5 * (nB - 1);
            int base = (int)floor(pc) - 47;
            par[tid] = make_float4(c, s, (float)(pc - base), __int_as_float(base));
            cls[tid] = (c + s < 0.f) | (c - s < 0.f) << 1;
        }
        Acc a[4][2] = {};
        int cur = 0;
        auto orient = [&](int to) {
            const int d = cur ^ to;
            cur = to;
#pragma unroll
            for (int g = 0; g < 4; g++)
#pragma unroll
                for (int m = 0; m < 2; m++) {
                    Acc &q = a[g][m];
                    if (d & 1) { float t = q.Pp; q.Pp = q.Pm; q.Pm = t; q.BP = -q.BP; }
                    if (d & 2) { float t = q.Qp; q.Qp = q.Qm; q.Qm = t; q.BQ = -q.BQ; }
                }
        };
        for (int vb = 0; vb < nv; vb += CH) {
            const int n = min(CH, nv - vb);
            __syncthreads();
#pragma unroll 1
            for (int v = wp; v < n; v += 8) {
                const int base = __float_as_int(par[vb + v].w), k0 = base + lane - 1;
                const float *row = sino + (size_t)(v0 + vb + v) * nB;
                const float *pf = row + k0, *pr = row + (nB - 1 - k0);
                float x[6][4];
                if (base >= 1 && base + NE + 1 < nB) {
#pragma unroll
                    for (int e = 0; e < 3; e++)
#pragma unroll
                        for (int j = 0; j < 4; j++) { x[e][j] = pf[32 * e + j]; x[e + 3][j] = pr[-32 * e - j]; }
                } else {
#pragma unroll
                    for (int e = 0; e < 3; e++)
#pragma unroll
                        for (int j = 0; j < 4; j++) {
                            bool ok = (unsigned)(k0 + 32 * e + j) < (unsigned)nB;
                            x[e][j] = ok ? pf[32 * e + j] : 0.f; x[e + 3][j] = ok ? pr[-32 * e - j] : 0.f;
                        }
                }
#pragma unroll
                for (int e = 0; e < 6; e++) {
                    float s = x[e][2] - x[e][1];
                    tab[v * 2 * NE + 32 * e + lane] = make_float4(x[e][1], s, (x[e][0] - x[e][1]) + s, (x[e][3] - x[e][2]) - s);
                }
            }
            __syncthreads();
            const int mine = lane < n ? cls[vb + lane] : -1;
            int v = 0;
            while (v < n) {
                const int want = __shfl_sync(FULL, mine, v);
                if (want != cur) orient(want);
                const int stop = v + __ffs(__ballot_sync(FULL, mine != want) >> v) - 1;
                float4 pn = par[vb + v];
#pragma unroll 1
                for (; v < stop; v++) {
                    const float4 p = pn;
                    pn = par[(vb + v + 1) & 255];
                    const float P = 0.5f * fabsf(p.x + p.y), Q = 0.5f * fabsf(p.x - p.y), P1 = P - 1.f, Q1 = Q - 1.f;
                    float pos[4];
                    pos[0] = fmaf(gx, p.x, fmaf(gy, p.y, p.z));
                    pos[1] = fmaf(32.f, p.x, pos[0]); pos[2] = fmaf(32.f, p.y, pos[0]); pos[3] = fmaf(32.f, p.y, pos[1]);
                    const unsigned vbase = tb + v * (2 * NE * 16);
                    float4 e[4][2];
#pragma unroll
                    for (int g = 0; g < 4; g++) {
                        float t = __fadd_rd(pos[g], 8388608.f);
                        unsigned ad = vbase + (__float_as_uint(t) << 4);
                        e[g][0] = lds4(ad); e[g][1] = lds4(ad + NE * 16);
                        pos[g] -= t - 8388608.f;
                    }
#pragma unroll
                    for (int g = 0; g < 4; g++) {
                        const float u = pos[g];
                        const float pp = __saturatef(u + P1), pm = __saturatef(P - u), qp = __saturatef(u + Q1), qm = __saturatef(Q - u);
#pragma unroll
                        for (int m = 0; m < 2; m++) {
                            Acc &q = a[g][m];
                            const float4 t = e[g][m];
                            q.A += fmaf(t.y, u, t.x);
                            q.BP = fmaf(t.y, P, q.BP); q.BQ = fmaf(t.y, Q, q.BQ);
                            q.Pp = fmaf(t.w, pp, q.Pp); q.Pm = fmaf(t.z, pm, q.Pm);
                            q.Qp = fmaf(t.w, qp, q.Qp); q.Qm = fmaf(t.z, qm, q.Qm);
                        }
                    }
                }
            }
        }
        orient(0);
        pdl_wait();
        const float sc = 3.14159265f / nV;
#pragma unroll
        for (int g = 0; g < 4; g++)
#pragma unroll
            for (int m = 0; m < 2; m++)
#pragma unroll
                for (int dy = 0; dy < 2; dy++) {
                    const Acc &q = a[g][m];
                    const int r = r0 + 2 * ly + 32 * (g >> 1) + dy, c = c0 + 2 * lx + 32 * (g & 1);
                    const float l = sc * (q.A + (dy ? q.Qm - q.BQ : q.Pm - q.BP));
                    const float h = sc * (q.A + (dy ? q.Pp + q.BP : q.Qp + q.BQ));
                    if (c >= size || r >= (m ? size / 2 : (size + 1) / 2)) continue;
                    float *o = m ? out + (size_t)(size - 1 - r) * size + (size - 1 - c) : out + (size_t)r * size + c;
                    if (vec) { if (m) add2(o - 1, h, l); else add2(o, l, h); }
                    else { atomicAdd(o, l); if (c + 1 < size) atomicAdd(m ? o - 1 : o + 1, h); }
                }
    }
}

extern "C" void solve(const float *sinogram, const float *angles, float *slice, int size, int numViews, int numBins) {
    const int smem = CH * 2 * NE * 16;
    cudaFuncSetAttribute(backproject, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
    int tx = (size + 63) / 64, ty = ((size + 1) / 2 + 63) / 64;
    long long total = (long long)tx * ty * numViews;
    int grid = (int)min((long long)2 * sm_count(), (total + 15) / 16);
    zero_out<<<sm_count(), 256>>>(slice, (size_t)size * size);
    launch_pdl(backproject, grid, 256, smem, sinogram, angles, slice, size, numViews, numBins, tx, total,
               (int)(size % 2 == 0 && (uintptr_t)slice % 8 == 0));
}
