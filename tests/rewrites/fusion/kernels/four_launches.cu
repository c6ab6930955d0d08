// Causal attention over interleaved heads: masked scores, a flat scaling, a softmax by blocks, and the mix.
#include <cstdio>
#define CHECK(call) do { cudaError_t e = (call); if (e != cudaSuccess) { printf("%s\n", cudaGetErrorString(e)); return; } } while (0)
__global__ void qk(const float* Q, const float* K, float* S, int N, int model, int dk) {
    int j = blockIdx.x * 16 + threadIdx.x, i = blockIdx.y * 16 + threadIdx.y, h = blockIdx.z;
    if (i < N && j < N) {
        if (j > i) { S[(h * N + i) * N + j] = -INFINITY; return; }
        float s = 0;
        for (int k = 0; k < dk; k++) s += Q[i * model + h * dk + k] * K[j * model + h * dk + k];
        S[(h * N + i) * N + j] = s;
    }
}
__global__ void scale(float* S, float by, int n) { int i = blockIdx.x * 256 + threadIdx.x; if (i < n) S[i] *= by; }
__global__ void softmax(const float* S, float* P, int cols) {
    __shared__ float part[128];
    const float* x = S + blockIdx.x * cols;
    float m = -1e30f;
    for (int j = threadIdx.x; j < cols; j += 128) m = fmaxf(m, x[j]);
    part[threadIdx.x] = m; __syncthreads();
    for (int s = 64; s > 0; s >>= 1) { if (threadIdx.x < s) part[threadIdx.x] = fmaxf(part[threadIdx.x], part[threadIdx.x + s]); __syncthreads(); }
    m = part[0]; __syncthreads();
    float z = 0;
    for (int j = threadIdx.x; j < cols; j += 128) z += expf(x[j] - m);
    part[threadIdx.x] = z; __syncthreads();
    for (int s = 64; s > 0; s >>= 1) { if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s]; __syncthreads(); }
    for (int j = threadIdx.x; j < cols; j += 128) P[blockIdx.x * cols + j] = expf(x[j] - m) / part[0];
}
__global__ void pv(const float* P, const float* V, float* O, int N, int model, int dk) {
    int c = blockIdx.x * 16 + threadIdx.x, i = blockIdx.y * 16 + threadIdx.y, h = blockIdx.z;
    if (i >= N || c >= dk) return;
    float s = 0;
    for (int j = 0; j < N; j++) s += P[(h * N + i) * N + j] * V[j * model + h * dk + c];
    O[i * model + h * dk + c] = s;
}
extern "C" void solve(const float* Q, const float* K, const float* V, float* O, int N, int model, int heads) {
    int dk = model / heads;
    float *S, *P;
    size_t bytes = sizeof(float) * heads * N * N;
    CHECK(cudaMalloc((void**)&S, bytes));
    CHECK(cudaMalloc((void**)&P, bytes));
    dim3 block(16, 16), grid((N + 15) / 16, (N + 15) / 16, heads);
    qk<<<grid, block>>>(Q, K, S, N, model, dk);
    CHECK(cudaDeviceSynchronize());
    scale<<<(heads * N * N + 255) / 256, 256>>>(S, 1.0f / sqrtf(dk), heads * N * N);
    softmax<<<heads * N, 128>>>(S, P, N);
    dim3 grid2((dk + 15) / 16, (N + 15) / 16, heads);
    pv<<<grid2, block>>>(P, V, O, N, model, dk);
    cudaFree(S);
    cudaFree(P);
}
