__global__ void count(const unsigned char* x, unsigned* bins, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) atomicAdd(&bins[x[i] & 3], 1u);
}
void run(const unsigned char* x, unsigned* bins, int n) {
    cudaMemsetAsync(bins, 0, 4 * sizeof(unsigned));
    count<<<(n + 255) / 256, 256>>>(x, bins, n);
}
