// Vector loads, a reduction by shuffles, and one atomic for each block.
struct __align__(4 * vector_width) Vector {
    float at[vector_width];
};

__device__ float warp_sum(float value) {
    for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    return value;
}

__global__ void __launch_bounds__(block_size_x) reduce_sum(const float* __restrict__ src, float* total, int n) {
    __shared__ float partial[block_size_x / 32];
    float sum = 0.0f;
#pragma unroll
    for (int step = 0; step < tile_x; step++) {
        int i = (blockIdx.x * tile_x + step) * block_size_x + threadIdx.x;
        Vector values = i < n / vector_width ? ((const Vector*)src)[i] : Vector{};
#pragma unroll
        for (int lane = 0; lane < vector_width; lane++) sum += values.at[lane];
    }
    if (blockIdx.x == 0 && threadIdx.x < n % vector_width) sum += src[n - 1 - threadIdx.x];
    sum = warp_sum(sum);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    sum = warp_sum(threadIdx.x < block_size_x / 32 ? partial[threadIdx.x] : 0.0f);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

#ifndef kernel_tuner
extern "C" void solve(const float* src, float* total, int n) {
    cudaMemsetAsync(total, 0, sizeof(float));
    reduce_sum<<<(n - 1) / (block_size_x * tile_x * vector_width) + 1, block_size_x>>>(src, total, n);
}
#endif
