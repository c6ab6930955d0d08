#include <cuda_runtime.h>

__global__ void describe(const float* x, float* spread, int* lowest, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    const float* p = x + (size_t)r * cols;
    float mean = 0, squares = 0;
    int count = 0;
    for (int j = 0; j < cols; j++) {
        float v = *p++;
        count++;
        float delta = v - mean;
        mean += delta / count;
        squares += delta * (v - mean);
    }
    float total = 0;
    for (const float* q = x + r * cols; q != x + (r + 1) * cols; ++q) total += fabsf(*q);
    spread[r] = squares / count + fabsf(mean) + total + fabsf(p[-1]);

    float low = INFINITY;
    int at = 0;
    int index = r * cols;
    for (int j = 0; j < cols; j++, index++) {
        float v = roundf(x[index]);
        at = v < low ? j : at;
        low = fminf(low, v);
    }
    lowest[r] = at;
}

extern "C" void solve(const float* x, float* spread, int* lowest, int rows, int cols) {
    describe<<<(rows + 127) / 128, 128>>>(x, spread, lowest, rows, cols);
}
