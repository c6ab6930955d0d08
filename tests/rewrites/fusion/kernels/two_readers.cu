// A softmax in three launches, the last two of which read the exponentials.
__global__ void exps(const float* x, const float* shift, float* e, int rows, int cols) {
    int c = blockIdx.x * 32 + threadIdx.x, r = blockIdx.y * 8 + threadIdx.y;
    if (r < rows && c < cols) e[(size_t)r * cols + c] = expf(x[(size_t)r * cols + c] - shift[r]);
}
__global__ void sums(const float* e, float* s, int rows, int cols) {
    int r = blockIdx.x * 64 + threadIdx.x;
    if (r >= rows) return;
    const float* row = e + (size_t)r * cols;
    float t = 0;
    for (int c = 0; c < cols; c++) t += row[c];
    s[r] = t;
}
__global__ void divide(const float* e, const float* s, float* y, int n, int cols) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = e[i] / s[i / cols];
}
extern "C" void solve(const float* x, const float* shift, float* y, int rows, int cols) {
    float *e, *s;
    cudaMalloc(&e, sizeof(float) * rows * cols);
    exps<<<dim3((cols + 31) / 32, (rows + 7) / 8), dim3(32, 8)>>>(x, shift, e, rows, cols);
    cudaMalloc(&s, sizeof(float) * rows);
    sums<<<(rows + 63) / 64, 64>>>(e, s, rows, cols);
    divide<<<(rows * cols + 255) / 256, 256>>>(e, s, y, rows * cols, cols);
    cudaFree(e);
    cudaFree(s);
}
