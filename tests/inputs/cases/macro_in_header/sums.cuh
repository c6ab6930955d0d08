#pragma once

// Adds up every STEP-th element of each row.
template <class T, int STEP>
__global__ void row_sums(const T* x, T* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    T sum = 0;
    for (int c = 0; c < cols; c += STEP) sum += x[r * cols + c];
    y[r] = sum;
}

#define LAUNCH_ROW_SUMS(T, STEP, x, y) row_sums<T, STEP><<<(rows + 127) / 128, 128>>>(x, y, rows, cols)
