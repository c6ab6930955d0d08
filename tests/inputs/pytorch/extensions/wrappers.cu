#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include "kernels/sums.cuh"

using torch::Tensor;

#ifndef TILE
#define TILE 16
#endif

struct Window { int size, step; };

inline unsigned cdiv(unsigned a, unsigned b) { return (a + b - 1) / b; }

__global__ void add_bias(const float *x, const float *bias, float *y, long n, int channels)
{
	long i = blockIdx.x * 256L + threadIdx.x;
	if (i < n) y[i] = x[i] + (bias ? bias[i % channels] : 0.f);
}

__global__ void pool(float *x, float *y, int total, int w, int ow, int k)
{
	CUDA_KERNEL_LOOP(i, total) y[i] = x[i / ow * w + i % ow * k];
}

__global__ void halve(half *x, int n)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) x[i] = __float2half(__half2float(x[i]) / 2);
}

__global__ void indexed(torch::PackedTensorAccessor32<float, 1> x) { x.data()[threadIdx.x] = 0; }

Tensor biased(Tensor x, c10::optional<Tensor> bias)
{
	Tensor y = torch::empty_like(x);
	const float *b = bias.has_value() ? bias->data_ptr<float>() : nullptr;
	int64_t n = x.numel();
	add_bias << <cdiv(n, 256), 256 >> > (x.data_ptr<float>(), b, y.data_ptr<float>(), n, x.size(-1));
	return y;
}

Tensor pooled(Tensor image, int k)
{
	auto x = image.contiguous();
	auto h = x.size(0);
	auto w = x.size(1);
	TORCH_CHECK(x.dim() == 2 && w % 2 == 0, "an even width");
	auto ow = w / k;
	auto y = torch::zeros({h, ow}, x.options());
	int blocks = cdiv(y.numel(), TILE * TILE);
	if (blocks > 1024) blocks = 1024;
	pool<<<blocks, TILE * TILE>>>(x.data_ptr<float>(), y.data_ptr<float>(), y.numel(), w, y.size(1), k);
	cudaDeviceSynchronize();
	return y;
}

Tensor total(Tensor x)
{
	const int n = x.numel(), parts = (n + PART - 1) / PART;
	Tensor partial = torch::empty({parts}, x.options());
	cudaStream_t s = at::cuda::getCurrentCUDAStream();
	part_sums<<<parts, 1, 0, s>>>(x.data_ptr<float>(), partial.data_ptr<float>(), n, PART);
	C10_CUDA_KERNEL_LAUNCH_CHECK();
	Tensor sum = torch::empty({1}, x.options());
	part_sums<<<1, 1, 0, s>>>(partial.data_ptr<float>(), sum.data_ptr<float>(), parts, parts);
	return sum;
}

void halve_(Tensor x)
{
	int n = x.size(0) * x.size(1);
	if (x.dtype() == torch::kHalf)
		halve<<<cdiv(x.numel(), 128), 128>>>(reinterpret_cast<half*>(x.data_ptr<at::Half>()), n);
	else
		x.div_(2);
}

void cleared(Tensor x) { indexed<<<1, 32>>>(x.packed_accessor32<float, 1>()); }

TORCH_LIBRARY(demo, m) { m.def("biased", biased); m.def("pooled", pooled); m.def("total", total); }
