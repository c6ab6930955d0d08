#include <cuda_bf16.h>
#include <cuda_fp16.h>

// out = 0.5 * a^T * b + 1
__global__ void transposed(const __nv_bfloat16* a, const __nv_bfloat16* b, float* out, int m, int n, int k) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id < m * n) {
        float sum = 1.0f;
        for (int l = 0; l < k; l++) sum += 0.5f * (float)a[l * m + id / n] * (float)b[l * n + id % n];
        out[id] = sum;
    }
}

// Each output sums over the channels of its own and of the previous position.
__global__ void shifted(const __half* x, const __half* w, __half* y, int m, int n, int k) {
    int position = blockIdx.x * blockDim.x + threadIdx.x, unit = blockIdx.y;
    if (position >= m) return;
    float sum = 0;
    for (int back = 0; back < 2; back++) {
        if (position - back < 0) continue;
        for (int c = 0; c < k; c++) {
            float input = __half2float(x[(position - back) * k + c]);
            sum += input * __half2float(w[(unit * 2 + back) * k + c]);
        }
    }
    y[position * n + unit] = __float2half(fmaxf(sum, 0.0f));
}

extern "C" void solve(const __nv_bfloat16* a, const __nv_bfloat16* b, const __half* x, const __half* w, float* out,
                      __half* y, int m, int n, int k) {
    transposed<<<(m * n + 127) / 128, 128>>>(a, b, out, m, n, k);
    shifted<<<dim3((m + 63) / 64, n), 64>>>(x, w, y, m, n, k);
}
