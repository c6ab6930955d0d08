// Skewness, excess kurtosis and the Jarque-Bera normality statistic of many samples.
// One block handles one sample (a row of obs). A constant sample gets zeros.
#include <cuda_runtime.h>

constexpr int kThreads = 256;

__device__ float block_total(float value) {
  __shared__ float partial[kThreads];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (int half = kThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    __syncthreads();
  }
  float total = partial[0];
  __syncthreads();  // partial is reused by the next call
  return total;
}

__global__ void describe(const float* obs, float* skewness, float* kurtosis, float* jarque_bera, int n) {
  const float* sample = obs + static_cast<size_t>(blockIdx.x) * n;

  float sum = 0.0f;
  for (int i = threadIdx.x; i < n; i += kThreads) sum += sample[i];
  const float mean = block_total(sum) / n;

  float m2 = 0.0f, m3 = 0.0f, m4 = 0.0f;
  for (int i = threadIdx.x; i < n; i += kThreads) {
    const float d = sample[i] - mean;
    m2 += d * d;
    m3 += d * d * d;
    m4 += d * d * d * d;
  }
  m2 = block_total(m2) / n;
  m3 = block_total(m3) / n;
  m4 = block_total(m4) / n;

  if (threadIdx.x == 0) {
    const float s = m2 > 0.0f ? m3 / (m2 * sqrtf(m2)) : 0.0f;
    const float k = m2 > 0.0f ? m4 / (m2 * m2) - 3.0f : 0.0f;
    skewness[blockIdx.x] = s;
    kurtosis[blockIdx.x] = k;
    jarque_bera[blockIdx.x] = n / 6.0f * (s * s + k * k / 4.0f);
  }
}

extern "C" void solve(const float* obs, float* skewness, float* kurtosis, float* jarque_bera, int samples, int n) {
  describe<<<samples, kThreads>>>(obs, skewness, kurtosis, jarque_bera, n);
}
