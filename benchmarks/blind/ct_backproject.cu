// Parallel-beam CT backprojection of an already filtered sinogram (numViews x numBins).
#include <cuda_runtime.h>
#include <math.h>

__device__ float readBin(const float* view, int bin, int numBins) {
  if (bin < 0 || bin >= numBins) return 0.0f;
  return view[bin];
}

__global__ void backprojectKernel(const float* sinogram, const float* angles, float* slice,
                                  int size, int numViews, int numBins) {
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  if (col >= size || row >= size) return;

  const float x = col - 0.5f * (size - 1);
  const float y = row - 0.5f * (size - 1);

  float total = 0.0f;
  for (int v = 0; v < numViews; ++v) {
    const float* view = sinogram + (size_t)v * numBins;
    float pos = x * cosf(angles[v]) + y * sinf(angles[v]) + 0.5f * (numBins - 1);
    int left = (int)floorf(pos);
    float frac = pos - left;
    total += (1.0f - frac) * readBin(view, left, numBins) + frac * readBin(view, left + 1, numBins);
  }
  slice[(size_t)row * size + col] = total * 3.14159265f / numViews;
}

extern "C" void solve(const float* sinogram, const float* angles, float* slice,
                      int size, int numViews, int numBins) {
  dim3 threads(16, 16);
  dim3 blocks((size + 15) / 16, (size + 15) / 16);
  backprojectKernel<<<blocks, threads>>>(sinogram, angles, slice, size, numViews, numBins);
}
