// One block for each row. The first `kept` elements of each thread stay in registers, and the others are read again.
constexpr int UNROLL = unroll_by, REST = kept * block_size_x;
constexpr float LOWEST = -3.402823466e38f;

template <bool is_max>
__device__ float across_block(float value) {
    __shared__ float partial[block_size_x / 32];
    for (int offset = 16; offset > 0; offset /= 2) {
        float other = __shfl_xor_sync(0xffffffff, value, offset);
        value = is_max ? fmaxf(value, other) : value + other;
    }
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int i = 1; i < block_size_x / 32; i++) value = is_max ? fmaxf(value, partial[i]) : value + partial[i];
    return value;
}

__global__ void __launch_bounds__(block_size_x)
softmax(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    const float* in = x + blockIdx.x * cols;
    float* out = y + blockIdx.x * cols;
    float values[kept], top = LOWEST, total = 0.0f;
#pragma unroll
    for (int i = 0; i < kept; i++) {
        int j = i * block_size_x + threadIdx.x;
        values[i] = j < cols ? in[j] : LOWEST;
        top = fmaxf(top, values[i]);
    }
#pragma unroll UNROLL
    for (int j = REST + threadIdx.x; j < cols; j += block_size_x) top = fmaxf(top, in[j]);
    top = across_block<true>(top);
#pragma unroll
    for (int i = 0; i < kept; i++) total += values[i] = expf(values[i] - top);
#pragma unroll UNROLL
    for (int j = REST + threadIdx.x; j < cols; j += block_size_x) total += expf(in[j] - top);
    float scale = 1.0f / across_block<false>(total);
#pragma unroll
    for (int i = 0; i < kept; i++) {
        int j = i * block_size_x + threadIdx.x;
        if (j < cols) out[j] = values[i] * scale;
    }
#pragma unroll UNROLL
    for (int j = REST + threadIdx.x; j < cols; j += block_size_x) out[j] = expf(in[j] - top) * scale;
}

#ifndef kernel_tuner
extern "C" void solve(const float* x, float* y, int rows, int cols) {
    softmax<<<rows, block_size_x>>>(x, y, rows, cols);
}
#endif
