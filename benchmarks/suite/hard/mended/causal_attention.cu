// Causal flash attention: persistent, TMA producer, two ping-pong wgmma consumer warpgroups.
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

DEV void mma_ss(float (&d)[64], uint64_t a, uint64_t b, int accumulate) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
        "%64, %65, p, 1, 1, 0, 0;\n}"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]),
          "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]),
          "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]),
          "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31]),
          "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35]), "+f"(d[36]), "+f"(d[37]), "+f"(d[38]), "+f"(d[39]),
          "+f"(d[40]), "+f"(d[41]), "+f"(d[42]), "+f"(d[43]), "+f"(d[44]), "+f"(d[45]), "+f"(d[46]), "+f"(d[47]),
          "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51]), "+f"(d[52]), "+f"(d[53]), "+f"(d[54]), "+f"(d[55]),
          "+f"(d[56]), "+f"(d[57]), "+f"(d[58]), "+f"(d[59]), "+f"(d[60]), "+f"(d[61]), "+f"(d[62]), "+f"(d[63])
        : "l"(a), "l"(b), "r"(accumulate));
}
DEV void mma_rs(float (&d)[64], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint64_t b) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, 1, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 "
        "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, "
        "{%64,%65,%66,%67}, %68, p, 1, 1, 1;\n}"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]),
          "+f"(d[8]), "+f"(d[9]), "+f"(d[10]), "+f"(d[11]), "+f"(d[12]), "+f"(d[13]), "+f"(d[14]), "+f"(d[15]),
          "+f"(d[16]), "+f"(d[17]), "+f"(d[18]), "+f"(d[19]), "+f"(d[20]), "+f"(d[21]), "+f"(d[22]), "+f"(d[23]),
          "+f"(d[24]), "+f"(d[25]), "+f"(d[26]), "+f"(d[27]), "+f"(d[28]), "+f"(d[29]), "+f"(d[30]), "+f"(d[31]),
          "+f"(d[32]), "+f"(d[33]), "+f"(d[34]), "+f"(d[35]), "+f"(d[36]), "+f"(d[37]), "+f"(d[38]), "+f"(d[39]),
          "+f"(d[40]), "+f"(d[41]), "+f"(d[42]), "+f"(d[43]), "+f"(d[44]), "+f"(d[45]), "+f"(d[46]), "+f"(d[47]),
          "+f"(d[48]), "+f"(d[49]), "+f"(d[50]), "+f"(d[51]), "+f"(d[52]), "+f"(d[53]), "+f"(d[54]), "+f"(d[55]),
          "+f"(d[56]), "+f"(d[57]), "+f"(d[58]), "+f"(d[59]), "+f"(d[60]), "+f"(d[61]), "+f"(d[62]), "+f"(d[63])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b));
}

constexpr int TILE = 32768, HALF_TILE = 16384;
constexpr int Q_AT = 0, K_AT = 2 * TILE, V_AT = 4 * TILE, O_AT = 6 * TILE, BAR_AT = 7 * TILE, SMEM = BAR_AT + 128 + 1024;
constexpr int QF = 0, KF = 16, VF = 32, QE = 48, KE = 64, VE = 80;  // full and empty barriers, two of each

