__global__ void add_up(const float* x, float* mean, size_t n) {
    float sum = 0;
    for (size_t i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) sum += x[i];
    atomicAdd(mean, sum / (int)n);
}
void run(const float* x, float* mean, size_t n) {
    cudaMemsetAsync(mean, 0, sizeof(float));
    add_up<<<64, 256>>>(x, mean, n);
}
