// Rotary position embedding of pairs of values.
#include <cuda_runtime.h>

__global__ void rotate(const float* in, float* out, int tokens, int pairs) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= tokens * pairs) return;
    float angle = (i / pairs % 16) * exp(-9.0 * (i % pairs) / pairs);
    out[2 * i] = in[2 * i] * cosf(angle) - in[2 * i + 1] * sinf(angle);
    out[2 * i + 1] = in[2 * i] * sinf(angle) + in[2 * i + 1] * cosf(angle);
}

extern "C" void solve(const float* in, float* out, int tokens, int pairs) {
    rotate<<<(tokens * pairs + 255) / 256, 256>>>(in, out, tokens, pairs);
}
