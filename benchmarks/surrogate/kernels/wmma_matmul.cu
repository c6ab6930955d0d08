// A matrix product on tensor cores, straight from global memory. Sizes are counted in tiles of 16.
#include <cuda_fp16.h>
#include <mma.h>
#include <cuda_runtime.h>

using namespace nvcuda;
constexpr int WARPS = 4;

__global__ void multiply(const __half* a, const __half* b, float* c, int m, int n, int depth) {
    int column = blockIdx.x * WARPS + threadIdx.x / 32, row = blockIdx.y;
    if (column >= n) return;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
    wmma::fill_fragment(sum, 0.0f);
    for (int k = 0; k < depth; k++) {
        wmma::load_matrix_sync(left, a + row * 256 * depth + k * 16, 16 * depth);
        wmma::load_matrix_sync(right, b + k * 256 * n + column * 16, 16 * n);
        wmma::mma_sync(sum, left, right, sum);
    }
    wmma::store_matrix_sync(c + row * 256 * n + column * 16, sum, 16 * n, wmma::mem_row_major);
}

extern "C" void solve(const __half* a, const __half* b, float* c, int m, int n, int depth) {
    multiply<<<dim3((n + WARPS - 1) / WARPS, m), 32 * WARPS>>>(a, b, c, m, n, depth);
}
