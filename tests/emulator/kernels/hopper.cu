// Pipelines of Hopper's instructions. `mistake` leaves out or changes one thing; 0 is the correct code.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>

#include <cuda/barrier>

enum Mistake {
    NONE, NO_WAIT_FOR_LOAD, NO_WAIT_FOR_FREE_STAGE, EARLY_RELEASE, TOO_MANY_BYTES, TOO_FEW_BYTES, TOO_FEW_ARRIVALS,
    WRONG_PARITY, NO_BARRIER_AFTER_INIT, NO_WAIT_FOR_PRODUCT, NO_PROXY_FENCE, NO_BARRIER_BEFORE_STORE,
    NO_WAIT_FOR_STORE, EARLY_EXIT, CROOKED_STAGE
};
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")

extern "C" void entry() {}

__device__ void await(unsigned barrier, int parity) {
    PTX("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN; }", "r"(barrier), "r"(parity));
}

// c[128 x 8] = a[128 x k] * b[8 x k]^T. Each block of a cluster takes 64 rows, and the first loads b for both.
__global__ void __cluster_dims__(2, 1, 1) product_kernel(const __grid_constant__ CUtensorMap a,
                                                         const __grid_constant__ CUtensorMap b, float* c, int steps, int mistake) {
    constexpr int A_BYTES = 64 * 128, STAGE_BYTES = A_BYTES + 8 * 128;
    __shared__ __align__(1024) char stages[2 * STAGE_BYTES + 128];
    __shared__ __align__(16) float2 result[64][4];
    __shared__ unsigned long long barriers[4];
    const unsigned first = __cvta_generic_to_shared(stages), full = __cvta_generic_to_shared(barriers), empty = full + 16;
    const auto cluster = cooperative_groups::this_cluster();
    const int t = threadIdx.x, rank = cluster.block_rank();
    for (int stage = 0; stage < 2 && t == 0; ++stage) {
        PTX("mbarrier.init.shared::cta.b64 [%0], 1;", "r"(full + 8 * stage));
        PTX("mbarrier.init.shared::cta.b64 [%0], %1;", "r"(empty + 8 * stage), "r"(mistake == TOO_FEW_ARRIVALS ? 1 : 2));
    }
    if (mistake != NO_BARRIER_AFTER_INIT) cluster.sync();
    if (t == 128) {
        for (int step = 0; step < steps; ++step) {
            const unsigned stage = first + step % 2 * STAGE_BYTES + (mistake == CROOKED_STAGE ? 64 : 0), barrier = full + step % 2 * 8;
            const int bytes = mistake == TOO_MANY_BYTES ? STAGE_BYTES + 16 : mistake == TOO_FEW_BYTES ? A_BYTES : STAGE_BYTES;
            if (mistake != NO_WAIT_FOR_FREE_STAGE) await(empty + step % 2 * 8, ~step >> 1 & 1);
            PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", "r"(barrier), "r"(bytes));
            PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
                "r"(stage), "l"(&a), "r"(64 * step), "r"(64 * blockIdx.x), "r"(barrier));
            if (rank == 0)
                PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                    " [%0], [%1, {%2, %3}], [%4], %5;", "r"(stage + A_BYTES), "l"(&b), "r"(64 * step), "r"(0), "r"(barrier), "h"(short(3)));
        }
    } else if (t < 128) {
        float d[4] = {};
        for (int step = 0; step < steps; ++step) {
            const auto release = [&] {
                if (t < 2) PTX("{ .reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r]; }", "r"(empty + step % 2 * 8), "r"(t));
            };
            if (mistake != NO_WAIT_FOR_LOAD) await(full + step % 2 * 8, (step >> 1 & 1) ^ (mistake == WRONG_PARITY));
            const unsigned long long tile = 1ull << 62 | 64ull << 32 | ((first + step % 2 * STAGE_BYTES) & 0x3FFFF) >> 4;
            PTX("wgmma.fence.sync.aligned;");
            for (int k = 0; k < 4; ++k)
                asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                             : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile + 2 * k), "l"(tile + A_BYTES / 16 + 2 * k));
            PTX("wgmma.commit_group.sync.aligned;");
            if (mistake == EARLY_RELEASE) release();
            if (mistake != NO_WAIT_FOR_PRODUCT || step + 1 < steps) PTX("wgmma.wait_group.sync.aligned 0;");
            if (mistake != EARLY_RELEASE) release();
        }
        for (int half = 0; half < 2; ++half) result[t / 32 * 16 + t % 32 / 4 + 8 * half][t % 4] = {d[2 * half], d[2 * half + 1]};
        PTX("wgmma.wait_group.sync.aligned 0;");
        if (mistake != NO_PROXY_FENCE) PTX("fence.proxy.async.shared::cta;");
        if (mistake != NO_BARRIER_BEFORE_STORE) PTX("bar.sync 1, 128;");
        if (t == 0) {
            PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 2048;", "l"(c + 512 * blockIdx.x), "r"(unsigned(__cvta_generic_to_shared(result))));
            PTX("cp.async.bulk.commit_group;");
            if (mistake != NO_WAIT_FOR_STORE) PTX("cp.async.bulk.wait_group.read 0;");
        }
    }
    if (mistake != EARLY_EXIT) cluster.sync();
}

