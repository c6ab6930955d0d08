__global__ void apply(const float* x, float* y, int n, float cut) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    y[i] = x[i] >= cut ? x[i] : 0;
}
void run(const float* x, float* y, int n, float cut) { apply<<<(n + 255) / 256, 256>>>(x, y, n, cut); }
