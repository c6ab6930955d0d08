// im2col: unrolls the zero-padded square patches of a batch of NCHW images into columns.
// The result has shape (num, channels * ksize * ksize, height_col * width_col).
#include <cuda_runtime.h>

#define CUDA_KERNEL_LOOP(i, n)                                   \
  for (long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x; \
       i < (n); i += (long long)blockDim.x * gridDim.x)

const int CUDA_NUM_THREADS = 1024;

inline int GET_BLOCKS(const long long n) {
  return static_cast<int>((n + CUDA_NUM_THREADS - 1) / CUDA_NUM_THREADS);
}

template <typename Dtype>
__global__ void Im2ColKernel(const long long count, const Dtype* data_im,
    const int channels, const int height, const int width, const int ksize,
    const int pad, const int stride, const int height_col, const int width_col,
    Dtype* data_col) {
  CUDA_KERNEL_LOOP(index, count) {
    long long rest = index;
    const int w_col = rest % width_col;   rest /= width_col;
    const int h_col = rest % height_col;  rest /= height_col;
    const int kw = rest % ksize;          rest /= ksize;
    const int kh = rest % ksize;          rest /= ksize;
    const int c = rest % channels;
    const long long n = rest / channels;

    const int h_im = h_col * stride - pad + kh;
    const int w_im = w_col * stride - pad + kw;
    data_col[index] = (h_im >= 0 && w_im >= 0 && h_im < height && w_im < width)
        ? data_im[((n * channels + c) * height + h_im) * width + w_im]
        : Dtype(0);
  }
}

extern "C" void solve(const float* data_im, float* data_col, int num,
    int channels, int height, int width, int ksize, int pad, int stride) {
  if (height + 2 * pad < ksize || width + 2 * pad < ksize) return;
  const int height_col = (height + 2 * pad - ksize) / stride + 1;
  const int width_col = (width + 2 * pad - ksize) / stride + 1;
  const long long count = 1LL * num * channels * ksize * ksize * height_col * width_col;
  if (count == 0) return;
  Im2ColKernel<float><<<GET_BLOCKS(count), CUDA_NUM_THREADS>>>(count, data_im,
      channels, height, width, ksize, pad, stride, height_col, width_col, data_col);
}
