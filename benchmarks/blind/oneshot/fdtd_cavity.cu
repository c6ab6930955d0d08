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

static __device__ __forceinline__ float rcp(float x) { float y; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

static __device__ __forceinline__ void cp16(void *s, const void *g, bool ok = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"((unsigned)__cvta_generic_to_shared(s)), "l"(g), "r"(ok ? 16 : 0) : "memory");
}
static __device__ __forceinline__ void cp_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> static __device__ __forceinline__ void cp_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }

static char *scratch(size_t bytes) {
    static char *p = nullptr;
    static size_t cap = 0;
    if (bytes > cap) {
        if (p) cudaFree(p);
        cap = bytes;
        if (cudaMalloc(&p, bytes) != cudaSuccess) { cudaGetLastError(); p = nullptr; cap = 0; }
    }
    return p;
}

// Up to eight time steps per pass: a warp streams along a strip with all time levels in registers.
// Neighbouring segments run in opposite directions so that their shared halo rows meet in L2.
constexpr int WPB = 6, RING = 8;

template <int T>
__global__ void __launch_bounds__(WPB * 32, 1) sweep(const float *__restrict__ Ei, const float *__restrict__ Xi,
        const float *__restrict__ Yi, const float *__restrict__ eps, float *__restrict__ Eo, float *__restrict__ Xo,
        float *__restrict__ Yo, int nx, int ny, int strips, int segs, int rows, int flip, float c) {
    extern __shared__ float4 smem[];
    const int lane = threadIdx.x & 31, wp = __shfl_sync(FULL, threadIdx.x >> 5, 0), id = blockIdx.x * WPB + wp;
    if (id >= strips * segs) return;
    float4 *ring = smem + wp * (RING * 128) + lane;
    const int seg = id / strips, y0 = seg * rows, H = min(rows, ny - y0);
    const int x = id % strips * 112 + 4 * (lane - 2);
    const bool inx = x >= 0 && x < nx, own = inx && lane >= 2 && lane < 30;
    const int rev = (seg ^ flip) & 1, dir = rev ? -1 : 1;
    const int first = rev ? y0 + H - 1 + T : y0 - T, n = H + 2 * T;
    const float fd = dir, cd = c * fd, cy = x >= 0 ? c : 0.f;
    const int xo = inx ? x : 0;
    auto fetch = [&](int i) {
        if (i < n) {
            const int r = first + dir * i, rx = r - rev;
            const bool ok = inx && (unsigned)r < (unsigned)ny, okx = inx && (unsigned)rx < (unsigned)ny;
            const size_t o = (size_t)(ok ? r : 0) * nx + xo, ox = (size_t)(okx ? rx : 0) * nx + xo;
            float4 *s = ring + (i & (RING - 1)) * 128;
            cp16(s, Ei + o, ok); cp16(s + 32, Xi + ox, okx); cp16(s + 64, Yi + o, ok); cp16(s + 96, eps + o, ok);
        }
        cp_commit();
    };
#pragma unroll 1
    for (int i = 0; i < RING - 1; i++) fetch(i);
    float E[T][4] = {}, X[T + 1][4] = {}, Y[T][4] = {}, K[T][4] = {};
#pragma unroll 1
    for (int i0 = 0; i0 < n; i0 += 2) {
#pragma unroll
        for (int u = 0; u < 2; u++) {
            const int i = i0 + u, r = first + dir * i;
            cp_wait<RING - 2>();
            const float4 *s = ring + (i & (RING - 1)) * 128;
            const float4 e4 = s[0], x4 = s[32], y4 = s[64], p4 = s[96];
            fetch(i + RING - 1);
            float e[4] = {e4.x, e4.y, e4.z, e4.w}, hx[4] = {x4.x, x4.y, x4.z, x4.w}, hy[4] = {y4.x, y4.y, y4.z, y4.w};
            const float p[4] = {p4.x, p4.y, p4.z, p4.w};
#pragma unroll
            for (int t = 0; t < T; t++) {
                const float cx = r - dir * (t + 1) - rev >= 0 ? cd : 0.f;
                const float east = __shfl_down_sync(FULL, E[t][0], 1);
                float a[4], b[4];
#pragma unroll
                for (int j = 3; j >= 0; j--) {
                    b[j] = fmaf(cy, (j == 3 ? east : E[t][(j + 1) & 3]) - E[t][j], Y[t][j]);
                    a[j] = fmaf(-cx, e[j] - E[t][j], X[t][j]);
                }
                const float west = __shfl_up_sync(FULL, b[3], 1);
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    float curl = fmaf(-fd, a[j] - X[t + 1][j], b[j] - (j ? b[(j + 3) & 3] : west));
                    float en = fmaf(K[t][j], curl, E[t][j]);
                    E[t][j] = e[j]; X[t][j] = hx[j]; Y[t][j] = hy[j];
                    e[j] = en; hx[j] = a[j]; hy[j] = b[j];
                }
            }
            const bool ok = inx && (unsigned)r < (unsigned)ny;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                X[T][j] = hx[j];
#pragma unroll
                for (int t = T - 1; t > 0; t--) K[t][j] = K[t - 1][j];
                float iv = rcp(p[j]), q = c * iv;
                K[0][j] = ok ? fmaf(fmaf(-q, p[j], c), iv, q) : 0.f;
            }
            const int ro = r - dir * T, rx = ro - rev;
            if (own && (unsigned)(ro - y0) < (unsigned)H) {
                *(float4 *)(Eo + (size_t)ro * nx + x) = make_float4(e[0], e[1], e[2], e[3]);
                *(float4 *)(Yo + (size_t)ro * nx + x) = make_float4(hy[0], hy[1], hy[2], hy[3]);
            }
            if (own && (unsigned)(rx - y0) < (unsigned)H)
                *(float4 *)(Xo + (size_t)rx * nx + x) = make_float4(hx[0], hx[1], hx[2], hx[3]);
        }
    }
}

