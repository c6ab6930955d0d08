// What `optiml doctor` builds, runs and times.
__global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}

void launch_twice(const float* x, float* y, int n) { twice<<<(n + 255) / 256, 256>>>(x, y, n); }
