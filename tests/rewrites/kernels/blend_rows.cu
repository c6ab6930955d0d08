// Each output row mixes `picks` rows of a palette, chosen by a hash of the loaded keys.
__global__ void blend(const float* palette, const int* keys, float* mixed, int rows, int picks, int width) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= rows * width) return;
    const int row = at / width, col = at % width;
    float sum = 0.0f;
    for (int p = 0; p < picks; ++p) sum += palette[(keys[row * picks + p] & 7) * width + col];
    mixed[at] = sum;
}

extern "C" void solve(const float* palette, const int* keys, float* mixed, int rows, int picks, int width) {
    constexpr int threads{128};
    blend<<<(rows * width + threads - 1) / threads, threads>>>(palette, keys, mixed, rows, picks, width);
}
