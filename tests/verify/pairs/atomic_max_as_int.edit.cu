__global__ void k(const float* x, float* top, int n) {
    float m = -INFINITY;
    for (int i = 0; i < n; i++) m = fmaxf(m, x[i]);
    *top = m;
}
__global__ void all(const float* x, float* top, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n || x[i] != x[i]) return;
    if (x[i] >= 0) atomicMax((int*)top, __float_as_int(x[i]));
    else atomicMin((unsigned*)top, __float_as_uint(x[i]));
}
void run(const float* x, float* top, int n) {
    k<<<1, 1>>>(x, top, 0);
    all<<<n / 256 + 1, 256>>>(x, top, n);
}
