/*
 * Batch normalisation, training-mode forward pass, NCHW layout.
 * Every channel is normalised by its own mean and biased variance over N, H and W.
 */
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK_SIZE 256
#define AT(n, c, s) (((size_t)(n) * C + (c)) * HW + (s))

#define CUDA_CHECK(call)                                                              \
    do {                                                                              \
        cudaError_t e = (call);                                                       \
        if (e != cudaSuccess) {                                                       \
            fprintf(stderr, "%s:%d %s\n", __FILE__, __LINE__, cudaGetErrorString(e)); \
            exit(EXIT_FAILURE);                                                       \
        }                                                                             \
    } while (0)

__global__ void channelStats(const float *x, float *mean, float *var, int N, int C, int HW)
{
    __shared__ float sdata[BLOCK_SIZE];
    int c = blockIdx.x;
    int tid = threadIdx.x;

    /* mean */
    float acc = 0.0f;
    for (int n = 0; n < N; n++)
        for (int s = tid; s < HW; s += BLOCK_SIZE)
            acc += x[AT(n, c, s)];
    sdata[tid] = acc;
    __syncthreads();
    for (int step = BLOCK_SIZE / 2; step > 0; step >>= 1) {
        if (tid < step)
            sdata[tid] += sdata[tid + step];
        __syncthreads();
    }
    float mu = sdata[0] / ((float)N * HW);
    __syncthreads();

    /* variance */
    acc = 0.0f;
    for (int n = 0; n < N; n++)
        for (int s = tid; s < HW; s += BLOCK_SIZE) {
            float d = x[AT(n, c, s)] - mu;
            acc += d * d;
        }
    sdata[tid] = acc;
    __syncthreads();
    for (int step = BLOCK_SIZE / 2; step > 0; step >>= 1) {
        if (tid < step)
            sdata[tid] += sdata[tid + step];
        __syncthreads();
    }

    if (tid == 0) {
        mean[c] = mu;
        var[c] = sdata[0] / ((float)N * HW);
    }
}

__global__ void applyNorm(const float *x, const float *mean, const float *var, const float *scale,
                          const float *shift, float *y, size_t total, int C, int HW, float eps)
{
    size_t i = (size_t)blockIdx.x * BLOCK_SIZE + threadIdx.x;
    if (i < total) {
        int c = (i / HW) % C;
        y[i] = scale[c] * (x[i] - mean[c]) / sqrtf(var[c] + eps) + shift[c];
    }
}

extern "C" void solve(const float *x, const float *scale, const float *shift, float *y,
                      int N, int C, int H, int W, float eps)
{
    size_t total = (size_t)N * C * H * W;
    if (total == 0)
        return;

    float *d_mean, *d_var;
    CUDA_CHECK(cudaMalloc((void **)&d_mean, C * sizeof(float)));
    CUDA_CHECK(cudaMalloc((void **)&d_var, C * sizeof(float)));

    channelStats<<<C, BLOCK_SIZE>>>(x, d_mean, d_var, N, C, H * W);
    CUDA_CHECK(cudaGetLastError());

    int numBlocks = (total + BLOCK_SIZE - 1) / BLOCK_SIZE;
    applyNorm<<<numBlocks, BLOCK_SIZE>>>(x, d_mean, d_var, scale, shift, y, total, C, H * W, eps);
    CUDA_CHECK(cudaGetLastError());
    CUDA_CHECK(cudaDeviceSynchronize());

    CUDA_CHECK(cudaFree(d_mean));
    CUDA_CHECK(cudaFree(d_var));
}
