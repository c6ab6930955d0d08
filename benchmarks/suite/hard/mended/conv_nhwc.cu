// 3x3 convolution + ReLU as a persistent wgmma implicit GEMM: 128 filters by 8x28 pixels a tile.
// TMA supplies the padding, one patch serves three vertical taps, and a pair of blocks shares the weights.
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>

#define DEV static __device__ __forceinline__

DEV void bar_init(uint32_t b, int count) { asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(b), "r"(count) : "memory"); }
DEV void bar_expect(uint32_t b, int bytes) { asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(b), "r"(bytes) : "memory"); }
DEV void bar_arrive(uint32_t b) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(b) : "memory"); }
DEV void bar_wait(uint32_t b, uint32_t parity) {
    asm volatile("{\n.reg .pred p;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n@p bra DONE;\nbra AGAIN;\nDONE:\n}"
                 ::"r"(b), "r"(parity) : "memory");
}
DEV void mma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEV void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int N> DEV void mma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(N) : "memory"); }
template <int N> DEV void pin(float (&d)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+f"(d[i])::"memory");
}
// Matrix descriptor: 128-byte swizzle, 1024 bytes between groups of 8 rows.
DEV uint64_t describe(uint32_t addr, uint32_t leading = 16) {
    return (uint64_t)(((addr & 0x3FFFF) >> 4) | ((leading >> 4) << 16)) | (64ull << 32) | (1ull << 62);
}
DEV uint32_t pack(float a, float b) {
    half2 h = __floats2half2_rn(a, b);
    return *reinterpret_cast<uint32_t*>(&h);
}

typedef CUresult (*Encode)(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*,
                           const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                           CUtensorMapL2promotion, CUtensorMapFloatOOBfill);
static Encode encoder() {
    void* f = nullptr;
    cudaDriverEntryPointQueryResult status;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &f, 12000, cudaEnableDefault, &status);
    return (Encode)f;
}
static bool make_map(Encode enc, CUtensorMap* map, const void* p, int rank, const cuuint64_t* dims, const cuuint32_t* box) {
    cuuint64_t strides[5], s = 2;
    cuuint32_t ones[5] = {1, 1, 1, 1, 1};
    for (int i = 0; i < rank; i++) strides[i] = s *= dims[i];
    return enc && enc(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, rank, (void*)p, dims, strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}
static int sm_count() {
    int dev = 0, sms = 132;
    cudaGetDevice(&dev);
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, dev);
    return sms;
}

DEV void mma_ss(float (&d)[112], uint64_t a, uint64_t b, int accumulate) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %114, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n224k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111}, "
        "%112, %113, p, 1, 1, 0, 0;\n}"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]),
          "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]),
          "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]),
          "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31]),
          "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35]), "+f"(d[36]), "+f"(d[37]), "+f"(d[38]), "+f"(d[39]),
          "+f"(d[40]), "+f"(d[41]), "+f"(d[42]), "+f"(d[43]), "+f"(d[44]), "+f"(d[45]), "+f"(d[46]), "+f"(d[47]),
          "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51]), "+f"(d[52]), "+f"(d[53]), "+f"(d[54]), "+f"(d[55]),
          "+f"(d[56]), "+f"(d[57]), "+f"(d[58]), "+f"(d[59]), "+f"(d[60]), "+f"(d[61]), "+f"(d[62]), "+f"(d[63]),
          "+f"(d[64]), "+f"(d[65]), "+f"(d[66]), "+f"(d[67]), "+f"(d[68]), "+f"(d[69]), "+f"(d[70]), "+f"(d[71]),
          "+f"(d[72]), "+f"(d[73]), "+f"(d[74]), "+f"(d[75]), "+f"(d[76]), "+f"(d[77]), "+f"(d[78]), "+f"(d[79]),
          "+f"(d[80]), "+f"(d[81]), "+f"(d[82]), "+f"(d[83]), "+f"(d[84]), "+f"(d[85]), "+f"(d[86]), "+f"(d[87]),
          "+f"(d[88]), "+f"(d[89]), "+f"(d[90]), "+f"(d[91]), "+f"(d[92]), "+f"(d[93]), "+f"(d[94]), "+f"(d[95]),
          "+f"(d[96]), "+f"(d[97]), "+f"(d[98]), "+f"(d[99]), "+f"(d[100]), "+f"(d[101]), "+f"(d[102]), "+f"(d[103]),
          "+f"(d[104]), "+f"(d[105]), "+f"(d[106]), "+f"(d[107]), "+f"(d[108]), "+f"(d[109]), "+f"(d[110]), "+f"(d[111])
        : "l"(a), "l"(b), "r"(accumulate));
}

constexpr int TW = 8, TH = 28, XS = 3, WS = 5;
constexpr int X_BYTES = TW * (TH + 2) * 128, W_BYTES = 16384, Y_BYTES = TW * TH * 128;
constexpr int W_AT = XS * X_BYTES, Y_AT = W_AT + WS * W_BYTES, BAR_AT = Y_AT + 2 * Y_BYTES, SMEM = BAR_AT + 128;
constexpr int XF = 0, XE = 8 * XS, WF = 16 * XS, WE = WF + 8 * WS;

