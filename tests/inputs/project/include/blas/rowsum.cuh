#pragma once

__global__ void rowsum(const real *matrix, real *sums, int rows, int cols)
{
   int r = blockIdx.x * BLOCK + threadIdx.x;
   if (r >= rows) return;
   real sum = 0;
   for (int c = 0; c < cols; c++) sum += matrix[r * cols + c];
   sums[r] = sum;
}
