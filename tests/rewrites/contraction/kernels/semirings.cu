// Folds for which zero padding is not neutral, and one with several sums, in double precision.
__global__ void relax(const float* left, const float* right, float* shortest, int n, int m, int via) {
    int from = threadIdx.x + blockDim.x * blockIdx.x, to = threadIdx.y + blockDim.y * blockIdx.y;
    if (from < n && to < m) {
        float best = 1e30f;
        int v = 0;
        while (v < via) {
            float through = left[from * via + v] + right[v * m + to];
            if (through < best) best = through;
            v++;
        }
        shortest[from * m + to] = best;
    }
}

__global__ void compare(const float* p, const float* q, double* ratio, int n, int m, int via) {
    int i = blockIdx.y, j = blockIdx.x * 64 + threadIdx.x;
    if (j >= m) return;
    double apart = 0, together = 1;
    for (int d = 1; d <= via; ++d) {
        double u = p[i * via + d - 1], v = q[(d - 1) * m + j];
        apart += fabs(u - v);
        together = together + (u + v + 1) * (u + v + 1);
    }
    ratio[j * n + i] = apart / together;
}

extern "C" void solve(const float* left, const float* right, float* shortest, double* ratio, int n, int m, int via) {
    relax<<<dim3((n + 7) / 8, (m + 31) / 32), dim3(8, 32)>>>(left, right, shortest, n, m, via);
    compare<<<dim3((m + 63) / 64, n), 64>>>(left, right, ratio, n, m, via);
}