DEV void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }
DEV void bar_arrive_at(uint32_t b, uint32_t block) {
    asm volatile("{\n.reg .b32 r;\nmapa.shared::cluster.u32 r, %0, %1;\nmbarrier.arrive.shared::cluster.b64 _, [r];\n}" ::"r"(b), "r"(block) : "memory");
}

__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(288, 1)
conv_mma(const __grid_constant__ CUtensorMap mx, const __grid_constant__ CUtensorMap mw, const __grid_constant__ CUtensorMap my,
         int across, int down, int pairs, int units, int chunks, int N, int F) {
    extern __shared__ __align__(1024) unsigned char raw[];
    const uint32_t base = (uint32_t)__cvta_generic_to_shared(raw), bars = base + BAR_AT;
    const int rank = blockIdx.x & 1, lane = threadIdx.x & 31, warp = __shfl_sync(~0u, threadIdx.x >> 5, 0);
    if (threadIdx.x == 0) {
        for (int i = 0; i < XS; i++) bar_init(bars + XF + 8 * i, 1), bar_init(bars + XE + 8 * i, 8);
        for (int i = 0; i < WS; i++) bar_init(bars + WF + 8 * i, 1), bar_init(bars + WE + 8 * i, 16);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    cluster_sync();
    uint32_t xs = 0, xp = 0, ws = 0, wp = 0;
    if (warp == 8) {
        if (lane == 0) {
            for (int u = blockIdx.x >> 1; u < units; u += gridDim.x >> 1) {
                int f0 = u / pairs * 128, t = u % pairs * 2 + rank;
                int col = t % across * TW, row = t / across % down * TH, n = min(t / across / down, N - 1);
                for (int c = 0; c < chunks; c++)
                    for (int dx = 0; dx < 3; dx++) {
                        bar_wait(bars + XE + 8 * xs, xp ^ 1);
                        bar_expect(bars + XF + 8 * xs, X_BYTES);
                        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
                                     ::"r"(base + xs * X_BYTES), "l"(&mx), "r"(bars + XF + 8 * xs), "r"(c * 64), "r"(col + dx - 1), "r"(row - 1), "r"(n)
                                     : "memory");
                        if (++xs == XS) xs = 0, xp ^= 1;
                        for (int dy = 0; dy < 3; dy++) {
                            bar_wait(bars + WE + 8 * ws, wp ^ 1);
                            bar_expect(bars + WF + 8 * ws, W_BYTES);
                            asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                                         " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                                         ::"r"(base + W_AT + ws * W_BYTES + rank * 8192), "l"(&mw), "r"(bars + WF + 8 * ws), "r"(c * 64),
                                         "r"(dy * 3 + dx), "r"(f0 + rank * 64), "h"((uint16_t)3) : "memory");
                            if (++ws == WS) ws = 0, wp ^= 1;
                        }
                    }
            }
        }
    } else {
        const int wg = warp >> 2;
        const bool leader = (threadIdx.x & 127) == 0;
        float acc[112];
#pragma unroll
        for (int i = 0; i < 112; i++) acc[i] = 0.0f;
        for (int u = blockIdx.x >> 1; u < units; u += gridDim.x >> 1) {
            uint32_t last_x = 0, last_w = 0;
            pin(acc);
#pragma unroll 1
            for (int step = 0; step < 3 * chunks; step++) {
                bar_wait(bars + XF + 8 * xs, xp);
#pragma unroll
                for (int dy = 0; dy < 3; dy++) {
                    bar_wait(bars + WF + 8 * ws, wp);
                    uint64_t a = describe(base + W_AT + ws * W_BYTES + wg * 8192), b = describe(base + xs * X_BYTES + dy * 1024);
                    mma_fence();
#pragma unroll
                    for (int k = 0; k < 4; k++) mma_ss(acc, a + 2 * k, b + 2 * k, (step | dy | k) != 0);
                    mma_commit();
                    mma_wait<1>();
                    if (step | dy) {
                        if (lane < 2) bar_arrive_at(bars + WE + 8 * last_w, lane);
                        if (dy == 0 && lane == 0) bar_arrive(bars + XE + 8 * last_x);
                    }
                    last_w = ws;
                    if (++ws == WS) ws = 0, wp ^= 1;
                }
                last_x = xs;
                if (++xs == XS) xs = 0, xp ^= 1;
            }
            if (leader) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
            __syncwarp();
            mma_wait<0>();
            pin(acc);
            if (lane < 2) bar_arrive_at(bars + WE + 8 * last_w, lane);
            if (lane == 0) bar_arrive(bars + XE + 8 * last_x);
            __syncwarp();
            asm volatile("bar.sync %0, 128;" ::"r"(1 + wg) : "memory");
            uint32_t stage = base + Y_AT + wg * Y_BYTES;
            uint32_t at = stage + ((lane >> 4) * 8 + (lane & 7)) * 128 + ((((warp & 3) * 2 + ((lane >> 3) & 1)) ^ (lane & 7)) << 4);
#pragma unroll
            for (int j = 0; j < 14; j++) {
                uint32_t r[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(r[i]) : "f"(acc[8 * j + 2 * i + 1]), "f"(acc[8 * j + 2 * i]));
                asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                             ::"r"(at + j * 2048), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]) : "memory");
            }
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            asm volatile("bar.sync %0, 128;" ::"r"(1 + wg) : "memory");
            if (leader) {
                int f = u / pairs * 128 + wg * 64, t = u % pairs * 2 + rank;
                int col = t % across * TW, row = t / across % down * TH, n = t / across / down;
                if (n < N && f < F) {
                    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];"
                                 ::"l"(&my), "r"(stage), "r"(f), "r"(col), "r"(row), "r"(n) : "memory");
                    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
                }
            }
            __syncwarp();
        }
        if (leader) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
    __syncwarp();
    cluster_sync();
}

