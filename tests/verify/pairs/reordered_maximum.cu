__global__ void k(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows || cols == 0) return;
    float best = x[r * cols];
    for (int c = 1; c < cols; c++) if (x[r * cols + c] > best) best = x[r * cols + c];
    y[r] = best;
}
void run(const float* x, float* y, int rows, int cols) { k<<<(rows + 63) / 64, 64>>>(x, y, rows, cols); }
