#include <cuda_runtime.h>
#include <math.h>
#include <float.h>
#include <stdint.h>
#define FULL 0xffffffffu

// Programmatic dependent launch.
static __device__ __forceinline__ void pdl_go() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
static __device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
template <class... P, class... A>
static void launch_pdl(void (*k)(P...), dim3 g, dim3 b, size_t smem, A... a) {
    cudaLaunchConfig_t c = {};
    cudaLaunchAttribute at;
    at.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    at.val.programmaticStreamSerializationAllowed = 1;
    c.gridDim = g; c.blockDim = b; c.dynamicSmemBytes = smem; c.attrs = &at; c.numAttrs = 1;
    cudaLaunchKernelEx(&c, k, P(a)...);
}

static char *scratch(size_t bytes) {
    static char *p = nullptr;
    static size_t cap = 0;
    if (bytes > cap) {
        if (p) cudaFree(p);
        cap = bytes;
        if (cudaMalloc(&p, bytes) != cudaSuccess) { cudaGetLastError(); p = nullptr; cap = 0; }
    }
    return p;
}

// Points are counting-sorted along a Hilbert curve; a warp then takes 64 neighbours and tests
// only the segments that conservative bounds cannot rule out.
constexpr int CELLS = 4096;

static __device__ __forceinline__ float wmin(float v) {
#pragma unroll
    for (int s = 16; s; s >>= 1) v = fminf(v, __shfl_xor_sync(FULL, v, s));
    return v;
}
static __device__ __forceinline__ float wmax(float v) { return -wmin(-v); }
static __device__ __forceinline__ float to_seg(float x, float y, float4 s, float inv, float &dx, float &dy) {
    const float px = x - s.x, py = y - s.y, t = __saturatef((px * s.z + py * s.w) * inv);
    dx = px - t * s.z; dy = py - t * s.w;
    return dx * dx + dy * dy;
}
static __device__ __forceinline__ float to_box(float x, float y, float4 b) {
    const float dx = fmaxf(fmaxf(b.x - x, x - b.z), 0.f), dy = fmaxf(fmaxf(b.y - y, y - b.w), 0.f);
    return dx * dx + dy * dy;
}

__global__ void prepare(const float *v, int ns, int nc, float4 *seg, float *inv, float4 *box, float2 *head, int *hist) {
    pdl_go();
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < CELLS) hist[i] = 0;
    if ((i >> 5) >= nc) return;
    const size_t s = min(i, ns - 1);
    const float ax = v[2 * s], ay = v[2 * s + 1], bx = v[2 * s + 2], by = v[2 * s + 3], ex = bx - ax, ey = by - ay;
    seg[i] = make_float4(ax, ay, ex, ey);
    inv[i] = 1.f / fmaxf(ex * ex + ey * ey, 1e-20f);
    const float4 b = make_float4(wmin(fminf(ax, bx)), wmin(fminf(ay, by)), wmax(fmaxf(ax, bx)), wmax(fmaxf(ay, by)));
    if (!(i & 31)) { box[i >> 5] = b; head[i >> 5] = make_float2(ax, ay); }
}

__global__ void __launch_bounds__(256) tally(const float *__restrict__ p, int np, int *hist, int2 *key) {
    __shared__ float4 part[8];
    pdl_go();
    const int tid = threadIdx.x;
    const size_t sample = (size_t)tid * np >> 8, i0 = (size_t)blockIdx.x * 1024 + tid;
    const float sx = p[2 * sample], sy = p[2 * sample + 1];
    float x[4], y[4];
#pragma unroll
    for (int j = 0; j < 4; j++) { size_t i = min(i0 + 256 * j, (size_t)np - 1); x[j] = p[2 * i]; y[j] = p[2 * i + 1]; }
    float4 b = make_float4(wmin(sx), wmin(sy), wmax(sx), wmax(sy));
    if (!(tid & 31)) part[tid >> 5] = b;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 8; k++) { float4 o = part[k]; b = make_float4(fminf(b.x, o.x), fminf(b.y, o.y), fmaxf(b.z, o.z), fmaxf(b.w, o.w)); }
    const float wx = b.z - b.x, wy = b.w - b.y;
    const float kx = __fdividef(64.f, fmaxf(fmaxf(wx, 0.25f * wy), 1e-30f)), ky = __fdividef(64.f, fmaxf(fmaxf(wy, 0.25f * wx), 1e-30f));
    int cell[4], rank[4];
#pragma unroll
    for (int j = 0; j < 4; j++) {
        int u = min(max(__float2int_rz((x[j] - b.x) * kx), 0), 63), v = min(max(__float2int_rz((y[j] - b.y) * ky), 0), 63), d = 0;
#pragma unroll
        for (int s = 5; s >= 0; s--) {
            const int ru = (u >> s) & 1, rv = (v >> s) & 1;
            d = 4 * d + ((3 * ru) ^ rv);
            if (!rv) { int t = u ^ -ru; u = v ^ -ru; v = t; }
        }
        cell[j] = d;
    }
    pdl_wait();