// Plain path for shapes that TMA cannot describe.
__global__ void conv3x3(const half* x, const half* w, half* y, int N, int H, int W, int C, int F) {
    int pixel = blockIdx.x * blockDim.x + threadIdx.x, f = blockIdx.y;
    if (pixel >= N * H * W) return;
    int col = pixel % W, row = pixel / W % H;
    float acc = 0.0f;
    for (int r = -1; r <= 1; r++)
        for (int s = -1; s <= 1; s++) {
            if (row + r < 0 || row + r >= H || col + s < 0 || col + s >= W) continue;
            for (int c = 0; c < C; c++)
                acc += __half2float(x[(size_t)(pixel + r * W + s) * C + c])
                     * __half2float(w[((f * 3 + r + 1) * 3 + s + 1) * C + c]);
        }
    y[(size_t)pixel * F + f] = __float2half(fmaxf(acc, 0.0f));
}

// A NaN sum must become 0, and zero padding times an infinite weight must not count. Both leave a NaN to look for.
__global__ void mend(const half* x, const half* w, half* y, size_t packs, int H, int W, int C, int F) {
    size_t pack = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (pack >= packs) return;
    alignas(16) half seen[8];
    *(uint4*)seen = ((const uint4*)y)[pack];
    bool spoilt = false;
    for (int e = 0; e < 8; e++) spoilt |= __hisnan(seen[e]);
    for (size_t at = 8 * pack; spoilt && at < 8 * pack + 8; at++) {
        int pixel = at / F, f = at % F, col = pixel % W, row = pixel / W % H;
        float acc = 0.0f;
        for (int r = -1; r <= 1; r++)
            for (int s = -1; s <= 1; s++) {
                if (row + r < 0 || row + r >= H || col + s < 0 || col + s >= W) continue;
                for (int c = 0; c < C; c++)
                    acc += __half2float(x[(size_t)(pixel + r * W + s) * C + c])
                         * __half2float(w[((f * 3 + r + 1) * 3 + s + 1) * C + c]);
            }
        y[at] = __float2half(fmaxf(acc, 0.0f));
    }
}

extern "C" void solve(const half* x, const half* w, half* y, int N, int H, int W, int C, int F) {
    if (N <= 0 || H <= 0 || W <= 0 || F <= 0) return;
    if (C > 0 && C % 8 == 0 && F % 8 == 0 && ((uintptr_t)x | (uintptr_t)w | (uintptr_t)y) % 16 == 0) {
        Encode enc = encoder();
        CUtensorMap mx, mw, my;
        typedef cuuint64_t U;
        U dx[4] = {(U)C, (U)W, (U)H, (U)N}, dw[3] = {(U)C, 9, (U)F}, dy[4] = {(U)F, (U)W, (U)H, (U)N};
        cuuint32_t bx[4] = {64, TW, TH + 2, 1}, bw[3] = {64, 1, 64}, by[4] = {64, TW, TH, 1};
        if (make_map(enc, &mx, x, 4, dx, bx) && make_map(enc, &mw, w, 3, dw, bw) && make_map(enc, &my, y, 4, dy, by)) {
            int across = (W + TW - 1) / TW, down = (H + TH - 1) / TH, pairs = (across * down * N + 1) / 2;
            int units = pairs * ((F + 127) / 128), clusters = sm_count() / 2;
            cudaFuncSetAttribute(conv_mma, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
            conv_mma<<<2 * (units < clusters ? units : clusters), 288, SMEM>>>(mx, mw, my, across, down, pairs, units, (C + 63) / 64, N, F);
            size_t packs = (size_t)N * H * W * F / 8;
            mend<<<(packs + 255) / 256, 256>>>(x, w, y, packs, H, W, C, F);
            return;
        }
    }
    conv3x3<<<dim3((N * H * W + 127) / 128, F), 128>>>(x, w, y, N, H, W, C, F);
}
