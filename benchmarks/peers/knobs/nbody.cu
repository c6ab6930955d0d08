// Each thread keeps the sums of its bodies in registers.
constexpr int UNROLL = unroll_by;

__global__ void __launch_bounds__(block_size_x)
nbody(const float* __restrict__ pos, const float* __restrict__ mass, float* __restrict__ acc, int n) {
    int first = blockIdx.x * block_size_x * tile_x + threadIdx.x;
    float3 sum[tile_x] = {};
#pragma unroll UNROLL
    for (int j = 0; j < n; j++)
#pragma unroll
        for (int t = 0; t < tile_x; t++) {
            int i = min(first + t * block_size_x, n - 1);
            float dx = pos[3 * j] - pos[3 * i], dy = pos[3 * j + 1] - pos[3 * i + 1];
            float dz = pos[3 * j + 2] - pos[3 * i + 2], squared = dx * dx + dy * dy + dz * dz + 0.01f;
            float inv = use_rsqrt ? rsqrtf(squared) : 1.0f / sqrtf(squared);
            float w = mass[j] * inv * inv * inv;
            sum[t].x += w * dx, sum[t].y += w * dy, sum[t].z += w * dz;
        }
#pragma unroll
    for (int t = 0; t < tile_x; t++)
        if (first + t * block_size_x < n) ((float3*)acc)[first + t * block_size_x] = sum[t];
}

#ifndef kernel_tuner
extern "C" void solve(const float* pos, const float* mass, float* acc, int n) {
    nbody<<<(n - 1) / (block_size_x * tile_x) + 1, block_size_x>>>(pos, mass, acc, n);
}
#endif
