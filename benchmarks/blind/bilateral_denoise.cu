// Edge-preserving bilateral filter for a grey image; border pixels are repeated.
#include <cuda_runtime.h>

struct Image {
    const float *data;
    int w, h;

    __device__ float at(int x, int y) const {
        x = min(max(x, 0), w - 1);
        y = min(max(y, 0), h - 1);
        return data[(size_t)y * w + x];
    }
};

__device__ float gaussian(float dist_sq, float sigma) {
    return expf(-dist_sq / (2.0f * sigma * sigma));
}

__global__ void bilateral(Image img, float *dst, int radius, float sigma_space, float sigma_range) {
    size_t pixel = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= (size_t)img.w * img.h) return;
    int x = pixel % img.w, y = pixel / img.w;

    float centre = img.at(x, y);
    float sum = 0.0f, weight_sum = 0.0f;
    for (int dy = -radius; dy <= radius; dy++) {
        for (int dx = -radius; dx <= radius; dx++) {
            float value = img.at(x + dx, y + dy);
            float diff = value - centre;
            float weight = gaussian(dx * dx + dy * dy, sigma_space) * gaussian(diff * diff, sigma_range);
            sum += weight * value;
            weight_sum += weight;
        }
    }
    dst[pixel] = sum / weight_sum;
}

extern "C" void solve(const float *src, float *dst, int width, int height, int radius,
                      float sigma_space, float sigma_range) {
    Image img = {src, width, height};
    size_t n_pixels = (size_t)width * height;
    bilateral<<<(n_pixels + 255) / 256, 256>>>(img, dst, radius, sigma_space, sigma_range);
}
