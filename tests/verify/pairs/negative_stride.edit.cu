__global__ void apply(const float* x, float* y, int n, int shift) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    y[i] = x[(i + shift) % n];
}
void run(const float* x, float* y, int n, int shift) { apply<<<(n + 255) / 256, 256>>>(x, y, n, shift); }
