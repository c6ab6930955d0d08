// An extension for setup.py or cpp_extension.load, with a forward and a backward pass for three types.
//   optiml optimize examples/pytorch/scale_norm.cu --entry forward

#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#define THREADS 64
#define CHECK_INPUT(t) TORCH_CHECK(t.is_cuda() && t.is_contiguous(), #t " must be contiguous, on a GPU")

namespace {

template <typename scalar_t>
__global__ void normalise(const scalar_t* __restrict__ in, scalar_t* __restrict__ out, int64_t count, int64_t width,
                          float gain) {
  const int64_t r = blockIdx.x * THREADS + threadIdx.x;
  if (r < count) {
    float squares = 0;
    for (int64_t k = 0; k < width; ++k) {
      const float v = in[r * width + k];
      squares += v * v;
    }
    const float factor = gain * rsqrtf(squares + 1e-6f);
    for (int64_t k = 0; k < width; ++k) out[r * width + k] = static_cast<float>(in[r * width + k]) * factor;
  }
}

template <typename scalar_t>
__global__ void rescale(const scalar_t* __restrict__ grad, scalar_t* __restrict__ out, int64_t n, float gain) {
  const int64_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i < n) out[i] = static_cast<float>(grad[i]) * gain;
}

}  // namespace

at::Tensor forward(const at::Tensor& input, double gain) {
  CHECK_INPUT(input);
  const at::cuda::CUDAGuard guard(input.device());
  auto output = at::empty_like(input);
  const auto count = input.size(0), width = input.size(1);
  const dim3 grid((count + THREADS - 1) / THREADS);
  auto stream = at::cuda::getCurrentCUDAStream();

  AT_DISPATCH_FLOATING_TYPES_AND_HALF(input.scalar_type(), "normalise", ([&] {
    normalise<scalar_t><<<grid, THREADS, 0, stream>>>(
        input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), count, width, gain);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }));
  return output;
}

// The straight-through estimate of the gradient.
at::Tensor backward(const at::Tensor& grad, double gain) {
  CHECK_INPUT(grad);
  auto result = at::empty_like(grad);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(grad.scalar_type(), "rescale", ([&] {
    rescale<scalar_t><<<(grad.numel() + THREADS - 1) / THREADS, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
        grad.data_ptr<scalar_t>(), result.data_ptr<scalar_t>(), grad.numel(), gain);
  }));
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &forward);
  m.def("backward", &backward);
}
