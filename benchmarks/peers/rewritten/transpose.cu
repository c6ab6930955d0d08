// Through a padded tile in shared memory, so that reads and writes are both coalesced.
constexpr int THREADS = block_size_x * block_size_y, WIDTH = block_size_x * tile_x, HEIGHT = block_size_y * tile_y;

__global__ void __launch_bounds__(THREADS)
transpose(const float* __restrict__ src, float* __restrict__ out, int rows, int cols) {
    __shared__ float tile[HEIGHT][WIDTH + 1];
    int thread = threadIdx.y * block_size_x + threadIdx.x, left = blockIdx.x * WIDTH, top = blockIdx.y * HEIGHT;
#pragma unroll
    for (int step = 0; step < tile_x * tile_y; step++) {
        int i = step * THREADS + thread, y = i / WIDTH, x = i % WIDTH;
        if (left + x < cols && top + y < rows) tile[y][x] = src[(top + y) * cols + left + x];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < tile_x * tile_y; step++) {
        int i = step * THREADS + thread, x = i / HEIGHT, y = i % HEIGHT;
        if (left + x < cols && top + y < rows) out[(left + x) * rows + top + y] = tile[y][x];
    }
}

#ifndef kernel_tuner
extern "C" void solve(const float* src, float* out, int rows, int cols) {
    dim3 grid((cols - 1) / (block_size_x * tile_x) + 1, (rows - 1) / (block_size_y * tile_y) + 1);
    transpose<<<grid, dim3(block_size_x, block_size_y)>>>(src, out, rows, cols);
}
#endif
