// Each thread computes a tile of outputs. With fixed_size, the loops over a filter of that size are unrolled.
__device__ __forceinline__ void correlate(
    const float* __restrict__ image, const float* __restrict__ filter, float* out, int height, int width, int ksize) {
    int left = blockIdx.x * block_size_x * tile_x + threadIdx.x;
    int top = (blockIdx.y * block_size_y + threadIdx.y) * tile_y;
    int out_h = height - ksize + 1, out_w = width - ksize + 1;
    float sum[tile_y][tile_x] = {};
#pragma unroll
    for (int fy = 0; fy < ksize; fy++)
#pragma unroll
        for (int fx = 0; fx < ksize; fx++)
#pragma unroll
            for (int y = 0; y < tile_y; y++)
#pragma unroll
                for (int x = 0; x < tile_x; x++) {
                    const float* row = image + min(top + y + fy, height - 1) * width;
                    sum[y][x] += (row + min(left + x * block_size_x, out_w - 1))[fx] * filter[fy * ksize + fx];
                }
#pragma unroll
    for (int y = 0; y < tile_y; y++)
#pragma unroll
        for (int x = 0; x < tile_x; x++) {
            int ox = left + x * block_size_x, oy = top + y;
            if (ox < out_w && oy < out_h) out[oy * out_w + ox] = sum[y][x];
        }
}

__global__ void __launch_bounds__(block_size_x * block_size_y)
conv2d(const float* __restrict__ image, const float* __restrict__ filter, float* out, int height, int width, int ksize) {
    if (fixed_size && ksize == fixed_size) correlate(image, filter, out, height, width, fixed_size);
    else correlate(image, filter, out, height, width, ksize);
}

#ifndef kernel_tuner
extern "C" void solve(const float* image, const float* filter, float* out, int height, int width, int ksize) {
    dim3 grid((width - ksize) / (block_size_x * tile_x) + 1, (height - ksize) / (block_size_y * tile_y) + 1);
    conv2d<<<grid, dim3(block_size_x, block_size_y)>>>(image, filter, out, height, width, ksize);
}
#endif
