// Attention with a bias, whose scores accumulate in memory and whose maximum starts from the first.
__global__ void weights(const float* Q, const float* K, const float* bias, float* W, int M, int N, int d) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= M) return;
    float* w = &W[i * N];
    for (size_t j = 0; j < N; j++) {
        w[j] = 0;
        for (int k = 0; k < d; k++) w[j] += Q[i * d + k] * K[k * N + j];
        w[j] = w[j] / sqrtf(d) + bias[i * N + j];
    }
    float m = w[0];
    for (int j = 1; j < N; j++) m = w[j] > m ? w[j] : m;
    float z = 0;
    for (int j = 0; j < N; j++) { w[j] = expf(w[j] - m); z += w[j]; }
    for (int j = 0; j < N; j++) w[j] /= z;
}
__global__ void matmul(const float* A, const float* B, float* C, int m, int n, int k) {
    int c = blockIdx.x * 16 + threadIdx.x, r = blockIdx.y * 16 + threadIdx.y;
    if (r < m && c < n) { float s = 0; for (int l = 0; l < k; l++) s = fmaf(A[r * k + l], B[l * n + c], s); C[r * n + c] = s; }
}
extern "C" void solve(const float* Q, const float* K, const float* V, const float* bias, float* O, int M, int N, int d) {
    float* W = nullptr;
    cudaMalloc(&W, (size_t)M * N * sizeof(float));
    weights<<<(M + 127) / 128, 128>>>(Q, K, bias, W, M, N, d);
    matmul<<<dim3((d + 15) / 16, (M + 15) / 16), dim3(16, 16)>>>(W, V, O, M, d, N);
    cudaFree(W);
}
