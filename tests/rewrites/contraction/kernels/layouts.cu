#include <cuda_fp16.h>

// [images, channels, height, width] to [images, height, width, channels], scaled by channel.
__global__ void to_channels_last(const float* planes, const float* gain, half* pixels, int images, int channels,
                                 int height, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= images * height * width * channels) return;
    int c = i % channels;
    int x = i / channels % width;
    int y = i / (channels * width) % height;
    int image = i / (channels * width * height);
    float value = planes[((image * channels + c) * height + y) * width + x];
    pixels[i] = __float2half(value * gain[c]);
}

__global__ void flip(const float* in, float* out, int rows, int cols) {
    __shared__ float tile[32][32];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    if (x < cols && y < rows) tile[threadIdx.y][threadIdx.x] = in[y * cols + x];
    __syncthreads();
    x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
    if (x < rows && y < cols) out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}

extern "C" void solve(const float* planes, const float* gain, half* pixels, float* flipped, int images, int channels,
                      int height, int width) {
    int count = images * channels * height * width;
    to_channels_last<<<(count + 255) / 256, 256>>>(planes, gain, pixels, images, channels, height, width);
    flip<<<dim3((width + 31) / 32, (height + 31) / 32), dim3(32, 32)>>>(planes, flipped, height, width);
}