#pragma unroll
    for (int j = 0; j < 4; j++) rank[j] = i0 + 256 * j < (size_t)np ? atomicAdd(hist + cell[j], 1) : 0;
#pragma unroll
    for (int j = 0; j < 4; j++) if (i0 + 256 * j < (size_t)np) key[i0 + 256 * j] = make_int2(cell[j], rank[j]);
}

__global__ void __launch_bounds__(256) scatter(const float *__restrict__ p, int np, int *hist, int2 *key, float4 *sorted) {
    __shared__ int4 start[CELLS / 4];
    __shared__ int part[8];
    pdl_go();
    const int tid = threadIdx.x, lane = tid & 31;
    const size_t i0 = (size_t)blockIdx.x * 1024 + tid;
    float x[4], y[4];
#pragma unroll
    for (int j = 0; j < 4; j++) { size_t i = min(i0 + 256 * j, (size_t)np - 1); x[j] = p[2 * i]; y[j] = p[2 * i + 1]; }
    pdl_wait();
    int2 k[4];
    int4 h[4];
    int own = 0;
#pragma unroll
    for (int j = 0; j < 4; j++) { h[j] = ((int4 *)hist)[4 * tid + j]; k[j] = key[min(i0 + 256 * j, (size_t)np - 1)]; }
#pragma unroll
    for (int j = 0; j < 4; j++) own += h[j].x + h[j].y + h[j].z + h[j].w;
    int run = own;
#pragma unroll
    for (int s = 1; s < 32; s <<= 1) { int o = __shfl_up_sync(FULL, run, s); if (lane >= s) run += o; }
    if (lane == 31) part[tid >> 5] = run;
    __syncthreads();
    run -= own;
#pragma unroll
    for (int w = 0; w < 7; w++) if (w < (tid >> 5)) run += part[w];
#pragma unroll
    for (int j = 0; j < 4; j++) {
        int4 o;
        o.x = run; o.y = o.x + h[j].x; o.z = o.y + h[j].y; o.w = o.z + h[j].z; run = o.w + h[j].w;
        start[4 * tid + j] = o;
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 4; j++)
        if (i0 + 256 * j < (size_t)np)
            sorted[((int *)start)[k[j].x] + k[j].y] = make_float4(x[j], y[j], __int_as_float((int)(i0 + 256 * j)), 0.f);
}

