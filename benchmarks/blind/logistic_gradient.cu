// Full-batch gradient of L2-regularised logistic regression:
//   err = sigmoid(X w + bias) - labels,   grad = X^T err / N + l2 * w
#include <cuda_runtime.h>

const int BLOCK = 128;
const int ROWS_PER_BLOCK = 256;

// one block per training example
__global__ void forward(const float* X, const float* labels, const float* w, float* err, int D, float bias) {
    __shared__ float cache[BLOCK];
    size_t row = blockIdx.x;
    int t = threadIdx.x;

    float z = 0;
    for (int d = t; d < D; d += BLOCK) z += X[row * D + d] * w[d];
    cache[t] = z;
    __syncthreads();

    for (int stride = 1; stride < BLOCK; stride *= 2) {
        if (t % (2 * stride) == 0) cache[t] += cache[t + stride];
        __syncthreads();
    }
    if (t == 0) err[row] = 1.0f / (1.0f + expf(-(cache[0] + bias))) - labels[row];
}

__global__ void weight_decay(const float* w, float* grad, int D, float l2) {
    int d = blockIdx.x * blockDim.x + threadIdx.x;
    if (d < D) grad[d] = l2 * w[d];
}

// each block adds the contribution of a slab of examples
__global__ void backward(const float* X, const float* err, float* grad, int N, int D) {
    __shared__ float slab_err[ROWS_PER_BLOCK];
    int first = blockIdx.x * ROWS_PER_BLOCK;
    int count = min(ROWS_PER_BLOCK, N - first);

    for (int i = threadIdx.x; i < count; i += BLOCK) slab_err[i] = err[first + i];
    __syncthreads();

    for (int d = threadIdx.x; d < D; d += BLOCK) {
        float g = 0;
        for (int i = 0; i < count; i++) g += slab_err[i] * X[(size_t)(first + i) * D + d];
        atomicAdd(&grad[d], g / N);
    }
}

extern "C" void solve(const float* X, const float* labels, const float* w, float* err, float* grad,
                      int N, int D, float bias, float l2) {
    forward<<<N, BLOCK>>>(X, labels, w, err, D, bias);
    weight_decay<<<(D + BLOCK - 1) / BLOCK, BLOCK>>>(w, grad, D, l2);
    backward<<<(N + ROWS_PER_BLOCK - 1) / ROWS_PER_BLOCK, BLOCK>>>(X, err, grad, N, D);
}
