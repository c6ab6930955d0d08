"""The length of each row of a matrix, with a thread for each row."""

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void row_norms(const float* x, float* norms, int rows, int cols) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float squares = 0.0f;
    for (int i = 0; i < cols; i++) squares += x[row * cols + i] * x[row * cols + i];
    norms[row] = sqrtf(squares);
}
"""
kernel = cp.RawKernel(SOURCE, "row_norms")


def row_norms(x):
    rows, cols = x.shape
    norms = cp.empty(rows, cp.float32)
    threads = 128
    kernel(((rows + threads - 1) // threads,), (threads,), (x, norms, np.int32(rows), np.int32(cols)))
    return norms
