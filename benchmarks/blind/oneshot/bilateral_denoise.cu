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

static __device__ __forceinline__ float ex2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }

// Each pair weight is computed once and given to both pixels. A warp streams down a strip;
// a lane owns two columns and a window of 2R+1 rows.
struct Tab { float c[8][8]; };

template <int R, bool EDGE>
static __device__ __forceinline__ void pairs(const float (&v)[2 * R + 1][2], float (&s)[2 * R + 1][2], float (&w)[2 * R + 1][2],
        const float (&tv)[R + 2], float (&ts)[R + 2], float (&tw)[R + 2], const Tab &tab, int rel, int H) {
#pragma unroll
    for (int j = 0; j <= 2 * R; j++) {
        if (EDGE && (unsigned)(rel + j - R) >= (unsigned)H) continue;
#pragma unroll
        for (int dx = 0; dx <= R; dx++) {
            if (dx == 0 && j >= R) continue;
#pragma unroll
            for (int c = 0; c < 2; c++) {
                float d = tv[c + dx] - v[j][c];
                float e = ex2(fmaf(-d, d, tab.c[j < R ? R - j : j - R][dx]));
                s[j][c] = fmaf(e, d, s[j][c]); w[j][c] += e;
                ts[c + dx] = fmaf(-e, d, ts[c + dx]); tw[c + dx] += e;
            }
        }
    }
}

template <int R>
__global__ void __launch_bounds__(128, 3) sym(const float *__restrict__ src, float *__restrict__ dst, int W, int Ht,
        int strips, int segs, int rows, float sc, float isc, const __grid_constant__ Tab tab) {
    constexpr int HL = (R + 1) / 2, N = 2 * R + 1;
    const int lane = threadIdx.x & 31, id = __shfl_sync(FULL, blockIdx.x * 4 + (threadIdx.x >> 5), 0);
    if (id >= strips * segs) return;
    const int y0 = id / strips * rows, H = min(rows, Ht - y0);
    const int x = id % strips * (64 - 2 * HL) + 2 * (lane - HL);
    unsigned cx[R + 2];
#pragma unroll
    for (int t = 0; t < R + 2; t++) cx[t] = min(max(x + t, 0), W - 1);
    auto row = [&](int y) { return src + (size_t)min(max(y, 0), Ht - 1) * W; };
    float v[N][2], s[N][2], w[N][2], nx[R + 2];
#pragma unroll
    for (int j = 0; j < N; j++)
#pragma unroll
        for (int c = 0; c < 2; c++) {
            v[j][c] = j >= R ? __fmul_rn(row(y0 - 2 * R + j)[cx[c]], sc) : 0.f;
            s[j][c] = 0.f; w[j][c] = 1.f;
        }
#pragma unroll
    for (int t = 2; t < R + 2; t++) nx[t] = row(y0 - R)[cx[t]];
    const bool ok0 = lane >= HL && x < W, ok1 = lane >= HL && x + 1 < W;
#pragma unroll 1
    for (int rel = -R; rel < H + R; rel++) {
        const int y = y0 + rel;
        float tv[R + 2], ts[R + 2], tw[R + 2];
#pragma unroll
        for (int t = 0; t < R + 2; t++) { tv[t] = t < 2 ? v[R][t & 1] : __fmul_rn(nx[t], sc); ts[t] = -0.f; tw[t] = -0.f; }
        const float *pa = row(y + R + 1), *pb = row(y + 1), *pc = row(y - R);
#pragma unroll
        for (int t = 0; t < R + 2; t++) nx[t] = (t < 2 ? pa : pb)[cx[t]];
        const float c0 = pc[cx[0]], c1 = pc[cx[1]];
        if ((unsigned)rel < (unsigned)H) pairs<R, false>(v, s, w, tv, ts, tw, tab, rel, H);
        else pairs<R, true>(v, s, w, tv, ts, tw, tab, rel, H);
#pragma unroll
        for (int t = 0; t < R + 2; t++) {
            s[R][t & 1] += t < 2 ? ts[t] : __shfl_up_sync(FULL, ts[t], t >> 1);
            w[R][t & 1] += t < 2 ? tw[t] : __shfl_up_sync(FULL, tw[t], t >> 1);
        }
        const float r0 = fmaf(__fdividef(s[0][0], w[0][0]), isc, c0), r1 = fmaf(__fdividef(s[0][1], w[0][1]), isc, c1);
        float *o = dst + (ptrdiff_t)(y - R) * W + x;
        if (rel >= R && ok0) o[0] = r0;
        if (rel >= R && ok1) o[1] = r1;
#pragma unroll
        for (int c = 0; c < 2; c++) {
#pragma unroll
            for (int j = 0; j < N - 1; j++) { v[j][c] = v[j + 1][c]; s[j][c] = s[j + 1][c]; w[j][c] = w[j + 1][c]; }
            v[N - 1][c] = __fmul_rn(nx[c], sc); s[N - 1][c] = 0.f; w[N - 1][c] = 1.f;
        }
    }
}

__global__ void generic(const float *__restrict__ src, float *__restrict__ dst, int W, int H, int R, float ks, float kr) {
    size_t p = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= (size_t)W * H) return;
    int x = p % W, y = p / W;
    float c = src[p], s = 0.f, w = 0.f;
    for (int dy = -R; dy <= R; dy++) {
        const float *r = src + (size_t)min(max(y + dy, 0), H - 1) * W;
        for (int dx = -R; dx <= R; dx++) {
            float v = r[min(max(x + dx, 0), W - 1)], d = v - c;
            float e = ex2(-(dx * dx + dy * dy) * ks - d * d * kr);
            s += e * v; w += e;
        }
    }
    dst[p] = s / w;
}

template <int R> static void go(const float *src, float *dst, int W, int H, double ks, double kr) {
    Tab tab;
    for (int i = 0; i < 8; i++) for (int j = 0; j < 8; j++) tab.c[i][j] = (float)(-(i * i + j * j) * ks);
    int sw = 64 - 2 * ((R + 1) / 2), strips = (W + sw - 1) / sw;
    int segs = max(1, sm_count() * 12 / strips), rows = max(4, (H + segs - 1) / segs);
    segs = (H + rows - 1) / rows;
    float sc = (float)sqrt(kr);
    sym<R><<<(strips * segs + 3) / 4, 128>>>(src, dst, W, H, strips, segs, rows, sc, 1.f / sc, tab);
}

extern "C" void solve(const float *src, float *dst, int width, int height, int radius, float sigma_space, float sigma_range) {
    double ks = 0.7213475204444817 / ((double)sigma_space * sigma_space), kr = 0.7213475204444817 / ((double)sigma_range * sigma_range);
    switch (kr > 1e-20 && kr < 1e20 ? radius : 0) {
    case 2: go<2>(src, dst, width, height, ks, kr); break;
    case 3: go<3>(src, dst, width, height, ks, kr); break;
    case 4: go<4>(src, dst, width, height, ks, kr); break;
    case 5: go<5>(src, dst, width, height, ks, kr); break;
    case 6: go<6>(src, dst, width, height, ks, kr); break;
    case 7: go<7>(src, dst, width, height, ks, kr); break;
    default: generic<<<((size_t)width * height + 255) / 256, 256>>>(src, dst, width, height, radius, (float)ks, (float)kr);
    }
}
