// Each kernel is launched in another way.
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <type_traits>

#define CHECK(call) if (call) exit(1)
#define WIDTH 64
#define BY_SIZE(kernel, n, ...)                   \
    if (n > 100) kernel<<<4, 64>>>(__VA_ARGS__);  \
    else kernel<<<1, 64>>>(__VA_ARGS__)

__global__ void overloaded(float* x) { x[threadIdx.x] += 1; }
__global__ void overloaded(int* x) { x[threadIdx.x] += 2; }

template <typename T> __global__ void special(T* x) { x[threadIdx.x] += 3; }
template <> __global__ void special<int>(int* x) { x[threadIdx.x] += 4; }

template <typename T, std::enable_if_t<std::is_integral_v<T>, int> = 0> __global__ void chosen(T* x) { x[0] += 5; }
template <typename T, std::enable_if_t<!std::is_integral_v<T>, int> = 0> __global__ void chosen(T* x) { x[0] += 6; }

__global__ void branching(float* x) { x[blockIdx.x * 64 + threadIdx.x] += 7; }

template <typename T> __global__ void square(const T* x, T* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i];
}

template <typename T> __global__ void shift(const T* x, T* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 8;
}

__global__ void plain(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 9;
}

__global__ void relaunched(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 10;
}

__global__ void configured(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 11;
}

__global__ void capped(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 12;
}

class View {
    float* data_;
    const int size_;

  public:
    View(float* data, int size) : data_(data), size_(size) {}
    __device__ float& operator[](int at) const { return data_[at % size_]; }
};
struct Step {
    float by;
    Step(float by) : by(by) {}
};

template <bool NESTED> __global__ void viewing(View view, Step step) {
    if constexpr (NESTED) view[std::conditional_t<NESTED, View, int>::first] = 0;
    view[threadIdx.x] += 13;
    view[threadIdx.x] *= step.by;
}

__global__ void swept(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 14;
}

__global__ void viewed(const float* x, float* y, int n) {
    for (int i = 0; i < n; i++) y[i] = x[i] + 15;
}

__global__ void unmeasured(const float* x, float* y, int n) {
    for (int i = 0; i < n; i++) y[i] = x[i] + 16;
}

#define i 0  // too late for the kernels

template <typename T> void run(int n) {
    T *x, *y;
    cudaMalloc(&x, n * sizeof(T)), cudaMalloc(&y, n * sizeof(T));
    overloaded<<<1, 64>>>(x);
    special<<<1, 64>>>(x);
    chosen<T><<<1, 1>>>(x);
    square<<<(n + 63) / 64, 64>>>(x, y, n);
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    T* z;
    CHECK(cudaMalloc((void**)&z, n * sizeof(T)));
    dim3 blocks((n + 31) / 32);
    shift<<<blocks, 32>>>(y, z, n);
}

int main(int argc, char** argv) {
    int n = atoi(argv[1]);
    run<float>(n), run<int>(n);
    if (argc > 2) special<<<1, 64>>>((double*)nullptr);
    float *x, *y, last;
    cudaMalloc(&x, n * sizeof(float));
    cudaMalloc(&y, n * sizeof(float));
    viewing<false><<<1, 64>>>(View(x, n), Step(2));
    for (int size = 32; size <= 128; size *= 2) swept<<<(n + size - 1) / size, size>>>(x, n);
    BY_SIZE(branching, n, x);
    plain<<<(63 + n) / 64, 64>>>(x, y, n);
    cudaMemcpy(&last, y, sizeof(float), cudaMemcpyDeviceToHost);
    dim3 block(64);
    dim3 grid((n + block.x - 1) / block.x);
    relaunched<<<grid, block>>>(y, x, n);
    cudaMemcpy(&last, x, sizeof(float), cudaMemcpyDeviceToHost);
    const int threads = WIDTH;
    configured<<<(n + threads - 1) / threads, threads>>>(x, n);
    cudaMemcpy(&last, x, sizeof(float), cudaMemcpyDeviceToHost);
    capped<<<min((n + 63) / 64, 1000), 64>>>(x, n);
    for (int gap : {64, 64, 64, 1, -63, -64}) viewed<<<1, 1>>>(x + 64, x + 64 + gap, 64);
    for (float* to : {y, y, y, x + 1}) unmeasured<<<1, 1>>>(x, to, 64);
}
