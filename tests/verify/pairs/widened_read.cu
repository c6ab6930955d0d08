__global__ void norms(const float* x, float* y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = x[4 * (size_t)i] + x[4 * (size_t)i + 1] * x[4 * (size_t)i + 2];
}
void run(const float* x, float* y, int n) { norms<<<(n + 255) / 256, 256>>>(x, y, n); }