static CUresult describe(CUtensorMap* map, half* matrix, cuuint64_t rows, cuuint64_t k, cuuint32_t box_rows) {
    const cuuint64_t sizes[] = {k, rows}, strides[] = {2 * k};
    const cuuint32_t box[] = {64, box_rows}, steps[] = {1, 1};
    return cuTensorMapEncodeTiled(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix, sizes, strides, box, steps, {},
                                  CU_TENSOR_MAP_SWIZZLE_128B, {}, {});
}

extern "C" void product(half* a, half* b, float* c, int rows, int k, int mistake) {
    CUtensorMap map_a, map_b;
    if (describe(&map_a, a, rows, k, 64) || describe(&map_b, b, 8, k, 8)) c[0] = -1;
    else product_kernel<<<(rows + 63) / 64, 160>>>(map_a, map_b, c, (k + 63) / 64, mistake);
}

// Reverses each 64 elements twice over, through cuda::barrier: by cp.async, and then by a bulk copy.
__global__ void library_kernel(const float* x, float* y, int waits) {
    __shared__ __align__(16) float tile[2][64];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    const auto block = cooperative_groups::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, 64);
    block.sync();
    cuda::memcpy_async(block, tile[0], x, cuda::aligned_size_t<4>(256), barrier);
    if (waits & 1) barrier.arrive_and_wait();
    y[threadIdx.x] = tile[0][63 - threadIdx.x];
    cuda::memcpy_async(block, tile[1], x + 64, cuda::aligned_size_t<16>(256), barrier);
    if (waits & 2) barrier.arrive_and_wait();
    y[64 + threadIdx.x] = tile[1][63 - threadIdx.x];
}
extern "C" void library(const float* x, float* y, int waits) { library_kernel<<<1, 64>>>(x, y, waits); }

// Each block reads the number of the next in its cluster from that block's shared memory.
__global__ void neighbours_kernel(int* out, int syncs) {
    __shared__ int number;
    const auto cluster = cooperative_groups::this_cluster();
    const int block = blockIdx.y * gridDim.x + blockIdx.x;
    if (threadIdx.x == 0) number = block;
    if (syncs & 1) cluster.sync();
    if (threadIdx.x == 33) out[block] = *cluster.map_shared_rank(&number, (cluster.block_rank() + 1) % cluster.num_blocks());
    if (syncs & 2) cluster.sync();
}
extern "C" void neighbours(int* out, int columns, int syncs) {
    cudaLaunchAttribute shape = {cudaLaunchAttributeClusterDimension};
    shape.val.clusterDim = {2, 2, 1};
    cudaLaunchConfig_t configuration = {dim3(columns, 2), 64, 0, nullptr, &shape, 1};
    cudaLaunchKernelEx(&configuration, neighbours_kernel, out, syncs);
}
