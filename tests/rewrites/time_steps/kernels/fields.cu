// Three time loops: an interior that leaves each buffer's border alone, a clamped blur with a source term, and a rod.
#include <utility>

__global__ void relax(const float* in, float* out, int nx, int ny) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < 1 || y < 1 || x >= nx - 1 || y >= ny - 1) return;
    out[y * nx + x] = 0.25f * (in[y * nx + x - 1] + in[y * nx + x + 1] + in[(y - 1) * nx + x] + in[(y + 1) * nx + x]);
}

__global__ void blur(const float* in, float* out, const float* heat, int nx, int ny) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    if (id >= nx * ny) return;
    int y = id / nx, x = id % nx;
    float sum = heat[id];
    for (int dy = -1; dy <= 1; dy++) sum += in[min(max(y + dy, 0), ny - 1) * nx + (x > 1 ? x - 2 : 0)];
    out[id] = 0.25f * sum;
}

__global__ void conduct(const float* u, float* v, size_t n) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i >= n) return;
    if (i == 0 || i + 1 == n) v[i] = u[i];
    else v[i] = 0.5f * (u[i - 1] + u[i + 1]);
}

extern "C" void solve(float* a, float* b, float* c, float* d, const float* heat, int nx, int ny, int steps) {
    for (int t = 0; t < steps; t++) {
        relax<<<dim3((nx + 15) / 16, (ny + 15) / 16), dim3(16, 16)>>>(a, b, nx, ny);
        std::swap(a, b);
    }
    for (int t = 1; t <= steps; ++t) {
        blur<<<(nx * ny + 255) / 256, 256>>>(c, d, heat, nx, ny);
        cudaDeviceSynchronize();
        float* spare = c;
        c = d;
        d = spare;
    }
    for (int t = 0; t < steps; t++) {
        conduct<<<(nx * ny + 255) / 256, 256>>>(a, b, nx * ny);
        std::swap(a, b);
    }
}