DEV void load_tile(uint32_t dst, const CUtensorMap* map, uint32_t bar, int row, int head) {
    bar_expect(bar, TILE);
#pragma unroll
    for (int h = 0; h < 2; h++)
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
                     ::"r"(dst + h * HALF_TILE), "l"(map), "r"(bar), "r"(h * 64), "r"(row), "r"(head) : "memory");
}
DEV float ex2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}
DEV void issue_qk(float (&s)[64], uint32_t q, uint32_t k) {
    uint64_t a = describe(q), b = describe(k);
    pin(s);
    mma_fence();
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int off = (i >> 2) * (HALF_TILE >> 4) + (i & 3) * 2;
        mma_ss(s, a + off, b + off, i > 0);
    }
    mma_commit();
}
DEV void issue_pv(float (&o)[64], uint32_t (&p)[32], uint32_t v) {
    uint64_t b = describe(v, HALF_TILE);
    mma_fence();
#pragma unroll
    for (int i = 0; i < 8; i++) mma_rs(o, p[4 * i], p[4 * i + 1], p[4 * i + 2], p[4 * i + 3], b + i * 128);
    mma_commit();
}
DEV void softmax(float (&s)[64], float (&top)[2], float (&total)[2], float (&fade)[2], float scale) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float a = top[r], b = s[2 * r + 1];
#pragma unroll
        for (int j = 0; j < 16; j++) {
            a = fmaxf(a, s[4 * j + 2 * r]);
            if (j) b = fmaxf(b, s[4 * j + 2 * r + 1]);
        }
        a = fmaxf(a, b);
        a = fmaxf(a, __shfl_xor_sync(~0u, a, 1));
        a = fmaxf(a, __shfl_xor_sync(~0u, a, 2));
        fade[r] = ex2((top[r] - a) * scale);
        top[r] = a;
    }
#pragma unroll
    for (int r = 0; r < 2; r++) {
        float shift = -top[r] * scale, sum = total[r] * fade[r];
#pragma unroll
        for (int j = 0; j < 32; j++) {
            int i = (j >> 1) * 4 + 2 * r + (j & 1);
            s[i] = ex2(fmaf(s[i], scale, shift));
            sum += s[i];
        }
        total[r] = sum;
    }
}
DEV void to_half(uint32_t (&p)[32], float (&s)[64]) {
#pragma unroll
    for (int i = 0; i < 32; i++) {
        p[i] = pack(s[2 * i], s[2 * i + 1]);
        asm volatile("" : "+r"(p[i])::"memory");
    }
}
DEV void take_turn(int wg) { asm volatile("bar.sync %0, 256;" ::"r"(1 + wg) : "memory"); }
DEV void pass_turn(int wg) { asm volatile("bar.arrive %0, 256;" ::"r"(2 - wg) : "memory"); }

