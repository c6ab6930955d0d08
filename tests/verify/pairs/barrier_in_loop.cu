__global__ void k(const float* x, float* y, int rows, int cols) {
    __shared__ float part[2];
    int r = blockIdx.x;
    float s = 0;
    for (int c = threadIdx.x; c < cols; c += 64) s += x[(size_t)r * cols + c];
    for (int d = 16; d; d /= 2) s += __shfl_xor_sync(~0u, s, d);
    if (threadIdx.x % 32 == 0) part[threadIdx.x / 32] = s;
    __syncthreads();
    if (threadIdx.x == 0) y[r] = part[0] + part[1];
}
void run(const float* x, float* y, int rows, int cols) { k<<<rows, 64>>>(x, y, rows, cols); }
