// 4-bit weight GEMM: cp.async pipeline, bit-trick dequantisation into mma A fragments, group scales in fp32.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

#define DEV static __device__ __forceinline__
constexpr int ROWS = 224, THREADS = 448, STAGES = 3;  // a stage is 512 values of k: four groups
constexpr int X_AT = ROWS * 256, S_AT = X_AT + 16 * 1024, STAGE = S_AT + ROWS * 8;

DEV void copy16(uint32_t dst, const void* src, bool ok) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "r"(ok ? 16 : 0) : "memory");
}
DEV void mma(float (&d)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
// h[i] = (code i - 8, code i+4 - 8), exactly.
DEV void unpack(uint32_t q, uint32_t (&h)[4]) {
#pragma unroll
    for (int i = 0; i < 2; i++, q >>= 8) {
        uint32_t lo, hi;
        asm("lop3.b32 %0, %1, 0x000f000f, 0x64006400, 0xea;" : "=r"(lo) : "r"(q));
        asm("lop3.b32 %0, %1, 0x00f000f0, 0x64006400, 0xea;" : "=r"(hi) : "r"(q));
        asm("sub.f16x2 %0, %1, %2;" : "=r"(h[2 * i]) : "r"(lo), "r"(0x64086408));
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(h[2 * i + 1]) : "r"(hi), "r"(0x2c002c00), "r"(0xd480d480));
    }
}

// An infinite scale on a group's sum gives an infinity where scaling each term gives NaN.
static __device__ __noinline__ float plain_sum(const half* x, const unsigned char* w, const half* scales, int K) {
    float acc = 0.0f;
#pragma unroll 1
    for (int k = 0; k < K; k++) acc += __half2float(x[k]) * (((w[k / 2] >> (4 * (k % 2))) & 15) - 8) * __half2float(scales[k / 128]);
    return acc;
}

