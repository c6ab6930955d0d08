// One thread for each row, which either stores its exponentials or computes them twice.
constexpr int UNROLL = unroll_by;

__global__ void __launch_bounds__(block_size_x)
softmax(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
    int row = blockIdx.x * block_size_x + threadIdx.x;
    if (row >= rows) return;
    const float* in = x + row * cols;
    float* out = y + row * cols;
    float top = in[0], total = 0.0f;
#pragma unroll UNROLL
    for (int j = 0; j < cols; j++) top = fmaxf(top, in[j]);
#pragma unroll UNROLL
    for (int j = 0; j < cols; j++) {
        float value = expf(in[j] - top);
        if (!recompute) out[j] = value;
        total += value;
    }
    float scale = 1.0f / total;
#pragma unroll UNROLL
    for (int j = 0; j < cols; j++) out[j] = (recompute ? expf(in[j] - top) : out[j]) * scale;
}

#ifndef kernel_tuner
extern "C" void solve(const float* x, float* y, int rows, int cols) {
    softmax<<<(rows - 1) / block_size_x + 1, block_size_x>>>(x, y, rows, cols);
}
#endif
