__global__ void k(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = i % 64 == 0 ? x[i] : 0.0f;
}
void run(const float* x, float* y, int n) {
    k<<<(n + 255) / 256, 256>>>(x, y, n);
}