__global__ void update_H(const float *Ez, float *Hx, float *Hy, int nx, int ny, float c) {
    long id = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= (long)nx * ny) return;
    int i = id % nx, j = id / nx;
    float e = Ez[id], east = i + 1 < nx ? Ez[id + 1] : 0.f, north = j + 1 < ny ? Ez[id + nx] : 0.f;
    Hx[id] -= c * (north - e);
    Hy[id] += c * (east - e);
}
__global__ void update_E(float *Ez, const float *Hx, const float *Hy, const float *eps, int nx, int ny, float c) {
    long id = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= (long)nx * ny) return;
    int i = id % nx, j = id / nx;
    float west = i > 0 ? Hy[id - 1] : 0.f, south = j > 0 ? Hx[id - nx] : 0.f;
    Ez[id] += c / eps[id] * ((Hy[id] - west) - (Hx[id] - south));
}

extern "C" void solve(float *Ez, float *Hx, float *Hy, const float *eps_r, int nx, int ny, int nsteps, float courant) {
    const size_t N = (size_t)nx * ny;
    const bool vec = nx % 4 == 0 && ((uintptr_t)Ez | (uintptr_t)Hx | (uintptr_t)Hy | (uintptr_t)eps_r) % 16 == 0;
    float *tmp = vec ? (float *)scratch(3 * N * sizeof(float)) : nullptr;
    if (!tmp) {
        for (int s = 0; s < nsteps; s++) {
            update_H<<<(N + 255) / 256, 256>>>(Ez, Hx, Hy, nx, ny, courant);
            update_E<<<(N + 255) / 256, 256>>>(Ez, Hx, Hy, eps_r, nx, ny, courant);
        }
        return;
    }
    float *f[2][3] = {{Ez, Hx, Hy}, {tmp, tmp + N, tmp + 2 * N}};
    int strips = (nx + 111) / 112, segs = max(1, sm_count() * WPB / strips), rows = max(8, (ny + segs - 1) / segs);
    segs = (ny + rows - 1) / rows;
    const int smem = WPB * RING * 128 * 16;
    int a = 0;
    for (int left = nsteps; left > 0; a ^= 1) {
        int T = left >= 8 ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        auto k = T == 8 ? sweep<8> : T == 4 ? sweep<4> : T == 2 ? sweep<2> : sweep<1>;
        cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, smem);
        k<<<(strips * segs + WPB - 1) / WPB, WPB * 32, smem>>>(f[a][0], f[a][1], f[a][2], eps_r, f[a ^ 1][0], f[a ^ 1][1],
                                                              f[a ^ 1][2], nx, ny, strips, segs, rows, a, courant);
        left -= T;
    }
    if (a) for (int i = 0; i < 3; i++) cudaMemcpyAsync(f[0][i], f[1][i], N * sizeof(float), cudaMemcpyDeviceToDevice);
}
