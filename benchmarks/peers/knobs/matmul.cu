// Each thread keeps a tile of C in registers.
constexpr int UNROLL = unroll_by;

__global__ void __launch_bounds__(block_size_x * block_size_y)
matmul(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    int col = blockIdx.x * block_size_x * tile_x + threadIdx.x;
    int row = (blockIdx.y * block_size_y + threadIdx.y) * tile_y;
    float sum[tile_y][tile_x] = {};
#pragma unroll UNROLL
    for (int k = 0; k < K; k++)
#pragma unroll
        for (int y = 0; y < tile_y; y++)
#pragma unroll
            for (int x = 0; x < tile_x; x++)
                sum[y][x] += A[min(row + y, M - 1) * K + k] * B[k * N + min(col + x * block_size_x, N - 1)];
#pragma unroll
    for (int y = 0; y < tile_y; y++)
#pragma unroll
        for (int x = 0; x < tile_x; x++)
            if (row + y < M && col + x * block_size_x < N) C[(row + y) * N + col + x * block_size_x] = sum[y][x];
}

#ifndef kernel_tuner
extern "C" void solve(const float* A, const float* B, float* C, int M, int N, int K) {
    dim3 grid((N - 1) / (block_size_x * tile_x) + 1, (M - 1) / (block_size_y * tile_y) + 1);
    matmul<<<grid, dim3(block_size_x, block_size_y)>>>(A, B, C, M, N, K);
}
#endif
