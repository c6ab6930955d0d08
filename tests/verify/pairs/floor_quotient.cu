__global__ void k(const float* x, float* y, int n, float s) {
    int i = (int)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    y[i] = floorf(x[i] / s);
}
void run(const float* x, float* y, int n, float s) {
    if (n == 0) return;
    
    k<<<(n + 255) / 256, 256>>>(x, y, n, s);
}