// A unit of work is a long and a short query tile of one head, so that all units cost the same.
__global__ void __launch_bounds__(384, 1)
flash(const __grid_constant__ CUtensorMap mq, const __grid_constant__ CUtensorMap mk, const __grid_constant__ CUtensorMap mv,
      const __grid_constant__ CUtensorMap mo, int tiles, int pairs, int units, int seq, int dim, float scale) {
    extern __shared__ unsigned char raw[];
    const uint32_t base = ((uint32_t)__cvta_generic_to_shared(raw) + 1023) & ~1023u, bars = base + BAR_AT;
    if (threadIdx.x == 0) {
        for (int i = 0; i < 12; i++) bar_init(bars + 8 * i, i < 6 ? 1 : 8);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    const int role = __shfl_sync(~0u, threadIdx.x >> 7, 0);
    if (role == 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0) {
            uint32_t it = 0, qi = 0;
            for (int u = blockIdx.x; u < units; u += gridDim.x) {
                int head = u / pairs, low = u % pairs, parts = 2 * low == tiles - 1 ? 1 : 2;
                for (int part = 0; part < parts; part++, qi++) {
                    int tile = part ? low : tiles - 1 - low;
                    bar_wait(bars + QE + 8 * (qi & 1), ((qi >> 1) & 1) ^ 1);
                    load_tile(base + Q_AT + (qi & 1) * TILE, &mq, bars + QF + 8 * (qi & 1), tile * 128, head);
                    for (int j = tile; j >= 0; j--, it++) {
                        uint32_t st = it & 1, ph = ((it >> 1) & 1) ^ 1;
                        bar_wait(bars + KE + 8 * st, ph);
                        load_tile(base + K_AT + st * TILE, &mk, bars + KF + 8 * st, j * 128, head);
                        bar_wait(bars + VE + 8 * st, ph);
                        load_tile(base + V_AT + st * TILE, &mv, bars + VF + 8 * st, j * 128, head);
                    }
                }
            }
        }
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int wg = role - 1, lane = threadIdx.x & 31, warp = (threadIdx.x >> 5) - 4;
        if (wg == 1) pass_turn(wg);
        uint32_t it = 0, qi = 0, p[32];
        float s[64], o[64];
#pragma unroll
        for (int i = 0; i < 64; i++) s[i] = 0.0f;
        for (int u = blockIdx.x; u < units; u += gridDim.x) {
            int head = u / pairs, low = u % pairs, parts = 2 * low == tiles - 1 ? 1 : 2;
#pragma unroll 1
            for (int part = 0; part < parts; part++, qi++) {
                int tile = part ? low : tiles - 1 - low;
                uint32_t q = base + Q_AT + (qi & 1) * TILE + wg * 8192;
                float top[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0}, fade[2];
                bar_wait(bars + QF + 8 * (qi & 1), (qi >> 1) & 1);
                bar_wait(bars + KF + 8 * (it & 1), (it >> 1) & 1);
                take_turn(wg);
                issue_qk(s, q, base + K_AT + (it & 1) * TILE);
                pass_turn(wg);
                mma_wait<0>();
                pin(s);
                if (lane == 0) bar_arrive(bars + KE + 8 * (it & 1));
                int limit = warp * 16 + (lane >> 2) - 2 * (lane & 3);
#pragma unroll
                for (int i = 0; i < 64; i++) {
                    if ((i >> 2) * 8 + (i & 1) - (i & 2) * 4 > limit) s[i] = -INFINITY;
                    o[i] = 0.0f;
                }
                softmax(s, top, total, fade, scale);
                to_half(p, s);
                pin(o);
#pragma unroll 1
                for (int j = 0; j < tile; j++, it++) {
                    uint32_t next = it + 1;
                    bar_wait(bars + KF + 8 * (next & 1), (next >> 1) & 1);
                    take_turn(wg);
                    issue_qk(s, q, base + K_AT + (next & 1) * TILE);
                    bar_wait(bars + VF + 8 * (it & 1), (it >> 1) & 1);
                    issue_pv(o, p, base + V_AT + (it & 1) * TILE);
                    pass_turn(wg);
                    mma_wait<1>();
                    pin(s);
                    if (lane == 0) bar_arrive(bars + KE + 8 * (next & 1));
                    softmax(s, top, total, fade, scale);
                    pin(s);
                    mma_wait<0>();
                    pin(o);
                    if (lane == 0) bar_arrive(bars + VE + 8 * (it & 1));
                    to_half(p, s);
#pragma unroll
                    for (int i = 0; i < 64; i++) o[i] *= fade[(i >> 1) & 1];
                    pin(o);
                }
                if (lane == 0) bar_arrive(bars + QE + 8 * (qi & 1));
                bar_wait(bars + VF + 8 * (it & 1), (it >> 1) & 1);
                issue_pv(o, p, base + V_AT + (it & 1) * TILE);
#pragma unroll
                for (int r = 0; r < 2; r++) {
                    total[r] += __shfl_xor_sync(~0u, total[r], 1);
                    total[r] += __shfl_xor_sync(~0u, total[r], 2);
                    total[r] = __fdividef(1.0f, total[r]);
                }
                mma_wait<0>();
                pin(o);
                if (lane == 0) {
                    bar_arrive(bars + VE + 8 * (it & 1));
                    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
                }
                it++;
                __syncwarp();
                uint32_t stage = base + O_AT + warp * 4096;
#pragma unroll
                for (int j = 0; j < 8; j++) {
                    uint32_t at = stage + (j >> 2) * 2048 + (lane & 15) * 128 + ((((j & 3) * 2 + (lane >> 4)) ^ (lane & 7)) << 4);
                    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(at),
                                 "r"(pack(o[8 * j] * total[0], o[8 * j + 1] * total[0])), "r"(pack(o[8 * j + 2] * total[1], o[8 * j + 3] * total[1])),
                                 "r"(pack(o[8 * j + 4] * total[0], o[8 * j + 5] * total[0])), "r"(pack(o[8 * j + 6] * total[1], o[8 * j + 7] * total[1]))
                                 : "memory");
                }
                asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
                __syncwarp();
                int row = tile * 128 + warp * 16;
                if (lane == 0 && row < seq) {
#pragma unroll
                    for (int h = 0; h < 2; h++)
                        if (h * 64 < dim)
                            asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];"
                                         ::"l"(&mo), "r"(stage + h * 2048), "r"(h * 64), "r"(row), "r"(head) : "memory");
                    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
                }
                __syncwarp();
            }
        }
        if (wg == 0) take_turn(wg);
        if (lane == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    }
}

