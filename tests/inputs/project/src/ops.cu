#include <stdio.h>
#include <helper_timer.h> /* from the old samples,
                             and never used */
#include "../common/types.h"
#include <blas/rowsum.cuh>

template <class T, int STEP>
__global__ void ramp(T *out, int n)
{
   int i = blockIdx.x * blockDim.x + threadIdx.x;
   if (i < n) out[i] = __shfl(T(i), 0) + STEP;
}

template <class T, int STEP>
void fillRamp(T *out, int n)
{
   ramp<T, STEP><<<(n + 31) / 32, 32>>>(out, n);
}

void sumRows(const real *matrix, real *sums, int rows, int cols)
{
   rowsum<<<(rows + BLOCK - 1) / BLOCK, BLOCK>>>(matrix, sums, rows, cols);
   cudaThreadSynchronize();
}

int clockKilohertz()
{
   cudaDeviceProp properties;
   cudaGetDeviceProperties(&properties, 0);
   return properties.clockRate;
}
