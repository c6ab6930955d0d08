#include <cuda_fp16.h>
#include <cuda_runtime.h>

__global__ void extremes(const half* x, int* first_max, int* last_min, float* range, int rows, int cols) {
    for (int r = blockIdx.x * blockDim.x + threadIdx.x; r < rows; r += gridDim.x * blockDim.x) {
        const half* row = x + (size_t)r * cols;
        int top = 0;
        for (int c = 1; c < cols; c++)
            if (roundf(__half2float(row[c])) > roundf(__half2float(row[top]))) top = c;
        float low = INFINITY, exact = 0;
        int where = -1;
        for (int c = 0; c < cols; c++) {
            float v = roundf(__half2float(row[c]));
            if (low >= v) {
                low = v;
                where = c;
                exact = __half2float(row[c]);
            }
        }
        first_max[r] = top;
        last_min[r] = where;
        range[r] = __half2float(row[top]) - exact;
    }
}

extern "C" void solve(const half* x, int* first_max, int* last_min, float* range, int rows, int cols) {
    extremes<<<32, 64>>>(x, first_max, last_min, range, rows, cols);
}
