/* Heat on a plate, in old C: sizes in macros, weights in constant memory, and two buffers that swap. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifndef WIDTH
#define WIDTH 2048
#define HEIGHT 1024
#endif
#define CELLS (WIDTH * HEIGHT)
#define STEPS 12
#define BLOCK 8

__constant__ float weight[2];
__device__ float energy;

__global__ void diffuse(float *now, float *next, int w, int h)
{
	int y = blockIdx.x * blockDim.x + threadIdx.x;
	int x = blockIdx.y * blockDim.y + threadIdx.y;
	if (x >= w || y >= h)
		return;
	float around = now[y * w + max(x - 1, 0)] + now[y * w + min(x + 1, w - 1)]
		+ now[max(y - 1, 0) * w + x] + now[min(y + 1, h - 1) * w + x];
	next[y * w + x] = weight[0] * now[y * w + x] + weight[1] * around;
}

__global__ void add_up(float *plate, int n)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n)
		atomicAdd(&energy, plate[i]);
}

int main(void)
{
	float weights[2] = { 0.6f, 0.1f }, sum;
	float *plate, *a, *b, *spare;
	dim3 grid, block(BLOCK, BLOCK);
	int i, step;
	FILE *out;

	srand(time(NULL));
	plate = (float *)malloc(CELLS * sizeof(float));
	for (i = 0; i < CELLS; i++)
		plate[i] = rand() % 100;
	cudaMalloc((void **)&a, CELLS * sizeof(float));
	cudaMalloc((void **)&b, CELLS * sizeof(float));
	cudaMemcpy(a, plate, CELLS * sizeof(float), cudaMemcpyHostToDevice);
	cudaMemcpyToSymbol(weight, weights, sizeof weights);

	grid.x = (HEIGHT + BLOCK - 1) / BLOCK;
	grid.y = (WIDTH + BLOCK - 1) / BLOCK;
	for (step = 0; step < STEPS; step++) {
		diffuse<<<grid, block>>>(a, b, WIDTH, HEIGHT);
		spare = a; a = b; b = spare;
	}
	printf("%d steps done\n", step);
	add_up<<<(CELLS + 255) / 256, 256>>>(a, CELLS);

	cudaMemcpyFromSymbol(&sum, energy, sizeof sum);
	cudaMemcpy(plate, a, CELLS * sizeof(float), cudaMemcpyDeviceToHost);
	printf("mean temperature %.2f\n", sum / CELLS);
	out = fopen("plate.bin", "wb");
	fwrite(plate, sizeof(float), CELLS, out);
	fclose(out);
	exit(0);
}
