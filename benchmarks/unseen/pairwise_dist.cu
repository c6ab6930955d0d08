// Euclidean distance from every query point to every reference point (the first step of k-NN).
// queries: n_query x n_dims, refs: n_ref x n_dims, dist: n_query x n_ref
#include <cmath>

inline int divUp(int a, int b) { return (a + b - 1) / b; }

__device__ float sqr(float v) { return v * v; }

__device__ float euclidean(const float* a, const float* b, int n) {
    float ss = 0;
    for (int k = 0; k < n; ++k) ss += sqr(a[k] - b[k]);
    return std::sqrt(ss);
}

__global__ void distanceMatrix(const float* queries, const float* refs, float* dist,
                               int n_query, int n_ref, int n_dims) {
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int r = blockIdx.x * 16 + tx;
    if (r >= n_ref) return;

    // gridDim.y is capped, so a block may have to take several groups of queries
    for (long q = blockIdx.y * 16 + ty; q < n_query; q += gridDim.y * 16) {
        const float* query = &queries[q * n_dims];
        const float* ref = &refs[(long)r * n_dims];
        dist[q * n_ref + r] = euclidean(query, ref, n_dims);
    }
}

extern "C" void solve(const float* queries, const float* refs, float* dist,
                      int n_query, int n_ref, int n_dims) {
    if (n_query <= 0 || n_ref <= 0) return;
    dim3 threads(16, 16);
    dim3 blocks;
    blocks.x = divUp(n_ref, 16);
    blocks.y = min(divUp(n_query, 16), 65535);
    distanceMatrix<<<blocks, threads>>>(queries, refs, dist, n_query, n_ref, n_dims);
}
