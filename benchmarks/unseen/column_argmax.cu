// For every column of a row-major matrix, find the largest value and the first row that holds it.
#include "cuda_runtime.h"
#include "device_launch_parameters.h"

__global__ void FindColumnMax(float* pMatrix, float* pMaxVal, int* pMaxRow, int nRows, int nCols)
{
	int iCol = threadIdx.x + blockDim.x * blockIdx.x;
	if (iCol >= nCols)
	{
		return;
	}

	float fBest = pMatrix[iCol];
	int iBest = 0;
	for (int iRow = 1; iRow < nRows; ++iRow)
	{
		float fValue = pMatrix[iCol + (size_t)nCols * iRow];
		if (fValue > fBest)
		{
			fBest = fValue;
			iBest = iRow;
		}
	}
	pMaxVal[iCol] = fBest;
	pMaxRow[iCol] = iBest;
}

extern "C" void solve(float* pMatrix, float* pMaxVal, int* pMaxRow, int nRows, int nCols)
{
	if (nRows < 1) return;

	const int nThreads = 128;
	int nBlocks = nCols / nThreads + 1;
	FindColumnMax << <nBlocks, nThreads >> > (pMatrix, pMaxVal, pMaxRow, nRows, nCols);
	cudaDeviceSynchronize();
}
