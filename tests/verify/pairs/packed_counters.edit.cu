__global__ void count(const unsigned char* x, unsigned* bins, int n) {
    unsigned packed = 0;
    for (size_t i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) packed += 1u << 8 * (x[i] & 3);
    for (int b = 0; b < 4; b++) atomicAdd(&bins[b], packed >> 8 * b & 255);
}
void run(const unsigned char* x, unsigned* bins, int n) {
    cudaMemsetAsync(bins, 0, 4 * sizeof(unsigned));
    count<<<132, 256>>>(x, bins, n);
}
