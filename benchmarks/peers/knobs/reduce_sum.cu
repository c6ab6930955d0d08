// Each thread adds up several elements before its one atomic.
constexpr int UNROLL = unroll_by;

__global__ void __launch_bounds__(block_size_x) reduce_sum(const float* __restrict__ src, float* total, int n) {
    int first = blockIdx.x * block_size_x * tile_x + threadIdx.x;
    float sum = 0.0f;
#pragma unroll UNROLL
    for (int step = 0; step < tile_x; step++) {
        int i = first + step * block_size_x;
        sum += i < n ? src[i] : 0.0f;
    }
    if (first < n) atomicAdd(total, sum);
}

#ifndef kernel_tuner
extern "C" void solve(const float* src, float* total, int n) {
    cudaMemsetAsync(total, 0, sizeof(float));
    reduce_sum<<<(n - 1) / (block_size_x * tile_x) + 1, block_size_x>>>(src, total, n);
}
#endif
