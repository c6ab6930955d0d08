__global__ void norms(const float* x, float* y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    const float* p = x + 4 * (size_t)i;
    if ((size_t)x % 16 == 0) {
        float a, b, c, unused;
        asm("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(a), "=f"(b), "=f"(c), "=f"(unused) : "l"(p));
        y[i] = a + b * c;
    } else {
        y[i] = p[0] + p[1] * p[2];
    }
}
void run(const float* x, float* y, int n) { norms<<<(n + 255) / 256, 256>>>(x, y, n); }
