__global__ void spread(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * 64 + threadIdx.x;
    if (r >= rows) return;
    float sums[8] = {};
    for (int c = 0; c < cols; c++) sums[(c + r) % 8] += x[(size_t)r * cols + c];
    y[r] = sums[r % 8];
}
void run(const float* x, float* y, int rows, int cols) { spread<<<(rows + 63) / 64, 64>>>(x, y, rows, cols); }
