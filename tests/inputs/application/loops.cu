// The loops that are marked may become graphs.
#include <cstdio>
#include <cstdlib>
#include <utility>

#define CHECK(call) if (call) exit(1)
#define THREADS (2 * 16)
#define STEP step

__global__ void mix(const int* x, int* y, int by) { y[threadIdx.x] = 3 * x[(threadIdx.x + 1) % 32] % 1009 + by; }

int main(int argc, char** argv) {
    int *a, *b, *c, steps = atoi(argv[1]), step, first;
    cudaMalloc(&a, 128), cudaMalloc(&b, 128), cudaMalloc(&c, 128);
    for (step = 0; step < steps; step++) {  // graph
        mix<<<1, THREADS>>>(a, b, 1);  // three buffers in turn
        CHECK(cudaDeviceSynchronize());
        std::swap(a, b);
        int* spare = b; b = c; c = spare;
    }
    for (int left = 3; left > 0; --left) mix<<<dim3(1), 32, 0>>>(a, c, step);  // graph
    for (int step = 0; step < 2; step++) mix<<<1, 32>>>(c, b, step);
    for (int step = 0; step < 2; step++) mix<<<1, 32>>>(b, a, STEP);
    for (int step = 0; step < 2; step++) mix<<<1, 32>>>(a, b, rand() % 2);
    for (int step = 0; step < 2; step++) mix<<<1, 32, 0, cudaStreamLegacy>>>(b, a, 2);
    for (int step = 0; step < 2; step++) {
        mix<<<1, 32>>>(a, b, 3);
        cudaMemcpy(&first, b, 4, cudaMemcpyDeviceToHost);
    }
    for (int step = 0; step < steps; step++) {
        mix<<<1, 32>>>(b, a, 4);
        std::swap(steps, argc);
    }
    mix<<<1, 32>>>(a, c, 5);
}