// Plain path for shapes that TMA cannot describe. With MEND, only for the rows that a masked or first infinity spoilt.
template <bool MEND>
__global__ void attend(const half* Q, const half* K, const half* V, half* O, int seq, int dim) {
    int lane = threadIdx.x, i = blockIdx.x * blockDim.y + threadIdx.y;
    if (i >= seq) return;
    size_t head = (size_t)blockIdx.y * seq * dim;
    float q[4], o[4] = {0, 0, 0, 0}, top = -INFINITY, total = 0.0f;
    for (int c = 0; c < 4; c++) q[c] = lane + 32 * c < dim ? __half2float(Q[head + i * dim + lane + 32 * c]) : 0.0f;
    if (MEND) {
        float probe = 0.0f;
        for (int d = lane; d < dim; d += 32)
            probe += __half2float(O[head + i * dim + d]) + __half2float(Q[head + i * dim + d]) * __half2float(K[head + d]);
        if (__all_sync(0xffffffff, isfinite(probe))) return;
    }
    for (int j = 0; j <= i; j++) {
        float s = 0.0f;
        for (int c = 0; c < 4; c++)
            if (lane + 32 * c < dim) s += q[c] * __half2float(K[head + j * dim + lane + 32 * c]);
        for (int step = 16; step > 0; step /= 2) s += __shfl_xor_sync(0xffffffff, s, step);
        s *= rsqrtf((float)dim);
        float higher = fmaxf(top, s), fade = expf(top - higher), p = expf(s - higher);
        total = total * fade + p;
        for (int c = 0; c < 4; c++)
            if (lane + 32 * c < dim) o[c] = o[c] * fade + p * __half2float(V[head + j * dim + lane + 32 * c]);
        top = higher;
    }
    for (int c = 0; c < 4; c++)
        if (lane + 32 * c < dim) O[head + i * dim + lane + 32 * c] = __float2half(o[c] / total);
}

extern "C" void solve(const half* Q, const half* K, const half* V, half* O, int heads, int seq, int dim) {
    if (heads <= 0 || seq <= 0 || dim <= 0) return;
    if (dim % 8 == 0 && O != Q && ((uintptr_t)Q | (uintptr_t)K | (uintptr_t)V | (uintptr_t)O) % 16 == 0) {
        Encode enc = encoder();
        CUtensorMap mq, mk, mv, mo;
        cuuint64_t dims[3] = {(cuuint64_t)dim, (cuuint64_t)seq, (cuuint64_t)heads};
        cuuint32_t in[3] = {64, 128, 1}, out[3] = {64, 16, 1};
        if (make_map(enc, &mq, Q, 3, dims, in) && make_map(enc, &mk, K, 3, dims, in) && make_map(enc, &mv, V, 3, dims, in) &&
            make_map(enc, &mo, O, 3, dims, out)) {
            int tiles = (seq + 127) / 128, pairs = (tiles + 1) / 2, units = pairs * heads, sms = sm_count();
            cudaFuncSetAttribute(flash, cudaFuncAttributeMaxDynamicSharedMemorySize, SMEM);
            flash<<<units < sms ? units : sms, 384, SMEM>>>(mq, mk, mv, mo, tiles, pairs, units, seq, dim, 1.4426950408889634f / sqrtf((float)dim));
            attend<true><<<dim3((seq + 7) / 8, heads), dim3(32, 8)>>>(Q, K, V, O, seq, dim);
            return;
        }
    }
    attend<false><<<dim3((seq + 7) / 8, heads), dim3(32, 8)>>>(Q, K, V, O, seq, dim);
}
