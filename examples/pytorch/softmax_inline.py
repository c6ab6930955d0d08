"""A softmax with one thread for each row, compiled by `load_inline`.

optiml optimize examples/pytorch/softmax_inline.py --arg rows=8192 --arg cols=2048
"""

import torch
from torch.utils.cpp_extension import load_inline

cuda_source = """
#include <torch/extension.h>

__global__ void softmax_kernel(const float* x, float* y, int rows, int cols) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float peak = -INFINITY;
    for (int c = 0; c < cols; c++) peak = fmaxf(peak, x[row * cols + c]);
    float total = 0.0f;
    for (int c = 0; c < cols; c++) total += expf(x[row * cols + c] - peak);
    for (int c = 0; c < cols; c++) y[row * cols + c] = expf(x[row * cols + c] - peak) / total;
}

torch::Tensor softmax(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.scalar_type() == torch::kFloat32, "x must hold floats on a GPU\\n");
    x = x.contiguous();
    int cols = x.size(-1);
    int rows = x.numel() / cols;
    auto y = torch::empty_like(x);

    const int threads = 128;
    const int blocks = (rows + threads - 1) / threads;
    softmax_kernel<<<blocks, threads>>>(x.data_ptr<float>(), y.data_ptr<float>(), rows, cols);
    return y;
}
"""

extension = load_inline(
    name="row_softmax",
    cpp_sources="torch::Tensor softmax(torch::Tensor x);",
    cuda_sources=cuda_source,
    functions=["softmax"],
)


class Softmax(torch.nn.Module):
    def forward(self, x):
        return extension.softmax(x)


if __name__ == "__main__":
    scores = torch.randn(8192, 2048, device="cuda")
    torch.testing.assert_close(Softmax()(scores), scores.softmax(-1))
    print("agrees with torch.softmax")
