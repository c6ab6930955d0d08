// Kernels whose counters can be worked out by hand.
extern "C" void entry() {}

__global__ void strided_kernel(const float* x, float* y, int stride) {
    size_t i = blockIdx.x * 256 + threadIdx.x;
    y[i] = x[i * stride];  // strided
}
extern "C" void strided(const float* x, float* y, int n, int stride) { strided_kernel<<<n / 256, 256>>>(x, y, stride); }
extern "C" void repeated(const float* x, float* y, int launches, int period) {
    for (int at = 0; at < launches; ++at) strided_kernel<<<64, 256>>>(x + 32 * (at % period), y, 1);
}

__global__ void matmul_kernel(const float* a, const float* b, float* c, int n) {
    __shared__ float left[16][16], right[16][16];
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k0 = 0; k0 < n; k0 += 16) {
        left[threadIdx.y][threadIdx.x] = a[size_t(row) * n + k0 + threadIdx.x];
        right[threadIdx.y][threadIdx.x] = b[size_t(k0 + threadIdx.y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += left[threadIdx.y][k] * right[k][threadIdx.x];
        __syncthreads();
    }
    c[size_t(row) * n + column] = sum;
}
extern "C" void matmul(const float* a, const float* b, float* c, int n) {
    matmul_kernel<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(a, b, c, n);
}

__global__ void triangle_kernel(const float* x, float* y, int n) {
    float sum = 0;
    for (int i = 0; i < n; ++i)
#pragma unroll 1
        for (int j = 0; j < i + threadIdx.x; ++j) sum += x[j];
    for (int width = 1; width < n; width *= 2) sum += x[width];
    y[threadIdx.x] = sum;
}
extern "C" void triangle(const float* x, float* y, int n) { triangle_kernel<<<1, 64>>>(x, y, n); }

__global__ void banks_kernel(float* y, int stride) {
    __shared__ float tile[32 * 33];
    tile[threadIdx.x * stride] = 1;  // banks
    __syncthreads();
    y[threadIdx.x] = tile[0];
}
extern "C" void banks(float* y, int stride) { banks_kernel<<<1, 32>>>(y, stride); }

__global__ void atomics_kernel(float* y, int spread) { atomicAdd(y + (blockIdx.x * 128 + threadIdx.x) * spread, 1); }
extern "C" void atomics(float* y, int blocks, int spread) { atomics_kernel<<<blocks, 128>>>(y, spread); }

__global__ void chase_kernel(const int* __restrict__ x, int* y, int n, int dependent) {
    int at = 0;
    if (dependent)
        for (int i = 0; i < n; ++i) at = x[at];
    else
#pragma unroll 8
        for (int i = 0; i < n; ++i) at += x[32 * i];
    y[0] = at;
}
extern "C" void chase(const int* x, int* y, int n, int dependent) { chase_kernel<<<1, 1>>>(x, y, n, dependent); }

__global__ void follow_kernel(const int* x, int* y) {
    int count = 0;
    for (int at = 0; at >= 0; at = x[at]) ++count;
    y[0] = count;
}
extern "C" void follow(const int* x, int* y) { follow_kernel<<<1, 1>>>(x, y); }

__global__ void number_kernel(int* order) { order[blockIdx.x * 32 + threadIdx.x] = blockIdx.x * 32 + 31 - threadIdx.x; }
__global__ void gather_kernel(const int* order, const float* x, float* y) {
    y[blockIdx.x * 32 + threadIdx.x] = x[order[(blockIdx.x + 1) % gridDim.x * 32 + threadIdx.x]];
}
extern "C" void gather(const float* x, float* y, int blocks) {
    int* order;
    cudaMalloc(&order, blocks * 32 * sizeof(int));
    number_kernel<<<blocks, 32>>>(order);
    gather_kernel<<<blocks, 32>>>(order, x, y);
    cudaFree(order);
}

template <class Counter>
__global__ void stride_kernel(float* y, long long n) {
    for (Counter i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i % 32] = 1;
}
extern "C" void stride(float* y, int millions, int bits) {
    const auto kernel = bits == 31 ? stride_kernel<int> : bits == 32 ? stride_kernel<unsigned> : stride_kernel<long long>;
    kernel<<<2048, 256>>>(y, millions * 1000000ll);
}

__global__ void slow_edge_kernel(const int* x, int* y, int n) {
    int at = x[threadIdx.x];
    for (int i = 0; blockIdx.x == 0 && i < n; ++i) at = x[at];
    y[blockIdx.x] = at;
}
extern "C" void slow_edge(const int* x, int* y, int n, int blocks) { slow_edge_kernel<<<blocks, 32>>>(x, y, n); }
