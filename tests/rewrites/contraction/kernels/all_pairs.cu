#define DIMS 3

// The nearest site of each point; of two that are as near, the first.
__global__ void nearest(const float* points, const float* sites, int* owner, int n, int m, int dims) {
    int p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= n) return;
    float least = INFINITY;
    int best = -1;
    for (int s = 0; s < m; s++) {
        const float* site = sites + s * dims;
        float distance = 0;
        for (int d = 0; d < dims; d++) distance += fabsf(points[p * dims + d] - site[d]);
        if (distance < least) {
            least = distance;
            best = s;
        }
    }
    owner[p] = best;
}

__global__ void moments(const float* points, const float* charge, float* field, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float x = points[i * DIMS], sums[2] = {1.0f, x};
        for (int j = 0; j < n; j++) {
            if (j == i) continue;
            float pull = charge[j] * (points[j * DIMS] - x);
            sums[0] += pull;
            sums[1] += pull * pull;
        }
        field[2 * i] = sums[0];
        field[2 * i + 1] = sums[1];
    }
}

extern "C" void solve(const float* points, const float* sites, const float* charge, int* owner, float* field, int n,
                      int m, int dims) {
    nearest<<<(n + 127) / 128, 128>>>(points, sites, owner, n, m, dims);
    moments<<<8, 64>>>(points, charge, field, n);
}
