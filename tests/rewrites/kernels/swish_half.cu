#include <cuda_fp16.h>

namespace act {

template <typename T>
__device__ __forceinline__ float load(const T* p, size_t at) { return __half2float(p[at]); }

template <typename T>
__global__ void scaled_swish(const T* in, const T* gain, T* result, size_t count, int channels)
{
  size_t step = (size_t)gridDim.x * blockDim.x;
  size_t e = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  while (e < count) {
    // One gain per channel.
    float v = load(in, e) * load(gain, e % channels);
    result[e] = __float2half(v / (1.0f + expf(-v)));
    e += step;
  }
}

}  // namespace act

template <typename T>
static void launch(const T* in, const T* gain, T* result, int pixels, int channels, cudaStream_t stream)
{
  const size_t count = (size_t)pixels * channels;
  int blocks = (count + 127) / 128;
  if (blocks > 512) blocks = 512;
  act::scaled_swish<T><<<blocks, 128, 0, stream>>>(in, gain, result, count, channels);
}

extern "C" void solve(const half* in, const half* gain, half* result, int pixels, int channels, cudaStream_t stream)
{
  launch(in, gain, result, pixels, channels, stream);
}
