__global__ void row_sums(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * 64 + threadIdx.x;
    if (r >= rows) return;
    float sum = 0;
    for (int c = 0; c < cols; c++) sum += x[(size_t)r * cols + c];
    y[r] = sum;
}
void run(const float* x, float* y, int rows, int cols) { row_sums<<<(rows + 63) / 64, 64>>>(x, y, rows, cols); }
