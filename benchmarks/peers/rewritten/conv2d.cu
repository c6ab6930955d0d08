// The block's part of the image in shared memory, and the filter in registers. Filters up to 7 x 7 are padded to that.
constexpr int SIZE = 7, WIDTH = block_size_x * tile_x, HEIGHT = block_size_y * tile_y;

__global__ void __launch_bounds__(block_size_x * block_size_y)
conv2d(const float* __restrict__ image, const float* __restrict__ filter, float* out, int height, int width, int ksize) {
    __shared__ float patch[HEIGHT + SIZE - 1][WIDTH + SIZE - 1], weights[SIZE * SIZE];
    int left = blockIdx.x * WIDTH, top = blockIdx.y * HEIGHT;
    for (int i = threadIdx.y * block_size_x + threadIdx.x; i < SIZE * SIZE; i += block_size_x * block_size_y)
        weights[i] = i / SIZE < ksize && i % SIZE < ksize ? filter[i / SIZE * ksize + i % SIZE] : 0.0f;
#pragma unroll
    for (int down = 0; down < HEIGHT + SIZE - 1; down += block_size_y)
#pragma unroll
        for (int across = 0; across < WIDTH + SIZE - 1; across += block_size_x) {
            int y = down + threadIdx.y, x = across + threadIdx.x;
            if (y < HEIGHT + SIZE - 1 && x < WIDTH + SIZE - 1)
                patch[y][x] = image[min(top + y, height - 1) * width + min(left + x, width - 1)];
        }
    __syncthreads();
    float sum[tile_y][tile_x] = {};
#pragma unroll
    for (int fy = 0; fy < SIZE; fy++)
#pragma unroll
        for (int fx = 0; fx < SIZE; fx++)
#pragma unroll
            for (int y = 0; y < tile_y; y++)
#pragma unroll
                for (int x = 0; x < tile_x; x++)
                    sum[y][x] += patch[threadIdx.y * tile_y + y + fy][x * block_size_x + threadIdx.x + fx]
                               * weights[fy * SIZE + fx];
    int out_h = height - ksize + 1, out_w = width - ksize + 1;
#pragma unroll
    for (int y = 0; y < tile_y; y++)
#pragma unroll
        for (int x = 0; x < tile_x; x++) {
            int ox = left + x * block_size_x + threadIdx.x, oy = top + threadIdx.y * tile_y + y;
            if (ox < out_w && oy < out_h) out[oy * out_w + ox] = sum[y][x];
        }
}

#ifndef kernel_tuner
extern "C" void solve(const float* image, const float* filter, float* out, int height, int width, int ksize) {
    dim3 grid((width - ksize) / (block_size_x * tile_x) + 1, (height - ksize) / (block_size_y * tile_y) + 1);
    conv2d<<<grid, dim3(block_size_x, block_size_y)>>>(image, filter, out, height, width, ksize);
}
#endif
