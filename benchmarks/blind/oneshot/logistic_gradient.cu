#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

// Programmatic dependent launch.
static __device__ __forceinline__ void pdl_go() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
static __device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
template <class... P, class... A>
static void launch_pdl(void (*k)(P...), dim3 g, dim3 b, size_t smem, A... a) {
    cudaLaunchConfig_t c = {};
    cudaLaunchAttribute at;
    at.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    at.val.programmaticStreamSerializationAllowed = 1;
    c.gridDim = g; c.blockDim = b; c.dynamicSmemBytes = smem; c.attrs = &at; c.numAttrs = 1;
    cudaLaunchKernelEx(&c, k, P(a)...);
}

static int sm_count() {
    static int n = 0;
    if (!n) { int d = 0; cudaGetDevice(&d); cudaDeviceGetAttribute(&n, cudaDevAttrMultiProcessorCount, d); }
    return n;
}

// One pass over X: a warp keeps its rows in registers for both the dot product and the gradient.
__global__ void decay(const float *w, float *grad, int D, float l2) {
    pdl_go();
    int d = blockIdx.x * blockDim.x + threadIdx.x;
    if (d < D) grad[d] = l2 * w[d];
}

template <int NV, int R, bool VEC>
__global__ void __launch_bounds__(256, 2) fused(const float *__restrict__ X, const float *__restrict__ lab,
        const float *__restrict__ w, float *__restrict__ err, float *grad, int N, int D, float bias) {
    __shared__ float red[8][NV * 128];
    const int lane = threadIdx.x & 31, wp = threadIdx.x >> 5;
    auto col = [&](int k) { return VEC ? (k >> 2) * 128 + 4 * lane + (k & 3) : 32 * k + lane; };
    float wr[4 * NV], g[4 * NV];
#pragma unroll
    for (int k = 0; k < 4 * NV; k++) { wr[k] = col(k) < D ? w[col(k)] : 0.f; g[k] = 0.f; }
    for (long long r0 = (blockIdx.x * 8 + wp) * R; r0 < N; r0 += gridDim.x * 8 * R) {
        float x[R][4 * NV], z[R];
#pragma unroll
        for (int r = 0; r < R; r++) {
            const float *p = X + (size_t)min(r0 + r, (long long)N - 1) * D;
#pragma unroll
            for (int k = 0; k < 4 * NV; k += 4) {
                if (VEC) {
                    float4 v = make_float4(0, 0, 0, 0);
                    if (col(k) < D) v = __ldcs((const float4 *)(p + col(k)));
                    x[r][k] = v.x; x[r][k + 1] = v.y; x[r][k + 2] = v.z; x[r][k + 3] = v.w;
                } else {
#pragma unroll
                    for (int j = k; j < k + 4; j++) x[r][j] = col(j) < D ? p[col(j)] : 0.f;
                }
            }
        }
        const long long mine = r0 + (lane & (R - 1));
        const float y = mine < N ? lab[mine] : 0.f;
#pragma unroll
        for (int r = 0; r < R; r++) {
            z[r] = 0.f;
#pragma unroll
            for (int k = 0; k < 4 * NV; k++) z[r] = fmaf(x[r][k], wr[k], z[r]);
        }
#pragma unroll
        for (int h = R / 2; h; h >>= 1) {
            const bool up = lane & h;
#pragma unroll
            for (int i = 0; i < h; i++) z[i] = (up ? z[i + h] : z[i]) + __shfl_xor_sync(FULL, up ? z[i] : z[i + h], h);
        }
#pragma unroll
        for (int s = R; s < 32; s <<= 1) z[0] += __shfl_xor_sync(FULL, z[0], s);
        float e = 1.f / (1.f + expf(-(z[0] + bias))) - y;
        if (mine >= N) e = 0.f;
        else if (lane < R) err[mine] = e;
#pragma unroll
        for (int r = 0; r < R; r++) {
            const float er = __shfl_sync(FULL, e, r);
#pragma unroll
            for (int k = 0; k < 4 * NV; k++) g[k] = fmaf(er, x[r][k], g[k]);
        }
    }
#pragma unroll
    for (int k = 0; k < 4 * NV; k++) red[wp][col(k)] = g[k];
    __syncthreads();
    pdl_wait();
    for (int d = threadIdx.x; d < D; d += 256) {
        float s = 0.f;
#pragma unroll
        for (int i = 0; i < 8; i++) s += red[i][d];
        atomicAdd(grad + d, s / N);
    }
}

__global__ void forward(const float *X, const float *lab, const float *w, float *err, int N, int D, float bias) {
    size_t row = (size_t)blockIdx.x * 8 + (threadIdx.x >> 5);
    if (row >= (size_t)N) return;
    float z = 0.f;
#pragma unroll 8
    for (int d = threadIdx.x & 31; d < D; d += 32) z += X[row * D + d] * w[d];
    for (int s = 16; s; s >>= 1) z += __shfl_xor_sync(FULL, z, s);
    if (!(threadIdx.x & 31)) err[row] = 1.f / (1.f + expf(-(z + bias))) - lab[row];
}
__global__ void backward(const float *X, const float *err, float *grad, int N, int D) {
    int first = blockIdx.x * 256, count = min(256, N - first);
    for (int d = blockIdx.y * 256 + threadIdx.x; d < D; d += gridDim.y * 256) {
        float g = 0.f;
#pragma unroll 8
        for (int i = 0; i < count; i++) g += err[first + i] * X[(size_t)(first + i) * D + d];
        atomicAdd(grad + d, g / N);
    }
}

extern "C" void solve(const float *X, const float *labels, const float *w, float *err, float *grad,
                      int N, int D, float bias, float l2) {
    decay<<<(D + 255) / 256, 256>>>(w, grad, D, l2);
    if (D > 1024) {
        forward<<<(N + 7) / 8, 256>>>(X, labels, w, err, N, D, bias);
        backward<<<dim3((N + 255) / 256, min(1024, (D + 255) / 256)), 256>>>(X, err, grad, N, D);
        return;
    }
    bool vec = D % 4 == 0 && (uintptr_t)X % 16 == 0;
    auto k = D <= 128 ? (vec ? fused<1, 8, true> : fused<1, 8, false>)
           : D <= 512 ? (vec ? fused<4, 4, true> : fused<4, 2, false>)
                      : (vec ? fused<8, 1, true> : fused<8, 1, false>);
    launch_pdl(k, min(2 * sm_count(), (N + 31) / 32), 256, 0, X, labels, w, err, grad, N, D, bias);
}
