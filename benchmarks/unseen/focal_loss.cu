// Sigmoid focal loss on logits with 0/1 targets, averaged over all anchors and classes.
//   loss = mean( alpha_t * (1 - p_t)^gamma * BCE(logit, target) )
#include <cuda_runtime.h>

__device__ float sigmoid(float z) {
    return 1.0f / (1.0f + expf(-z));
}

// the stable form of -t*log(p) - (1-t)*log(1-p)
__device__ float bce_with_logits(float z, float t) {
    return fmaxf(z, 0.0f) - z * t + log1pf(expf(-fabsf(z)));
}

__global__ void focal_forward(const float* logits, const float* targets, float* loss,
                              size_t numel, float alpha, float gamma) {
    size_t start = threadIdx.x + blockIdx.x * blockDim.x;
    size_t stride = gridDim.x * blockDim.x;

    float local = 0.0f;
    for (size_t i = start; i < numel; i += stride) {
        float t = targets[i];
        float p = sigmoid(logits[i]);
        float p_t = p * t + (1.0f - p) * (1.0f - t);
        float alpha_t = alpha * t + (1.0f - alpha) * (1.0f - t);
        local += alpha_t * powf(1.0f - p_t, gamma) * bce_with_logits(logits[i], t);
    }
    if (start < numel) {
        atomicAdd(loss, local / numel);
    }
}

extern "C" void solve(const float* logits, const float* targets, float* loss,
                      int anchors, int num_classes, float alpha, float gamma) {
    size_t numel = (size_t)anchors * num_classes;
    int threads = 256;
    int blocks = 256;
    cudaMemset(loss, 0, sizeof(float));
    focal_forward<<<blocks, threads>>>(logits, targets, loss, numel, alpha, gamma);
    cudaDeviceSynchronize();
}
