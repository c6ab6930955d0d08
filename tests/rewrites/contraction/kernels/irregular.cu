// Contractions with guards: a staged product, a padded convolution, two triangular ones and a rectified one.
#define TS 8

__global__ void staged(const float* a, const float* b, float* c, int rows, int cols, int depth) {
    __shared__ float left[TS * TS], right[TS][TS + 1];
    const int r = blockIdx.y * blockDim.y + threadIdx.y, s = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
    for (int base = 0; base < depth; base += TS) {
        int along = base + threadIdx.x;
        if (r < rows && along < depth) left[threadIdx.y * TS + threadIdx.x] = a[r * depth + along];
        else left[threadIdx.y * TS + threadIdx.x] = 0;
        right[threadIdx.x][threadIdx.y] = s < cols && base + threadIdx.y < depth ? b[s * depth + base + threadIdx.y] : 0;
        __syncthreads();
        for (int e = 0; e < TS; e++) total += left[threadIdx.y * TS + e] * right[threadIdx.x][e];
        __syncthreads();
    }
    if (r >= rows || s >= cols) return;
    c[r * cols + s] = 2 * total;
}

__global__ void convolve(const float* signal, const float* taps, float* response, int length, int filters, int channels) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, f = blockIdx.y;
    if (t >= length) return;
    float sum = 0.f;
    for (int c = 0; c < channels; c++)
        for (int tap = 0; tap < 3; tap++) {
            int at = t + tap - 1;
            if (at >= 0 && at < length) sum += signal[c * length + at] * taps[(f * channels + c) * 3 + tap];
        }
    response[f * length + t] = sum;
}

__global__ void gram(const float* a, float* g, int rows, int depth) {
    int i = blockIdx.y * 16 + threadIdx.y, j = blockIdx.x * 16 + threadIdx.x;
    if (i >= rows || j >= rows) return;
    if (j > i) {
        g[i * rows + j] = -1;
    } else {
        float dot = 0;
        for (int k = 0; k < depth; k++) dot -= a[i * depth + k] * a[j * depth + k];
        g[i * rows + j] = dot / depth;
    }
}

__global__ void causal(const float* a, const float* b, float* mixed, int cols, int depth) {
    int i = blockIdx.y, j = blockIdx.x * 32 + threadIdx.x;
    if (i >= depth || j >= cols) return;
    float sum = 0;
    for (int k = 0; k <= i; k++) sum += a[i * depth + k] * b[k * cols + j];
    mixed[i * cols + j] += sum;
}

__global__ void rectified(const float* a, const float* b, float* c, int cols, int depth) {
    int i = blockIdx.y, j = blockIdx.x * 32 + threadIdx.x;
    if (j >= cols) return;
    float sum = 0;
    for (int k = 0; k < depth; k++)
        if (a[i * depth + k] > 0) sum += a[i * depth + k] * b[k * cols + j];
    c[i * cols + j] += sum;
}

extern "C" void solve(const float* a, const float* b, const float* taps, float* c, float* response, float* g, int rows,
                      int cols, int depth) {
    staged<<<dim3((cols + TS - 1) / TS, (rows + TS - 1) / TS), dim3(TS, TS)>>>(a, b, c, rows, cols, depth);
    convolve<<<dim3((rows + 63) / 64, cols), 64>>>(a, taps, response, rows, cols, depth);
    gram<<<dim3((rows + 15) / 16, (rows + 15) / 16), dim3(16, 16)>>>(a, g, rows, depth);
    causal<<<dim3((cols + 31) / 32, rows), 32>>>(a, b, c, cols, depth);
    rectified<<<dim3((cols + 31) / 32, rows), 32>>>(a, b, c, cols, depth);
}
