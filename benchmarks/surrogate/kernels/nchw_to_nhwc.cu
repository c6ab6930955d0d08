// Moves the channels of a batch of images to the last axis.
#include <cuda_runtime.h>

__global__ void permute(const float* in, float* out, int batch, int channels, int pixels) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= batch * channels * pixels) return;
    int p = i % pixels, c = i / pixels % channels, b = i / pixels / channels;
    out[(b * pixels + p) * channels + c] = in[i];
}

extern "C" void solve(const float* in, float* out, int batch, int channels, int pixels) {
    permute<<<(batch * channels * pixels + 255) / 256, 256>>>(in, out, batch, channels, pixels);
}
