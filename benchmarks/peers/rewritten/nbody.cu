// The other bodies pass through shared memory, and block_size_y threads share each body's sum.
constexpr int UNROLL = unroll_by, THREADS = block_size_x * block_size_y;

__global__ void __launch_bounds__(THREADS)
nbody(const float* __restrict__ pos, const float* __restrict__ mass, float* __restrict__ acc, int n) {
    __shared__ float4 others[THREADS];
    int first = blockIdx.x * block_size_x * tile_x + threadIdx.x, thread = threadIdx.y * block_size_x + threadIdx.x;
    float3 own[tile_x], sum[tile_x] = {};
#pragma unroll
    for (int t = 0; t < tile_x; t++) own[t] = ((const float3*)pos)[min(first + t * block_size_x, n - 1)];
    for (int start = 0; start < n; start += THREADS) {
        int j = start + thread;
        others[thread] = j < n ? float4{pos[3 * j], pos[3 * j + 1], pos[3 * j + 2], mass[j]} : float4{};
        __syncthreads();
#pragma unroll UNROLL
        for (int k = 0; k < block_size_x; k++) {
            float4 other = others[threadIdx.y * block_size_x + k];
#pragma unroll
            for (int t = 0; t < tile_x; t++) {
                float dx = other.x - own[t].x, dy = other.y - own[t].y, dz = other.z - own[t].z;
                float inv = rsqrtf(0.01f + dx * dx + dy * dy + dz * dz);
                float w = other.w * inv * inv * inv;
                sum[t].x += w * dx, sum[t].y += w * dy, sum[t].z += w * dz;
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int t = 0; t < tile_x; t++) {
        others[thread] = float4{sum[t].x, sum[t].y, sum[t].z, 0.0f};
        __syncthreads();
        if (threadIdx.y == 0 && first + t * block_size_x < n) {
            for (int y = 1; y < block_size_y; y++) {
                float4 part = others[y * block_size_x + threadIdx.x];
                sum[t].x += part.x, sum[t].y += part.y, sum[t].z += part.z;
            }
            ((float3*)acc)[first + t * block_size_x] = sum[t];
        }
        __syncthreads();
    }
}

#ifndef kernel_tuner
extern "C" void solve(const float* pos, const float* mass, float* acc, int n) {
    nbody<<<(n - 1) / (block_size_x * tile_x) + 1, dim3(block_size_x, block_size_y)>>>(pos, mass, acc, n);
}
#endif
