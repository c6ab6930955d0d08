#include <utility>

struct Ring { int cells; float rate; };

__global__ void diffuse(const float* now, float* next, Ring ring);

extern "C" void solve(float* u, int cells, int steps) {
    Ring ring;
    ring.cells = cells;
    ring.rate = 0.25f;
    float* spare;
    cudaMalloc(&spare, cells * sizeof(float));
    float *now = u, *next = spare;
    for (int s = 0; s < 2 * steps; ++s) {
        diffuse<<<cells / 96 + 1, 96>>>(now, next, ring);
        cudaDeviceSynchronize();
        std::swap(now, next);
    }
    cudaFree(spare);
}

__global__ void diffuse(const float* now, float* next, Ring ring) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= ring.cells) return;
    int left = i == 0 ? ring.cells - 1 : i - 1, right = (i + 1) % ring.cells;
    next[i] = now[i] + ring.rate * (now[left] - 2 * now[i] + now[right]);
}