__global__ void __launch_bounds__(THREADS, 1)
gemm4(const half* __restrict__ X, const unsigned char* __restrict__ W, const half* __restrict__ scales, half* __restrict__ Y, int M, int N, int K) {
    extern __shared__ __align__(128) unsigned char smem[];
    const uint32_t base = (uint32_t)__cvta_generic_to_shared(smem);
    const int tid = threadIdx.x, lane = tid & 31, warp = tid >> 5, g = lane >> 2, t = lane & 3;
    const int n0 = blockIdx.x * ROWS, m0 = blockIdx.y * 16, groups = K / 128, steps = (groups + 3) / 4;
    const int band = (warp >> 1) * 32, side = warp & 1;

    const unsigned char* from[8];
#pragma unroll
    for (int i = 0; i < 8; i++) from[i] = W + (size_t)min(n0 + (tid >> 4) + 28 * i, N - 1) * (K / 2);
    const uint32_t to = (tid >> 4) * 256 + (((tid & 15) ^ (((tid >> 4) & 1) << 2)) << 4);

    auto fetch = [&](int step, int slot) {
        if (step < steps) {
            uint32_t at = base + slot * STAGE;
            int off = step * 256 + (tid & 15) * 16;
            bool ok = off < K / 2;
            if (!ok) off = 0;
#pragma unroll
            for (int i = 0; i < 8; i++) copy16(at + to + i * 28 * 256, from[i] + off, ok);
#pragma unroll
            for (int j = 0; j < 3; j++) {
                int i = tid + j * THREADS, m = i >> 6, c = i & 63, k = step * 512 + c * 8;
                bool in = m0 + m < M && k < K;
                if (i < 1024) copy16(at + X_AT + m * 1024 + ((c ^ ((c >> 2) & 2) ^ (m & 1)) << 4), in ? X + (size_t)(m0 + m) * K + k : X, in);
            }
            if (tid >= THREADS - ROWS) {
                int r = tid - (THREADS - ROWS);
                const half* s = scales + (size_t)min(n0 + r, N - 1) * groups + step * 4;
                if (groups % 4 == 0) {
                    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 8;" ::"r"(at + S_AT + r * 8), "l"(s) : "memory");
                } else {
                    half* d = (half*)(smem + slot * STAGE + S_AT + r * 8);
                    for (int i = 0; i < 4; i++) d[i] = step * 4 + i < groups ? s[i] : __float2half(0.0f);
                }
            }
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };

    float acc[2][2][4] = {};
    fetch(0, 0);
    fetch(1, 1);
    for (int step = 0, slot = 0; step < steps; step++, slot = slot == STAGES - 1 ? 0 : slot + 1) {
        asm volatile("cp.async.wait_group 1;" ::: "memory");
        __syncthreads();
        fetch(step + 2, slot == 0 ? STAGES - 1 : slot - 1);
        const unsigned char* st = smem + slot * STAGE;
        float2 sc[4];
#pragma unroll
        for (int r = 0; r < 4; r++) sc[r] = __half22float2(*(const half2*)(st + S_AT + (band + 8 * r + g) * 8 + side * 4));
#pragma unroll
        for (int j = 0; j < 2; j++) {
            int group = side * 2 + j;
            uint32_t q[4][4];
#pragma unroll
            for (int r = 0; r < 4; r++) {
                uint4 v = *(const uint4*)(st + (band + 8 * r + g) * 256 + (((group * 4 + t) ^ ((g & 1) << 2)) << 4));
                q[r][0] = v.x, q[r][1] = v.y, q[r][2] = v.z, q[r][3] = v.w;
            }
            float part[2][2][4] = {};
#pragma unroll
            for (int w = 0; w < 4; w++) {
                uint32_t b[2][4], a[4][4];
#pragma unroll
                for (int m = 0; m < 2; m++) {
                    uint4 v = *(const uint4*)(st + X_AT + (8 * m + g) * 1024 + group * 256 + (((4 * t + w) ^ (t & 2) ^ (g & 1)) << 4));
                    b[m][0] = __byte_perm(v.x, v.z, 0x5410), b[m][1] = __byte_perm(v.x, v.z, 0x7632);
                    b[m][2] = __byte_perm(v.y, v.w, 0x5410), b[m][3] = __byte_perm(v.y, v.w, 0x7632);
                }
#pragma unroll
                for (int r = 0; r < 4; r++) unpack(q[r][w], a[r]);
#pragma unroll
                for (int h = 0; h < 4; h += 2)
#pragma unroll
                    for (int r = 0; r < 2; r++)
#pragma unroll
                        for (int m = 0; m < 2; m++)
                            mma(part[r][m], a[2 * r][h], a[2 * r + 1][h], a[2 * r][h + 1], a[2 * r + 1][h + 1], b[m][h], b[m][h + 1]);
            }
#pragma unroll
            for (int i = 0; i < 16; i++) {
                int r = i >> 3, m = (i >> 2) & 1, e = i & 3;
                float2 s = sc[2 * r + (e >> 1)];
                acc[r][m][e] = fmaf(part[r][m][e], j ? s.y : s.x, acc[r][m][e]);
            }
        }
    }
    asm volatile("cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    constexpr int PITCH = ROWS + 4;
    float* sums = (float*)smem;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        int r = i >> 3, m = (i >> 2) & 1, e = i & 3;
        sums[(side * 16 + m * 8 + 2 * t + (e & 1)) * PITCH + band + r * 16 + (e >> 1) * 8 + g] = acc[r][m][e];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int m = 2 * i + tid / ROWS, n = tid % ROWS;
        if (m0 + m >= M || n0 + n >= N) continue;
        float sum = sums[m * PITCH + n] + sums[(16 + m) * PITCH + n];
        if (!isfinite(sum)) sum = plain_sum(X + (size_t)(m0 + m) * K, W + (size_t)(n0 + n) * (K / 2), scales + (size_t)(n0 + n) * groups, K);
        Y[(size_t)(m0 + m) * N + n0 + n] = __float2half(sum);
    }
}

// Plain path for unaligned pointers.
__global__ void dequant_gemm(const half* X, const unsigned char* W, const half* scales, half* Y, int M, int N, int K) {
    int n = blockIdx.x * blockDim.x + threadIdx.x, m = blockIdx.y;
    if (n >= N) return;
    float acc = 0.0f;
    for (int k = 0; k < K; k++) {
        int code = (W[(size_t)n * (K / 2) + k / 2] >> (4 * (k % 2))) & 15;
        acc += __half2float(X[m * K + k]) * (code - 8) * __half2float(scales[n * (K / 128) + k / 128]);
    }
    Y[m * N + n] = __float2half(acc);
}

extern "C" void solve(const half* X, const unsigned char* W, const half* scales, half* Y, int M, int N, int K) {
    if (M <= 0 || N <= 0) return;
    if (((uintptr_t)X | (uintptr_t)W | (uintptr_t)scales) % 16) {
        dequant_gemm<<<dim3((N + 127) / 128, M), 128>>>(X, W, scales, Y, M, N, K);
        return;
    }
    cudaFuncSetAttribute(gemm4, cudaFuncAttributeMaxDynamicSharedMemorySize, STAGES * STAGE);
    gemm4<<<dim3((N + ROWS - 1) / ROWS, (M + 15) / 16), THREADS, STAGES * STAGE>>>(X, W, scales, Y, M, N, K);
}
