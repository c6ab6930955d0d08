// Each thread moves several elements.
__global__ void __launch_bounds__(block_size_x * block_size_y)
transpose(const float* __restrict__ src, float* __restrict__ out, int rows, int cols) {
#pragma unroll
    for (int i = 0; i < tile_x; i++)
#pragma unroll
        for (int j = 0; j < tile_y; j++) {
            int x = (blockIdx.x * tile_x + i) * block_size_x + threadIdx.x;
            int y = (blockIdx.y * tile_y + j) * block_size_y + threadIdx.y;
            if (x < cols && y < rows) out[x * rows + y] = src[y * cols + x];
        }
}

#ifndef kernel_tuner
extern "C" void solve(const float* src, float* out, int rows, int cols) {
    dim3 grid((cols - 1) / (block_size_x * tile_x) + 1, (rows - 1) / (block_size_y * tile_y) + 1);
    transpose<<<grid, dim3(block_size_x, block_size_y)>>>(src, out, rows, cols);
}
#endif
