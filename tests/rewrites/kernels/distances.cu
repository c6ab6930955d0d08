// Squared distances between the rows of two matrices, one thread per row of the first.
__global__ void distances(const float* p, const float* q, float* d, int np, int nq, int dims) {
    int a = blockIdx.x * blockDim.x + threadIdx.x;
    int b, k;
    float gap, sum;
    if (a < np) {
        const float* mine = &p[a * dims];
        for (b = 0; b < nq; b++) {
            sum = 0;
            for (k = 0; k < dims; k++) {
                gap = mine[k] - q[b * dims + k];
                sum += gap * gap;
            }
            d[a * nq + b] = sum;
        }
    }
}

extern "C" void solve(const float* p, const float* q, float* d, int np, int nq, int dims) {
    distances<<<np / 64 + (np % 64 != 0), 64>>>(p, q, d, np, nq, dims);
}
