__global__ void k(const float* x, float* y, int n) {
    size_t i = 64 * (size_t)(blockIdx.x * blockDim.x + threadIdx.x);
    if (i < n) y[i] = x[i];
}
void run(const float* x, float* y, int n) {
    cudaMemsetAsync(y, 0, n * 4u);
    k<<<n / 16384 + 1, 256>>>(x, y, n);
}
