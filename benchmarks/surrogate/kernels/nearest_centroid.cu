// The squared distance from each point to its nearest centroid.
#include <cuda_runtime.h>

__global__ void nearest(const float* points, const float* centroids, float* best, int n, int clusters, int dims) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float least = INFINITY;
    for (int c = 0; c < clusters; c++) {
        float distance = 0.0f;
        for (int d = 0; d < dims; d++) {
            float gap = points[i * dims + d] - centroids[c * dims + d];
            distance += gap * gap;
        }
        least = fminf(least, distance);
    }
    best[i] = least;
}

extern "C" void solve(const float* points, const float* centroids, float* best, int n, int clusters, int dims) {
    nearest<<<(n + 127) / 128, 128>>>(points, centroids, best, n, clusters, dims);
}
