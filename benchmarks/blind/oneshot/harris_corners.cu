#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

static __device__ __forceinline__ void cp16(void *s, const void *g, bool ok = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"((unsigned)__cvta_generic_to_shared(s)), "l"(g), "r"(ok ? 16 : 0) : "memory");
}
static __device__ __forceinline__ void cp_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> static __device__ __forceinline__ void cp_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }

// A warp streams along a 120-column strip, four columns a lane. Neighbouring segments run in
// opposite directions (the response is symmetric) so that their shared halo rows meet in L2.
constexpr int ROWS = 36, RING = 8;

__global__ void __launch_bounds__(128, 4) harris(const float *__restrict__ img, float *__restrict__ out,
        int rows, int cols, int strips, int warps, int vec, float kappa) {
    __shared__ float4 sm[4][RING][32];
    const int lane = threadIdx.x & 31, wp = __shfl_sync(FULL, threadIdx.x >> 5, 0), id = blockIdx.x * 4 + wp;
    if (id >= warps) return;
    const int seg = id / strips, y0 = seg * ROWS, H = min(ROWS, rows - y0), n = H + 6;
    const int x = id % strips * 120 + 4 * (lane - 1);
    const int dir = seg & 1 ? -1 : 1, first = seg & 1 ? y0 + H + 2 : y0 - 3;
    const bool whole = vec && x >= 0 && x < cols, own = lane >= 1 && lane < 31 && x < cols;
    auto fetch = [&](int i) {
        if (i < n) {
            const float *r = img + (size_t)min(max(first + dir * i, 0), rows - 1) * cols;
            float4 *s = &sm[wp][i & (RING - 1)][lane];
            if (whole) cp16(s, r + x);
            else {
#pragma unroll 1
                for (int j = 0; j < 4; j++)
                    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::
                                 "r"((unsigned)__cvta_generic_to_shared(s) + 4 * j), "l"(r + min(max(x + j, 0), cols - 1)) : "memory");
            }
        }
        cp_commit();
    };
#pragma unroll 1
    for (int i = 0; i < RING - 1; i++) fetch(i);
    float p[2][6] = {}, hs[2][4] = {}, acc[3][4][4] = {};
#pragma unroll 1
    for (int i0 = 0; i0 < n; i0 += 2) {
#pragma unroll
        for (int u = 0; u < 2; u++) {
            const int i = i0 + u;
            cp_wait<RING - 2>();
            const float4 q = sm[wp][i & (RING - 1)][lane];
            fetch(i + RING - 1);
            const float c[6] = {__shfl_up_sync(FULL, q.w, 1), q.x, q.y, q.z, q.w, __shfl_down_sync(FULL, q.x, 1)};
            float v[6], S[3][4];
#pragma unroll
            for (int j = 0; j < 6; j++) { v[j] = fmaf(2.f, p[u ^ 1][j], p[u][j]) + c[j]; p[u][j] = c[j]; }
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const float h = fmaf(2.f, c[j + 1], c[j]) + c[j + 2], gx = v[j + 2] - v[j], gy = h - hs[u][j];
                hs[u][j] = h;
#pragma unroll
                for (int k = 0; k < 3; k++) {
                    const float a = k == 1 ? gy : gx, b = k == 0 ? gx : gy;
                    float *s = acc[k][j];
                    S[k][j] = fmaf(a, b, s[3]); s[3] = fmaf(a, b, s[2]); s[2] = fmaf(a, b, s[1]); s[1] = fmaf(a, b, s[0]); s[0] = a * b;
                }
            }
            if (i >= 6 && i < n) {
#pragma unroll
                for (int k = 0; k < 3; k++) {
                    float *s = S[k];
                    const float a = s[0] + s[1], b = s[2] + s[3], t = a + b;
                    const float o0 = __shfl_up_sync(FULL, b, 1) + (a + s[2]), o1 = __shfl_up_sync(FULL, s[3], 1) + t;
                    const float o2 = __shfl_down_sync(FULL, s[0], 1) + t, o3 = __shfl_down_sync(FULL, a, 1) + (s[1] + b);
                    s[0] = o0; s[1] = o1; s[2] = o2; s[3] = o3;
                }
                float r[4];
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    const float t = S[0][j] + S[1][j];
                    r[j] = (S[0][j] * S[1][j] - S[2][j] * S[2][j] - kappa * t * t) * (1.f / 625.f);
                }
                float *o = out + (size_t)(first + dir * (i - 3)) * cols + x;
                if (vec) { if (own) __stcs((float4 *)o, make_float4(r[0], r[1], r[2], r[3])); }
                else {
#pragma unroll
                    for (int j = 0; j < 4; j++) if (own && x + j < cols) o[j] = r[j];
                }
            }
        }
    }
}

extern "C" void solve(const float *d_img, float *d_resp, int rows, int cols, float kappa) {
    int strips = (cols + 119) / 120, warps = strips * ((rows + ROWS - 1) / ROWS);
    int vec = cols % 4 == 0 && ((uintptr_t)d_img | (uintptr_t)d_resp) % 16 == 0;
    harris<<<(warps + 3) / 4, 128>>>(d_img, d_resp, rows, cols, strips, warps, vec, kappa);
}
