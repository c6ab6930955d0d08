// Causal attention from packed queries, keys and values, with a row of scores in a local array.
#define MAX_T 256
__global__ void attend(const float* qkv, float* out, int B, int T, int C, int H) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= B * H * T) return;
    int t = idx % T, h = idx / T % H, b = idx / (T * H), hs = C / H;
    const float* q = qkv + (b * T + t) * 3 * C + h * hs;
    float p[MAX_T];
    float m = -INFINITY;
    for (int u = 0; u <= t; u++) {
        const float* k = qkv + (b * T + u) * 3 * C + h * hs + C;
        float v = 0;
        for (int i = 0; i < hs; i++) v += q[i] * k[i];
        p[u] = v * rsqrtf(hs);
        m = fmaxf(m, p[u]);
    }
    float z = 0;
    for (int u = 0; u <= t; u++) { p[u] = __expf(p[u] - m); z += p[u]; }
    float inv = z == 0.0f ? 0.0f : 1.0f / z;
    float* o = out + (b * T + t) * C + h * hs;
    for (int i = 0; i < hs; i++) o[i] = 0;
    for (int u = 0; u <= t; u++) {
        float w = p[u] * inv;
        for (int i = 0; i < hs; i++) o[i] += w * qkv[(b * T + u) * 3 * C + h * hs + 2 * C + i];
    }
}
extern "C" void solve(const float* qkv, float* out, int B, int T, int C, int H) {
    attend<<<(B * H * T + 63) / 64, 64>>>(qkv, out, B, T, C, H);
}
