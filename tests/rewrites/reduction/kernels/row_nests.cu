#include <cuda_runtime.h>

// x is [batch, channels, area]. Each channel also sums a prefix of its first plane, whose length the data decide.
__global__ void channel_sums(const float* x, float* mean, float* head, int batch, int channels, int area) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= channels) return;
    float sum = 2.0f;
    for (int n = 0; n < batch; n++)
        for (int p = 0; p < area; p++) sum += fabsf(x[(n * channels + c) * area + p]);
    mean[c] = sum / (batch * area);
    int length = (int)fminf(fabsf(x[c * area]) * 20, area);
    float part = 0;
    for (int p = 0; p < length; p += 2) part += fabsf(x[c * area + p]);
    head[c] = part;
}

extern "C" void solve(const float* x, float* mean, float* head, int batch, int channels, int area) {
    channel_sums<<<(channels + 31) / 32, 32>>>(x, mean, head, batch, channels, area);
}
