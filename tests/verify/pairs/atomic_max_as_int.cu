__global__ void k(const float* x, float* top, int n) {
    float m = -INFINITY;
    for (int i = 0; i < n; i++) m = fmaxf(m, x[i]);
    *top = m;
}
void run(const float* x, float* top, int n) { k<<<1, 1>>>(x, top, n); }
