// Contractions that do not look like one. x is [c, n], w is [f, c, 3], y is [f, n] and g is [n, n].

__global__ void by_rows(const float* x, const float* w, float* y, int n, int c, int f) {
    int unit = blockIdx.x * blockDim.x + threadIdx.x;
    if (unit >= f) return;
    for (int t = 0; t < n; t++) {
        float sum = 0;
        for (int l = 0; l < c; l++) sum += w[unit * c + l] * x[l * n + t];
        y[unit * n + t] = sum;
    }
}

__global__ void grouped(const float* x, const float* w, float* y, int n, int c, int f, int groups, int total) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= total) return;
    int t = id % n, unit = id / n, group = unit / (f / groups), width = c / groups;
    float sum = 0;
    for (int l = 0; l < width; l++) sum += x[(group * width + l) * n + t] * w[unit * width + l];
    y[id] += sum;
}

__global__ void clipped(const float* x, const float* w, float* y, int n, int c) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, unit = blockIdx.y;
    if (t >= n) return;
    float sum = 0;
    for (int l = 0; l < c; l++)
        for (int u = max(t - 1, 0); u <= min(t + 1, n - 1); u++) sum += x[l * n + u] * w[(unit * c + l) * 3 + u - t + 1];
    y[unit * n + t] += sum;
}

__global__ void two_levels(const float* x, const float* w, float* y, int n, int c) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, unit = blockIdx.y;
    if (t >= n) return;
    float sum = 0;
    for (int pass = 0; pass < 3; pass++) {
        float part = 0;
        for (int l = 0; l < c; l++) part += x[l * n + t] * w[(unit * 3 + pass) * c + l];
        sum += part * x[pass * n + t];
    }
    y[unit * n + t] += sum;
}

__global__ void off_diagonal(const float* x, float* g, int n, int c) {
    int i = blockIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (j >= n || i >= j) return;
    float sum = 0;
    for (int l = 0; l < c; l++) sum += fabsf(x[l * n + i] - x[l * n + j]);
    g[i * n + j] = g[j * n + i] = sum;
}

extern "C" void solve(const float* x, const float* w, float* y, float* g, int n, int c, int f, int groups) {
    by_rows<<<(f + 31) / 32, 32>>>(x, w, y, n, c, f);
    grouped<<<(f * n + 63) / 64, 64>>>(x, w, y, n, c, f, groups, f * n);
    clipped<<<dim3((n + 63) / 64, f), 64>>>(x, w, y, n, c);
    two_levels<<<dim3((n + 63) / 64, f), 64>>>(x, w, y, n, c);
    off_diagonal<<<dim3((n + 63) / 64, n), 64>>>(x, g, n, c);
}
