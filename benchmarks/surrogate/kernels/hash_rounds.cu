// Mixes each key for some rounds.
#include <cuda_runtime.h>

__global__ void mix(const unsigned* keys, unsigned* out, int n, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned h = keys[i];
    for (int r = 0; r < rounds; r++) {
        h = (h ^ h >> 15) * 2246822519u + r;
        h = h << 13 | h >> 19;
    }
    out[i] = h;
}

extern "C" void solve(const unsigned* keys, unsigned* out, int n, int rounds) {
    mix<<<(n + 255) / 256, 256>>>(keys, out, n, rounds);
}
