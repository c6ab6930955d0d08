// A library function whose callers never see the GPU: both pointers are to host memory.
#include <cuda_runtime.h>

__global__ void meanKernel(const float *table, float *means, int rows, int columns)
{
    const int column = blockDim.x * blockIdx.x + threadIdx.x;
    if (column < columns)
    {
        float sum = 0;
        for (int row = 0; row < rows; ++row)
        {
            sum += table[row * columns + column];
        }
        means[column] = sum / rows;
    }
}

extern "C" void columnMeans(const float *h_table, float *h_means, int rows, int columns)
{
    const size_t tableBytes = sizeof(float) * rows * columns;
    float *d_table = NULL, *d_means = NULL;
    cudaMalloc((void **)&d_table, tableBytes);
    cudaMalloc((void **)&d_means, columns * sizeof(float));
    cudaMemcpy(d_table, h_table, tableBytes, cudaMemcpyHostToDevice);

    int threadsPerBlock = 256;
    int blocksPerGrid = (columns + threadsPerBlock - 1) / threadsPerBlock;
    meanKernel<<<blocksPerGrid, threadsPerBlock>>>(d_table, d_means, rows, columns);

    cudaMemcpy(h_means, d_means, columns * sizeof(float), cudaMemcpyDeviceToHost);
    cudaFree(d_table);
    cudaFree(d_means);
}
