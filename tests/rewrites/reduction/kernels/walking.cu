__global__ void peak_so_far(const float* x, float* peaks, float* energy, int rows, int cols) {
    for (int r = blockIdx.x * blockDim.x + threadIdx.x; r < rows; r += gridDim.x * blockDim.x) {
        const float *in = x + r * cols, *stop = in + cols;
        float* out = &peaks[r * cols];
        float peak = -1e30f;
        while (stop > in) {
            peak = fmaxf(peak, *in++);
            *out++ = peak;
        }
        float sum = 0;
        for (const float *a = x + r * cols, *b = out - cols; a != stop; ++a, ++b) sum += *a * *b;
        energy[r] = sum;
    }
}

extern "C" void solve(const float* x, float* peaks, float* energy, int rows, int cols) {
    peak_so_far<<<2, 32>>>(x, peaks, energy, rows, cols);
}
