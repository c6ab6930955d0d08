// Symmetric all-pairs gravity: a warp takes a 256x256 tile of the lower triangle and evaluates each pair once.
#include <cuda_runtime.h>

constexpr int PER = 8, TILE = 32 * PER, WARPS = 4;

__device__ __forceinline__ float4 body(const float* __restrict__ pos, const float* __restrict__ mass, int i, int n) {
    if (i >= n) return make_float4(0.f, 0.f, 0.f, 0.f);
    return make_float4(pos[3 * (size_t)i], pos[3 * (size_t)i + 1], pos[3 * (size_t)i + 2], mass[i]);
}

__global__ void __launch_bounds__(32 * WARPS, 4)
accelerate(const float* __restrict__ pos, const float* __restrict__ mass, float* __restrict__ acc, int n, long long tasks) {
    __shared__ float4 others[WARPS][64];
    __shared__ float staging[WARPS][96];
    const int warp = __shfl_sync(~0u, threadIdx.x >> 5, 0), lane = threadIdx.x & 31;
    const long long task = (long long)blockIdx.x * WARPS + warp;
    if (task >= tasks) return;
    long long ti = (long long)((sqrtf(8.f * task + 1.f) - 1.f) * 0.5f);
    while (ti * (ti + 1) / 2 > task) ti--;
    while ((ti + 1) * (ti + 2) / 2 <= task) ti++;
    const int i0 = (int)ti * TILE, j0 = (int)(task - ti * (ti + 1) / 2) * TILE;

    // Coalesced atomic add of 32 consecutive 3-vectors.
    auto flush = [&](int first, float x, float y, float z) {
        float* s = staging[warp];
        __syncwarp();
        s[3 * lane] = x, s[3 * lane + 1] = y, s[3 * lane + 2] = z;
        __syncwarp();
#pragma unroll
        for (int e = 0; e < 3; e++) {
            const size_t at = 3 * (size_t)first + 32 * e + lane;
            if (at < 3 * (size_t)n) atomicAdd(acc + at, s[32 * e + lane]);
        }
    };

    float4 me[PER];
    float ax[PER], ay[PER], az[PER];
#pragma unroll
    for (int i = 0; i < PER; i++) {
        me[i] = body(pos, mass, i0 + 32 * i + lane, n);
        ax[i] = ay[i] = az[i] = 0.f;
    }
    const int from = (lane + 1) & 31;
    float4 ahead = body(pos, mass, j0 + lane, n);
#pragma unroll 1
    for (int j = j0; j < j0 + TILE && j < n; j += 32) {
        __syncwarp();
        others[warp][lane] = others[warp][lane + 32] = ahead;
        __syncwarp();
        ahead = body(pos, mass, j + 32 + lane, n);
        float bx = 0.f, by = 0.f, bz = 0.f;
#pragma unroll 4
        for (int s = 0; s < 32; s++) {
            const float4 o = others[warp][lane + s];
#pragma unroll
            for (int i = 0; i < PER; i++) {
                const float dx = o.x - me[i].x, dy = o.y - me[i].y, dz = o.z - me[i].z;
                const float r2 = fmaf(dz, dz, fmaf(dy, dy, fmaf(dx, dx, 0.01f)));
                float inv;
                asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inv) : "f"(r2));
                const float cube = inv * inv * inv, wi = cube * o.w, wj = cube * me[i].w;
                ax[i] = fmaf(wi, dx, ax[i]), ay[i] = fmaf(wi, dy, ay[i]), az[i] = fmaf(wi, dz, az[i]);
                bx = fmaf(-wj, dx, bx), by = fmaf(-wj, dy, by), bz = fmaf(-wj, dz, bz);
            }
            bx = __shfl_sync(~0u, bx, from), by = __shfl_sync(~0u, by, from), bz = __shfl_sync(~0u, bz, from);
        }
        if (i0 != j0) flush(j, bx, by, bz);
    }
#pragma unroll
    for (int i = 0; i < PER; i++) flush(i0 + 32 * i, ax[i], ay[i], az[i]);
}

// For so many bodies that their pairs of tiles outnumber the blocks of a grid.
__global__ void accelerate_plainly(const float* pos, const float* mass, float* acc, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    acc[3 * i] = acc[3 * i + 1] = acc[3 * i + 2] = 0.0f;
    for (int j = 0; j < n; j++) {
        float dx = pos[3 * j] - pos[3 * i];
        float dy = pos[3 * j + 1] - pos[3 * i + 1];
        float dz = pos[3 * j + 2] - pos[3 * i + 2];
        float inv = 1.0f / sqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
        float w = mass[j] * inv * inv * inv;
        acc[3 * i] += w * dx;
        acc[3 * i + 1] += w * dy;
        acc[3 * i + 2] += w * dz;
    }
}

extern "C" void solve(const float* pos, const float* mass, float* acc, int n) {
    if (n <= 0) return;
    if (n > 1 << 22) {
        accelerate_plainly<<<(n + 511) / 512, 512>>>(pos, mass, acc, n);
        return;
    }
    cudaMemsetAsync(acc, 0, sizeof(float) * 3 * (size_t)n);
    const long long tiles = (n + TILE - 1) / TILE, tasks = tiles * (tiles + 1) / 2;
    accelerate<<<(unsigned)((tasks + WARPS - 1) / WARPS), 32 * WARPS>>>(pos, mass, acc, n, tasks);
}
