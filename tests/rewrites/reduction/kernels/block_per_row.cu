#include <cuda_runtime.h>

constexpr int TPB = 128;

__global__ void log_softmax(const float* in, float* out, int cols) {
    extern __shared__ float buffer[];
    __shared__ float shift;
    const int tid = threadIdx.x;
    const float* x = in + (size_t)blockIdx.x * cols;
    float* y = out + (size_t)blockIdx.x * cols;

    float local = -INFINITY;
    for (int j = tid; j < cols; j += blockDim.x) local = fmaxf(local, x[j]);
    buffer[tid] = local;
    __syncthreads();
    for (int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (tid < s) buffer[tid] = fmaxf(buffer[tid], buffer[tid + s]);
        __syncthreads();
    }
    const float top = buffer[0];
    __syncthreads();

    buffer[tid] = 0.0f;
    for (int j = tid; j < cols; j += TPB) buffer[tid] += expf(x[j] - top);
    __syncthreads();
    int half_width = TPB / 2;
    while (half_width != 0) {
        if (tid < half_width) buffer[tid] += buffer[tid + half_width];
        __syncthreads();
        half_width /= 2;
    }
    if (tid == 0) shift = logf(buffer[0]);
    __syncthreads();
    for (int j = tid; j < cols; j += blockDim.x) y[j] = x[j] - top - shift;
}

extern "C" void solve(const float* in, float* out, int rows, int cols) {
    log_softmax<<<rows, TPB, TPB * sizeof(float)>>>(in, out, cols);
}
