__global__ void band_power(const float* cube, float* power, int frames, int bands, int pixels) {
    __shared__ float slots[64];
    float own = 0;
    for (int f = 0; f < frames; ++f) {
        const float* plane = cube + (f * bands + blockIdx.x) * pixels;
        for (int p = threadIdx.x; p < pixels; p += blockDim.x) own += plane[p] * plane[p];
    }
    slots[threadIdx.x] = own;
    __syncthreads();
    for (int s = 32; s; s /= 2) {
        if (threadIdx.x < s) slots[threadIdx.x] += slots[threadIdx.x + s];
        __syncthreads();
    }
    if (threadIdx.x == 0) power[blockIdx.x] = slots[0];
}

extern "C" void solve(const float* cube, float* power, int frames, int bands, int pixels) {
    band_power<<<bands, 64>>>(cube, power, frames, bands, pixels);
}
