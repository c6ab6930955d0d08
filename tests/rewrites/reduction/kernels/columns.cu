#include <cuda_runtime.h>

// Centres each column in place, and finds its largest entry.
__global__ void centre(float* a, float* mean, int* largest, int rows, int cols) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c < cols) {
        float sum = 0, best = -INFINITY;
        int at = 0;
        for (int r = 0; r < rows; r++) {
            float v = a[r * cols + c];
            sum += v;
            if (v > best) {
                best = v;
                at = r;
            }
        }
        mean[c] = sum / rows;
        largest[c] = at;
        for (int r = 0; r < rows; r++) a[r * cols + c] -= mean[c];
    }
}

extern "C" void solve(float* a, float* mean, int* largest, int rows, int cols) {
    centre<<<(cols + 255) / 256, 256>>>(a, mean, largest, rows, cols);
}
