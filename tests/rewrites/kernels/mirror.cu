// Turns each plane upside down, and raises its magnitudes to a power.
__device__ float lifted(float value, float power) { return powf(fabsf(value), power); }

__global__ void mirror(const float* src, float* dst, size_t total, int height, int width, float power) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (at >= total) return;
    size_t x = at % width, y = at / width % height, plane = at / width / height;
    dst[at] = lifted(src[(plane * height + height - 1 - y) * width + x], power);
}

extern "C" void solve(const float* src, float* dst, int planes, int height, int width, float power) {
    size_t total = (size_t)planes * height * width;
    mirror<<<(total + 127) / 128, 128>>>(src, dst, total, height, width, power);
}
