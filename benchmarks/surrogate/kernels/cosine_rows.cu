// Cosine similarity of matching rows, a thread to a row.
#include <cuda_runtime.h>

__global__ void cosine(const float* a, const float* b, float* out, int rows, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    float ab = 0.0f, aa = 1e-6f, bb = 1e-6f;
    for (int j = 0; j < cols; j++) {
        float u = a[i * cols + j], v = b[i * cols + j];
        ab += u * v;
        aa += u * u;
        bb += v * v;
    }
    out[i] = ab / (sqrtf(aa) * sqrtf(bb));
}

extern "C" void solve(const float* a, const float* b, float* out, int rows, int cols) {
    cosine<<<(rows + 255) / 256, 256>>>(a, b, out, rows, cols);
}
