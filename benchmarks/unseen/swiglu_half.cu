// SwiGLU gate in half precision. Each input row is [gate | up], both `hidden` wide:
//   out[t, j] = silu(gate[t, j]) * up[t, j]
#include <cstdint>
#include <cuda_fp16.h>

namespace act {

constexpr int kThreads = 512;

template <typename T>
__device__ __forceinline__ T silu(const T& v) {
  return v / (T(1) + expf(-v));
}

template <typename scalar_t>
__global__ void silu_and_mul_kernel(scalar_t* __restrict__ out,
                                    const scalar_t* __restrict__ input,
                                    const int d) {
  const int64_t token = blockIdx.x;
  for (int64_t j = threadIdx.x; j < d; j += blockDim.x) {
    const float gate = static_cast<float>(input[token * 2 * d + j]);
    const float up = static_cast<float>(input[token * 2 * d + d + j]);
    out[token * d + j] = static_cast<scalar_t>(silu(gate) * up);
  }
}

}  // namespace act

extern "C" void solve(__half* out, const __half* gate_up, int num_tokens, int hidden) {
  if (num_tokens == 0 || hidden == 0) return;
  dim3 grid(num_tokens);
  dim3 block(hidden < act::kThreads ? hidden : act::kThreads);
  act::silu_and_mul_kernel<__half><<<grid, block>>>(out, gate_up, hidden);
}
