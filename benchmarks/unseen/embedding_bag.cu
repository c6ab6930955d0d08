// Embedding lookup with weighted sum pooling:
// pooled[b] = sum over j of weights[b][j] * table[ids[b][j]], with every id in [0, vocab).
#include <cassert>
#include <cuda_runtime.h>

using index_t = long long;

__device__ inline index_t global_thread_id() {
    return static_cast<index_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__global__ void pool_embeddings(float const* table, int const* ids, float const* weights, float* pooled,
                                int bags, int bag_size, int emb_dim) {
    auto const gid = global_thread_id();
    auto const bag = gid / emb_dim;
    auto const feature = gid - bag * emb_dim;
    if (bag >= bags) { return; }

    pooled[gid] = 0.f;
    for (auto slot = bag * bag_size; slot < (bag + 1) * bag_size; ++slot) {
        index_t const id = ids[slot];
        pooled[gid] += weights[slot] * table[id * emb_dim + feature];
    }
}

extern "C" void solve(float const* table, int const* ids, float const* weights, float* pooled,
                      int vocab, int emb_dim, int bags, int bag_size) {
    assert(vocab > 0);
    constexpr unsigned tpb{256};
    auto const work = static_cast<index_t>(bags) * emb_dim;
    if (work > 0) {
        auto const n_blocks = static_cast<unsigned>((work - 1) / tpb + 1);
        pool_embeddings<<<n_blocks, tpb>>>(table, ids, weights, pooled, bags, bag_size, emb_dim);
    }
}