__global__ void __launch_bounds__(128) nearest(float4 *sorted, int np, int nc, float4 *seg, float *inv, float4 *box, float2 *head, float *dist) {
    __shared__ float4 cs[4][32];
    __shared__ float ci[4][32];
    const int lane = threadIdx.x & 31, wp = threadIdx.x >> 5;
    const size_t i0 = ((size_t)blockIdx.x * 4 + wp) * 64;
    pdl_wait();
    if (i0 >= (size_t)np) return;
    const float4 a = sorted[min(i0 + lane, (size_t)np - 1)], b = sorted[min(i0 + lane + 32, (size_t)np - 1)];
    const float cx = 0.5f * (wmin(fminf(a.x, b.x)) + wmax(fmaxf(a.x, b.x))), cy = 0.5f * (wmin(fminf(a.y, b.y)) + wmax(fmaxf(a.y, b.y)));
    const float r = 1.0001f * sqrtf(wmax(fmaxf((a.x - cx) * (a.x - cx) + (a.y - cy) * (a.y - cy), (b.x - cx) * (b.x - cx) + (b.y - cy) * (b.y - cy))));

    // the polyline point nearest to the centre
    float m = INFINITY, mx = 0.f, my = 0.f, reach = 0.f;
    for (int c = lane; c < nc; c += 32) {
        const float2 h = head[c];
        const float4 q = box[c];
        const float dx = cx - h.x, dy = cy - h.y, d = dx * dx + dy * dy;
        if (d < m) { m = d; mx = dx; my = dy; }
        reach = fmaxf(reach, fabsf(dx) + fabsf(dy) + (q.z - q.x) + (q.w - q.y));
    }
    const float slack = 4e-6f * (wmax(reach) + r), ub = wmin(m);
    for (int c0 = 0; c0 < nc; c0 += 32)
        for (unsigned todo = __ballot_sync(FULL, c0 + lane < nc && to_box(cx, cy, box[min(c0 + lane, nc - 1)]) <= ub); todo; todo &= todo - 1) {
            const int s = (c0 + __ffs(todo) - 1) * 32 + lane;
            float dx, dy;
            const float d = to_seg(cx, cy, seg[s], inv[s], dx, dy);
            if (d < m) { m = d; mx = dx; my = dy; }
        }
    const float m0 = wmin(m), d0 = sqrtf(m0);
    const int who = __ffs(__ballot_sync(FULL, m == m0)) - 1;
    const bool away = d0 > r + slack && m0 > 1e-30f;
    const float id0 = away ? 1.f / d0 : 0.f, nx = __shfl_sync(FULL, mx, who) * id0, ny = __shfl_sync(FULL, my, who) * id0;
    const float lim = (d0 + 2 * r + slack) * (d0 + 2 * r + slack), tight = d0 + 0.5f * r * r * id0 + 2 * slack;

    float ba = FLT_MAX, bb = FLT_MAX;
    for (int c0 = 0; c0 < nc; c0 += 32)
        for (unsigned todo = __ballot_sync(FULL, c0 + lane < nc && !(to_box(cx, cy, box[min(c0 + lane, nc - 1)]) > lim)); todo; todo &= todo - 1) {
            const int s = (c0 + __ffs(todo) - 1) * 32 + lane;
            const float4 sg = seg[s];
            const float iv = inv[s];
            float dx, dy;
            const float d = to_seg(cx, cy, sg, iv, dx, dy);
            bool keep = !(d > lim);
            if (away) {  // distance to a segment is convex, so it lies above its tangent plane at the centre
                const float is = rsqrtf(d), ux = dx * is - nx, uy = dy * is - ny, gap = d * is - tight;
                if (gap > 0.f && gap * gap > (ux * ux + uy * uy) * r * r) keep = false;
            }
            const unsigned mask = __ballot_sync(FULL, keep);
            if (!mask) continue;
            if (keep) { int at = __popc(mask & ((1u << lane) - 1)); cs[wp][at] = sg; ci[wp][at] = iv; }
            __syncwarp();
            const int n = __popc(mask);
#pragma unroll 4
            for (int j = 0; j < n; j++) {
                const float4 q = cs[wp][j];
                const float qi = ci[wp][j];
                ba = fminf(ba, to_seg(a.x, a.y, q, qi, dx, dy));
                bb = fminf(bb, to_seg(b.x, b.y, q, qi, dx, dy));
            }
            __syncwarp();
        }
    if (i0 + lane < (size_t)np) dist[__float_as_int(a.z)] = sqrtf(ba);
    if (i0 + lane + 32 < (size_t)np) dist[__float_as_int(b.z)] = sqrtf(bb);
}

__global__ void brute(const float *p, const float *v, float *dist, int np, int ns) {
    size_t q = (size_t)blockIdx.x * 128 + threadIdx.x;
    if (q >= (size_t)np) return;
    float x = p[2 * q], y = p[2 * q + 1], best = FLT_MAX, dx, dy;
    for (size_t s = 0; s < (size_t)ns; s++) {
        float ax = v[2 * s], ay = v[2 * s + 1], ex = v[2 * s + 2] - ax, ey = v[2 * s + 3] - ay;
        best = fminf(best, to_seg(x, y, make_float4(ax, ay, ex, ey), 1.f / fmaxf(ex * ex + ey * ey, 1e-20f), dx, dy));
    }
    dist[q] = sqrtf(best);
}

extern "C" void solve(const float *points, const float *vertices, float *distance, int num_points, int num_segments) {
    const int np = num_points, nc = (num_segments + 31) / 32;
    size_t bytes = 0;
    auto take = [&](size_t n) { size_t o = bytes; bytes += (n + 255) & ~(size_t)255; return o; };
    const size_t o_hist = take(CELLS * 4), o_seg = take((size_t)nc * 512), o_inv = take((size_t)nc * 128), o_box = take((size_t)nc * 16),
                 o_head = take((size_t)nc * 8), o_key = take((size_t)np * 8), o_sorted = take((size_t)np * 16);
    char *m = num_segments > 32 ? scratch(bytes) : nullptr;
    if (!m) { brute<<<(np + 127) / 128, 128>>>(points, vertices, distance, np, num_segments); return; }
    int *hist = (int *)(m + o_hist);
    float4 *seg = (float4 *)(m + o_seg), *box = (float4 *)(m + o_box), *sorted = (float4 *)(m + o_sorted);
    float *inv = (float *)(m + o_inv);
    float2 *head = (float2 *)(m + o_head);
    int2 *key = (int2 *)(m + o_key);
    prepare<<<max(CELLS / 256, (nc + 7) / 8), 256>>>(vertices, num_segments, nc, seg, inv, box, head, hist);
    launch_pdl(tally, (np + 1023) / 1024, 256, 0, points, np, hist, key);
    launch_pdl(scatter, (np + 1023) / 1024, 256, 0, points, np, hist, key, sorted);
    launch_pdl(nearest, (np + 255) / 256, 128, 0, sorted, np, nc, seg, inv, box, head, distance);
}
