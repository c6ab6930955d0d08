// Slabs of A and B in shared memory, read four floats at a time, and a tile of C in each thread's registers.
constexpr int THREADS = block_size_x * block_size_y, ROWS = block_size_y * tile_y, COLS = block_size_x * tile_x;

__global__ void __launch_bounds__(THREADS, min_blocks)
matmul(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    __shared__ __align__(16) float a_slab[tile_k][ROWS + 4], b_slab[tile_k][COLS];
    int thread = threadIdx.y * block_size_x + threadIdx.x, top = blockIdx.y * ROWS, left = blockIdx.x * COLS;
    float sum[tile_y][tile_x] = {};
    for (int first = 0; first < K; first += tile_k) {
#pragma unroll
        for (int step = 0; step < ROWS * tile_k / THREADS; step++) {
            int i = step * THREADS + thread, row = i / tile_k, k = i % tile_k;
            a_slab[k][row] = top + row < M && first + k < K ? A[(top + row) * K + first + k] : 0.0f;
        }
#pragma unroll
        for (int step = 0; step < COLS * tile_k / THREADS; step++) {
            int i = step * THREADS + thread, k = i / COLS, col = i % COLS;
            b_slab[k][col] = left + col < N && first + k < K ? B[(first + k) * N + left + col] : 0.0f;
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < tile_k; k++) {
            __align__(16) float a[tile_y], b[tile_x];
#pragma unroll
            for (int y = 0; y < tile_y; y += 4) (float4&)a[y] = (float4&)a_slab[k][y * block_size_y + 4 * threadIdx.y];
#pragma unroll
            for (int x = 0; x < tile_x; x += 4) (float4&)b[x] = (float4&)b_slab[k][x * block_size_x + 4 * threadIdx.x];
#pragma unroll
            for (int y = 0; y < tile_y; y++)
#pragma unroll
                for (int x = 0; x < tile_x; x++) sum[y][x] += a[y] * b[x];
        }
        __syncthreads();
    }
#pragma unroll
    for (int y = 0; y < tile_y; y++)
#pragma unroll
        for (int x = 0; x < tile_x; x++) {
            int row = top + (y / 4 * block_size_y + threadIdx.y) * 4 + y % 4;
            int col = left + (x / 4 * block_size_x + threadIdx.x) * 4 + x % 4;
            if (row < M && col < N) C[row * N + col] = sum[y][x];
        }
}

#ifndef kernel_tuner
extern "C" void solve(const float* A, const float* B, float* C, int M, int N, int K) {
    matmul<<<dim3((N - 1) / COLS + 1, (M - 1) / ROWS + 1), dim3(block_size_x, block_size_y)>>>(A, B, C, M, N, K);
}
#endif
