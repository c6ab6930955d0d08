#include <cuda_runtime.h>

__device__ inline int clampi(int v, int lo, int hi) { return v < lo ? lo : v > hi ? hi : v; }

// A box blur whose window is clamped to the image.
__global__ void blur(const float *img, float *dst, int h, int w, int radius) {
	int y = blockIdx.x * blockDim.x + threadIdx.x;  // row
	int x = blockIdx.y * blockDim.y + threadIdx.y;  // column
	if (!(x < w && y < h))
		return;
	float total = 0;
	for (int j = y - radius; j <= y + radius; j++) {
		const float *line = img + clampi(j, 0, h - 1) * w;
		for (int i = -radius; i <= radius; i++)
			total = total + line[clampi(x + i, 0, w - 1)];
	}
	dst[y * w + x] = total / ((2 * radius + 1) * (2 * radius + 1));
}

extern "C" void solve(const float *img, float *dst, int h, int w, int radius) {
	dim3 threads(8, 8), grid;
	grid.x = (h - 1) / threads.x + 1;
	grid.y = (w - 1) / threads.y + 1;
	blur << <grid, threads>> >(img, dst, h, w, radius);
}
