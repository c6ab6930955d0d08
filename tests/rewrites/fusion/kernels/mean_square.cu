// Squared differences.
__global__ void squares(const float* a, const float* b, float* d, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) { float e = a[i] - b[i]; d[i] = e * e; }
}

__global__ void total(const float* x, float* sum, int n) {
    __shared__ float part[256];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    part[threadIdx.x] = i < n ? x[i] : 0.0f;
    __syncthreads();
    for (int h = 128; h > 0; h >>= 1) { if (threadIdx.x < h) part[threadIdx.x] += part[threadIdx.x + h]; __syncthreads(); }
    if (threadIdx.x == 0) atomicAdd(sum, part[0] / n);
}

extern "C" void solve(const float* p, const float* t, float* loss, int n) {
    float* errors;
    size_t bytes = n * sizeof(float);
    cudaMalloc(&errors, bytes);
    int blocks = (n + 255) / 256;
    squares<<<blocks, 256>>>(p, t, errors, n);
    cudaDeviceSynchronize();
    cudaMemset(loss, 0, sizeof(float));
    total<<<blocks, 256>>>(errors, loss, n);
    cudaFree(errors);
}
