#pragma once
#include <ATen/ATen.h>

constexpr int PART = 64;

__global__ void part_sums(const float *x, float *sums, int n, int each)
{
	float sum = 0;
	for (int i = blockIdx.x * each; i < min(n, (int)(blockIdx.x + 1) * each); i++) sum += x[i];
	sums[blockIdx.x] = sum;
}
