// A plain answer to gated_norm_problem.py, with the signature that OptiML derives from that file.

__global__ void gated_norm(const float* x, const float* gate, const float* weight, float* out, int rows, int width) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float squares = 0.0f;
    for (int k = 0; k < width; k++) {
        float gated = x[row * width + k] / (1.0f + expf(-gate[row * width + k]));
        squares += gated * gated;
    }
    float scale = rsqrtf(squares / width + 1e-5f);
    for (int k = 0; k < width; k++)
        out[row * width + k] = x[row * width + k] / (1.0f + expf(-gate[row * width + k])) * scale * weight[k];
}

void forward(const float* x, const float* gate, const float* weight, float* out, int batch_size, int features,
             cudaStream_t stream) {
    gated_norm<<<(batch_size + 127) / 128, 128, 0, stream>>>(x, gate, weight, out, batch_size, features);
}
